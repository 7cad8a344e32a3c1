"""The compiled loop that cuts texts and looks their pieces up. layout.py describes its memory, and memo.py drives it.

Like all the loops it takes bare pointers and allocates nothing, so that its machine code runs without Numba.
"""

from __future__ import annotations

from typing import Any

from streamtok.encode.memo import layout as at
from streamtok.encode.memo.cutting import Pointer, find_cuts, inlined
from streamtok.encode.memo.entries import ROLE_SHIFT, TAG, any_key, copy, hashing_of, home, is_kept, same, search
from streamtok.encode.memo.intrinsics import (
    acquire,
    advanced,
    copy15,
    copy_masked,
    likely,
    load8,
    load32,
    load64,
    prefetch,
    times,
)
from streamtok.encode.memo.layout import AHEAD, BLOCK, ENTRY, HEADER, INLINE, SHORT_PIECE, UNTRIED

_MIXER = 0x2545F4914F6CDD1D


@inlined
def _recent_place(low: int, high: int) -> tuple[int, int]:
    """The first of a key's two slots in `recent`, and a hint that spares most looks at another piece's row."""
    mixed = times(low ^ times(high, _MIXER) >> 29, _MIXER)
    return mixed >> 48 & at.RECENT - 2, mixed << 16 >> 48 << 16


@inlined
def _miss(state: Pointer, recent: Pointer, misses: Pointer, text: Pointer, start: int, size: int, key: Any) -> int:
    """The number of the miss that will give this piece's ids."""
    low, high = key
    slot, hint = _recent_place(low, high)
    for way in range(2):  # with one, two frequent pieces could push each other out for a whole turn
        number: int = recent[slot + way] ^ hint
        row = number * at.MISS_FIELDS
        alike = 0 <= number < state[at.MISSES] and misses[row + at.KEY_LOW] == low and misses[row + at.KEY_HIGH] == high
        if alike and (size <= SHORT_PIECE or same(text, start, text, misses[row + at.START], size)):
            return number
    number = state[at.MISSES]
    row, recent[slot], recent[slot + 1] = number * at.MISS_FIELDS, hint | number, recent[slot]
    misses[row + at.START], misses[row + at.LENGTH], misses[row + at.ROLE] = start, size, high >> ROLE_SHIFT & 3
    misses[row + at.KEY_LOW], misses[row + at.KEY_HIGH] = low, high
    state[at.MISSES] += 1
    state[at.MISSED_BYTES] += size + at.MISS_OVERHEAD
    return int(number)


@inlined
def _look_further(
    state: Pointer, stores: Any, text: Pointer, start: int, size: int, key: Any, hits: Pointer, out: int
) -> int:
    """What `_take_hits` leaves. Returns the new end of `hits`, or -1."""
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
def _make_keys(
    text: Pointer, edges: Pointer, pieces: int, short: int, seed: int, masks: Pointer, keys: Pointer
) -> None:
    """Pieces of up to `short` bytes may be read 16 bytes at a time."""
    start = 0
    for piece in range(pieces):
        end = edges[piece + 1]
        if likely(end - start <= short):
            copy_masked(keys, 2 * piece, text, start, masks, (end - start) * 32)
        else:
            keys[2 * piece], keys[2 * piece + 1] = any_key(text, start, end - start, seed)
        start = end


@inlined
def _take_hits(table: Pointer, block: Any, piece: int, pieces: int, hits: Pointer, out: int) -> tuple[int, int]:
    """Copy the ids of pieces for as long as they are short, tried, and in their first line."""
    _, keys, lines, outs = block
    while piece < pieces:
        prefetch(table, lines[piece + AHEAD])
        low, line = keys[2 * piece], advanced(table, lines[piece])
        outs[piece] = out
        entry = advanced(line, (load64(line, 0) != low) * ENTRY)
        if not likely(acquire(entry, 8) ^ keys[2 * piece + 1] | load64(entry, 0) ^ low == 0):
            break
        tag = load8(entry, TAG)
        if not likely(tag <= INLINE):
            break
        copy15(hits, out, entry, 16)
        out += tag
        piece += 1
    return piece, out


@inlined
def _look_up(
    state: Pointer,
    stores: Any,
    lists: Any,
    text: Pointer,
    origin: int,
    block: Any,
    pieces: int,
    hits: Pointer,
    out: int,
) -> int:
    """Write the ids of a block's pieces to `hits` from `out`, and where each piece's begin to `outs`."""
    (edges, keys, lines, outs), (recent, misses, gaps), first_gap = block, lists, state[at.GAPS]
    for piece in range(min(pieces, AHEAD)):
        prefetch(stores[0], lines[piece])
    piece = 0
    while True:
        piece, out = _take_hits(stores[0], block, piece, pieces, hits, out)
        if piece == pieces:
            break
        key = keys[2 * piece], keys[2 * piece + 1], lines[piece]
        end = _look_further(state, stores, text, origin + edges[piece], edges[piece + 1] - edges[piece], key, hits, out)
        if end < 0:
            prefetch(recent, _recent_place(key[0], key[1])[0])
            gaps[state[at.GAPS] * at.GAP_FIELDS + at.GAP_MISS] = piece  # for now
            state[at.GAPS] += 1
        piece, out = piece + 1, max(out, end)
    outs[pieces] = out
    for gap in range(first_gap * at.GAP_FIELDS, state[at.GAPS] * at.GAP_FIELDS, at.GAP_FIELDS):
        piece = gaps[gap + at.GAP_MISS]
        start, missed = origin + edges[piece], (keys[2 * piece], keys[2 * piece + 1])
        gaps[gap + at.GAP_AT], gaps[gap + at.GAP_START] = outs[piece], start
        gaps[gap + at.GAP_MISS] = _miss(state, recent, misses, text, start, edges[piece + 1] - edges[piece], missed)
    return out


def scan(
    state: Pointer, text: Pointer, offsets: Pointer, texts: int, notes: Pointer,
    left: Pointer, right: Pointer, verdicts: Pointer, pairs: Pointer, quick: Pointer,
    shape: Pointer, table: Pointer, arena: Pointer,
    masks: Pointer, edges: Pointer, keys: Pointer, lines: Pointer, outs: Pointer, recent: Pointer,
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
            begin, end, special = offsets[current], offsets[current + 1], load8(notes, current) & at.HOLDS_SPECIAL
            position = max(position, begin + 1)
            position, count = find_cuts(
                text, (begin, end, total), position, min(stop, end), special, rules, edges, count
            )
            if position < end:
                break
            edges[count] = end - origin
            count += end > begin
            ends[current] = count - 1  # for now, the number of the piece after the text
            current += 1
            if position >= stop:
                break
        pieces, hashing = count - 1, hashing_of(shape)
        short = SHORT_PIECE if origin + edges[pieces] + 16 <= total else 0
        _make_keys(advanced(text, origin), edges, pieces, short, hashing[0], masks, keys)
        piece = 0
        for index in range(earliest, min(current + 1, texts) if state[at.MARKS_FIRST] else 0):
            begins = piece < pieces and origin + edges[piece] == offsets[index] < offsets[index + 1]
            if begins and not notes[index] & at.FOLLOWS:
                keys[2 * piece + 1] |= (at.RESUMED if notes[index] & at.RESUMES else at.FIRST) << ROLE_SHIFT
            piece = ends[index]
        for piece in range(pieces):  # a loop of its own, so that it becomes vector code
            lines[piece] = home(keys[2 * piece], keys[2 * piece + 1], hashing)
        block = edges, keys, lines, outs
        out = _look_up(state, (table, arena), (recent, misses, gaps), text, origin, block, pieces, hits, out)
        for index in range(earliest, current):
            ends[index] = outs[ends[index]]
        origin += edges[pieces]
        state[at.PIECES] += pieces
    state[at.TEXT], state[at.POSITION], state[at.PIECE_START], state[at.HIT_BYTES] = current, position, origin, out
    return out
