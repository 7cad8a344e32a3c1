"""The compiled loop that cuts texts and looks their pieces up. layout.py describes its memory, and memo.py drives it.

Like all the loops it takes bare pointers and allocates nothing, so that its machine code runs without Numba.
"""

from __future__ import annotations

from typing import Any

from streamtok.encode.memo import layout as at
from streamtok.encode.memo.cutting import Pointer, find_cuts, inlined
from streamtok.encode.memo.entries import ROLE_SHIFT, TAG, any_key, copy, hashing_of, home, is_kept, same, search
from streamtok.encode.memo.intrinsics import acquire, advanced, copy15, likely, load8, load32, load64, prefetch, times
from streamtok.encode.memo.layout import AHEAD, BLOCK, ENTRY, HEADER, INLINE, SHORT_PIECE, UNTRIED

_MIXER = 0x2545F4914F6CDD1D
_KEYS = 32  # words at the start of `keys`, which keep the bytes of a short piece and clear the rest


@inlined
def _recent_slot(line: int) -> int:
    return int(line // at.LINE & at.RECENT - 1)


@inlined
def _miss(state: Pointer, recent: Pointer, misses: Pointer, text: Pointer, start: int, size: int, key: Any) -> int:
    """The number of the miss that will give this piece's ids."""
    low, high, line = key
    slot, hint = _recent_slot(line), times(low, _MIXER) >> 48 << 16  # it spares most looks at another piece's row
    number: int = recent[slot] ^ hint
    row = number * at.MISS_FIELDS
    alike = 0 <= number < state[at.MISSES] and misses[row + at.KEY_LOW] == low and misses[row + at.KEY_HIGH] == high
    if alike and (size <= SHORT_PIECE or same(text, start, text, misses[row + at.START], size)):
        return number
    number = state[at.MISSES]
    row, recent[slot] = number * at.MISS_FIELDS, hint | number
    misses[row + at.START], misses[row + at.LENGTH], misses[row + at.ROLE] = start, size, high >> ROLE_SHIFT & 3
    misses[row + at.KEY_LOW], misses[row + at.KEY_HIGH] = low, high
    state[at.MISSES] += 1
    state[at.MISSED_BYTES] += size + at.MISS_OVERHEAD
    return number


@inlined
def _look_further(
    state: Pointer, stores: Any, text: Pointer, start: int, size: int, key: Any, hits: Pointer, out: int
) -> int:
    """Everything but a short, tried piece in its first line. Returns the new end of `hits`, or -1."""
    table, arena = stores
    entry, found = search(table, arena, text, start, size, key) if is_kept(size, key[1]) else (-1, False)
    if found:
        tag = load8(table, entry + TAG)
        if tag & UNTRIED:
            tag -= UNTRIED
            table[entry + TAG] = tag
        if tag <= INLINE:
            copy15(hits, out, table, entry + 16)
            return int(out + tag)
        length = load32(table, entry + 20)
        if out + length <= state[at.HIT_ROOM]:
            copy(hits, out, arena, load32(table, entry + 16) + HEADER + (size if size > SHORT_PIECE else 0), length)
            return int(out + length)
    return -1


@inlined
def _hash(text: Pointer, block: Any, piece: int, short: int, table: Pointer, hashing: Any) -> None:
    edges, roles, keys = block
    start = edges[piece]
    size = edges[piece + 1] - start
    if likely(size <= short):
        low, high = load64(text, start) & keys[2 * size], load64(text, start + 8) & keys[2 * size + 1] | size << 56
    else:
        low, high = any_key(text, start, size, hashing[0])
    high |= load8(roles, piece) << ROLE_SHIFT
    entry = home(low, high, hashing)
    prefetch(table, entry)
    row = _KEYS + 4 * piece
    keys[row], keys[row + 1], keys[row + 2] = low, high, entry


@inlined
def _look_up(
    state: Pointer, stores: Any, hashing: Any, lists: Any, text: Pointer, origin: int, total: int,
    block: Any, pieces: int, hits: Pointer, out: int,
) -> int:  # fmt: skip
    """Write the ids of a block's pieces to `hits` from `out`, and where each piece's begin after its key."""
    table, (edges, _, keys), (recent, misses, gaps), first_gap = stores[0], block, lists, state[at.GAPS]
    short = SHORT_PIECE if origin + edges[pieces] + 16 <= total else -1  # 16 bytes are read at once
    for piece in range(pieces + 1, pieces + AHEAD + 1):
        edges[piece] = edges[pieces]
    here = advanced(text, origin)
    for piece in range(AHEAD):
        _hash(here, block, piece, short, table, hashing)
    for piece in range(pieces):
        _hash(here, block, piece + AHEAD, short, table, hashing)
        row = _KEYS + 4 * piece
        low, high, line = keys[row], keys[row + 1], keys[row + 2]
        keys[row + 3] = out
        entry = line + (load64(table, line) != low) * ENTRY
        differs = acquire(table, entry + 8) ^ high
        tag = load8(table, entry + TAG)
        if likely(differs | load64(table, entry) ^ low == 0) and likely(tag <= INLINE):
            copy15(hits, out, table, entry + 16)
            out += tag
        else:
            start, size = origin + edges[piece], edges[piece + 1] - edges[piece]
            end = _look_further(state, stores, text, start, size, (low, high, line), hits, out)
            if end < 0:
                prefetch(recent, _recent_slot(line))
                gaps[state[at.GAPS] * at.GAP_FIELDS + at.GAP_MISS] = piece  # for now
                state[at.GAPS] += 1
            out = max(out, end)
    keys[_KEYS + 4 * pieces + 3] = out
    for gap in range(first_gap * at.GAP_FIELDS, state[at.GAPS] * at.GAP_FIELDS, at.GAP_FIELDS):
        piece = gaps[gap + at.GAP_MISS]
        row, start, size = _KEYS + 4 * piece, origin + edges[piece], edges[piece + 1] - edges[piece]
        gaps[gap + at.GAP_AT], gaps[gap + at.GAP_START] = keys[row + 3], start
        key = keys[row], keys[row + 1], keys[row + 2]
        gaps[gap + at.GAP_MISS] = _miss(state, recent, misses, text, start, size, key)
    return out


def scan(
    state: Pointer, text: Pointer, offsets: Pointer, texts: int, notes: Pointer,
    left: Pointer, right: Pointer, verdicts: Pointer, pairs: Pointer, quick: Pointer,
    shape: Pointer, table: Pointer, arena: Pointer,
    edges: Pointer, roles: Pointer, keys: Pointer, recent: Pointer,
    hits: Pointer, ends: Pointer, misses: Pointer, gaps: Pointer,
) -> int:  # fmt: skip
    """Cut the texts and look the pieces up, until all are read or a buffer is full.

    The ids that are known go to `hits`, with the end of each text's in `ends`; the rest become gaps and misses.
    """
    total, out = offsets[texts], 0
    current, position, origin = state[at.TEXT], state[at.POSITION], state[at.PIECE_START]
    state[at.MISSES] = state[at.GAPS] = state[at.MISSED_BYTES] = 0
    while current < texts and out < state[at.HIT_ROOM] and state[at.GAPS] < state[at.MOST_GAPS]:
        if state[at.MISSED_BYTES] >= state[at.MOST_MISSED_BYTES]:
            break
        # Piece i is text[origin + edges[i] : origin + edges[i + 1]].
        rules = (left, right, verdicts, pairs, state[at.PAIR_MASK]), quick, state[at.ENOUGH], origin
        earliest, stop, count = current, position + BLOCK, 1
        edges[0] = 0
        while current < texts:
            begin, end, note = offsets[current], offsets[current + 1], load8(notes, current)
            if state[at.MARKS_FIRST] and origin + edges[count - 1] == begin < end and not note & at.FOLLOWS:
                roles[count - 1] = at.RESUMED if note & at.RESUMES else at.FIRST
            position, count = find_cuts(
                text, (begin, end, total), max(position, begin + 1), min(stop, end), note & at.HOLDS_SPECIAL,
                rules, edges, count,
            )  # fmt: skip
            if position < end:
                break
            edges[count] = end - origin
            count += end > begin
            ends[current] = count - 1  # for now, the number of the piece after the text
            current += 1
            if position >= stop:
                break
        pieces = count - 1
        out = _look_up(
            state, (table, arena), hashing_of(shape), (recent, misses, gaps), text, origin, total,
            (edges, roles, keys), pieces, hits, out,
        )  # fmt: skip
        roles[0] = 0
        for index in range(earliest, current):
            roles[ends[index]] = 0
            ends[index] = keys[_KEYS + 4 * ends[index] + 3]
        origin += edges[pieces]
        state[at.PIECES] += pieces
    state[at.TEXT], state[at.POSITION], state[at.PIECE_START], state[at.HIT_BYTES] = current, position, origin, out
    return out
