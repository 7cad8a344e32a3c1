"""The memo's compiled loops. layout.py describes the memory that they work on, and table.py drives them.

They take bare pointers and allocate nothing, so that their machine code runs without Numba (see native.py).
"""

from __future__ import annotations

from typing import Any

from streamtok.encode.cuts import ANCHOR
from streamtok.encode.memo import layout as at
from streamtok.encode.memo.cutting import Pointer, decode, find_cuts, inlined
from streamtok.encode.memo.entries import FIRST_PIECE, TAG, copy, copy_exactly, home, make_key, search
from streamtok.encode.memo.intrinsics import copy16, load8, load32, load64, prefetch, store32, store64, times
from streamtok.encode.memo.layout import BLOCK, ENTRY, HEADER, IN_ARENA, INLINE, PENDING, SHORT_PIECE, UNTRIED, VOID


@inlined
def _miss(state: Pointer, stores: Any, start: int, size: int, low: int, high: int, entry: int, role: int) -> int:
    """The number of the miss that will give this piece's ids."""
    table, _, misses = stores
    if entry >= 0 and load64(table, entry + 8) != 0:
        if table[entry + TAG] == PENDING:
            return int(load32(table, entry + 16))
        entry = -1
    number: int = state[at.MISSES]
    if entry >= 0 and state[at.ENTRIES] < state[at.MOST_ENTRIES]:
        state[at.ENTRIES] += 1
        store64(table, entry, low)
        store64(table, entry + 8, high)
        store32(table, entry + 16, number)
        table[entry + TAG] = PENDING
    else:
        entry = -1
    row = number * at.MISS_FIELDS
    misses[row + at.START], misses[row + at.LENGTH], misses[row + at.SLOT] = start, size, entry
    misses[row + at.ROLE] = role
    state[at.MISSES] += 1
    state[at.MISSED_BYTES] += size + state[at.MISS_OVERHEAD]
    return number


@inlined
def _look_further(
    state: Pointer, stores: Any, text: Pointer, start: int, size: int, key: Any, hits: Pointer, out: int, gaps: Pointer
) -> int:
    """Everything but a short, tried piece in its first place. Returns the new end of `hits`."""
    table, arena, _ = stores
    low, high, entry = key
    role = at.RESUMED if high < 0 else at.FIRST if high & FIRST_PIECE else at.LATER
    kept = size <= at.LONGEST_PIECE and role != at.RESUMED
    entry = search(stores, text, start, size, low, high, entry) if kept else -1
    if entry >= 0 and load64(table, entry + 8) != 0 and table[entry + TAG] != PENDING:
        tag = load8(table, entry + TAG)
        if tag & UNTRIED:
            tag -= UNTRIED
            table[entry + TAG] = tag
            state[at.TRIED] += 1
        if tag <= INLINE:
            copy16(hits, out, table, entry + 16)
            return int(out + tag)
        length = load32(table, entry + 20)
        if out + length <= state[at.HIT_ROOM]:
            copy(hits, out, arena, load32(table, entry + 16) + HEADER + (size if size > SHORT_PIECE else 0), length)
            return int(out + length)
    row = state[at.GAPS] * at.GAP_FIELDS
    gaps[row + at.GAP_AT], gaps[row + at.GAP_START] = out, start
    gaps[row + at.GAP_MISS] = _miss(state, stores, start, size, low, high, entry, role)
    state[at.GAPS] += 1
    return out


def scan(
    state: Pointer, text: Pointer, offsets: Pointer, texts: int, notes: Pointer,
    left: Pointer, right: Pointer, verdicts: Pointer, pairs: Pointer, quick: Pointer,
    table: Pointer, arena: Pointer,
    edges: Pointer, keys: Pointer, hits: Pointer, ends: Pointer, misses: Pointer, gaps: Pointer,
) -> int:  # fmt: skip
    """Cut the texts and look the pieces up, until all are read or a buffer is full.

    The ids that are known go to `hits`, with the end of each text's in `ends`; the rest become gaps and misses.
    """
    stores = table, arena, misses
    hashing = state[at.SEED_LOW], state[at.SEED_HIGH], state[at.SLOTS]
    total, out = offsets[texts], 0
    current, position, origin = state[at.TEXT], state[at.POSITION], state[at.PIECE_START]
    masks = keys  # its first 32 words keep the bytes of a short piece and clear the rest
    state[at.MISSES] = state[at.GAPS] = state[at.MISSED_BYTES] = 0
    while current < texts and out < state[at.HIT_ROOM] and state[at.GAPS] < state[at.MOST_GAPS]:
        if state[at.MISSED_BYTES] >= state[at.MOST_MISSED_BYTES]:
            break
        # Piece i is text[origin + edges[i] : origin + edges[i + 1]].
        rules = (left, right, verdicts, pairs, state[at.PAIR_MASK]), quick, state[at.ENOUGH], origin
        earliest, stop, count = current, position + BLOCK, 1
        edges[0] = 0
        while current < texts:
            begin, end = offsets[current], offsets[current + 1]
            position = max(position, begin + 1)
            special = load8(notes, current) & at.HOLDS_SPECIAL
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
        pieces = count - 1

        for piece in range(pieces):
            start = origin + edges[piece]
            low, high = make_key(text, start, edges[piece + 1] - edges[piece], total, masks, hashing[0])
            entry = home(low, high, hashing)
            prefetch(table, entry)
            keys[32 + 4 * piece], keys[33 + 4 * piece], keys[34 + 4 * piece] = low, high, entry
        piece = 0
        for index in range(earliest, min(current + 1, texts) if state[at.MARKS_FIRST] else 0):
            begins = piece < pieces and origin + edges[piece] == offsets[index] < offsets[index + 1]
            if begins and not notes[index] & at.FOLLOWS:
                # The caller's cut may be of a kind that needs another anchor, so that piece is in no entry.
                high = keys[33 + 4 * piece] = -1 if notes[index] & at.RESUMES else keys[33 + 4 * piece] | FIRST_PIECE
                entry = keys[34 + 4 * piece] = home(keys[32 + 4 * piece], high, hashing)
                prefetch(table, entry)
            piece = ends[index]

        for piece in range(pieces):
            low, high, entry = keys[32 + 4 * piece], keys[33 + 4 * piece], keys[34 + 4 * piece]
            keys[35 + 4 * piece] = out
            tag = load8(table, entry + TAG)
            if (load64(table, entry) ^ low) | (load64(table, entry + 8) ^ high) == 0 and tag <= INLINE:
                copy16(hits, out, table, entry + 16)
                out += tag
            else:
                start, size = origin + edges[piece], edges[piece + 1] - edges[piece]
                out = _look_further(state, stores, text, start, size, (low, high, entry), hits, out, gaps)
        keys[35 + 4 * pieces] = out
        for index in range(earliest, current):
            ends[index] = keys[35 + 4 * ends[index]]
        origin += edges[pieces]
        state[at.PIECES] += pieces
    state[at.TEXT], state[at.POSITION], state[at.PIECE_START], state[at.HIT_BYTES] = current, position, origin, out
    return out


def join(
    text: Pointer, misses: Pointer, count: int, most_role: int, right: Pointer,
    leads: Pointer, lead_offsets: Pointer, beside: Pointer, joined: Pointer, used: Pointer, marker: int,
) -> int:  # fmt: skip
    """Write the misses end to end, each after its lead: a marker, or else the separator and an anchor.

    `used` gets the lead, or -1 for a miss that is left out.
    """
    size = follows = 0
    for number in range(count):
        row = number * at.MISS_FIELDS
        start, length, role = misses[row + at.START], misses[row + at.LENGTH], misses[row + at.ROLE]
        left_out = role > most_role or length > at.LONGEST_JOINED
        for index in range(start, start if left_out else start + length):
            left_out |= load8(text, index) == marker
        if left_out:
            used[number] = -1
            continue
        first = decode(text, start, start + length)[0]
        if follows and role == at.LATER and beside[first] & at.AFTER_MARKER:
            used[number], joined[size], lead_size = at.MARKER_LEAD, marker, 1
        else:
            lead = used[number] = right[first] >> ANCHOR & 0xFF if role == at.LATER else 0
            lead_size = lead_offsets[lead + 1] - lead_offsets[lead]
            copy(joined, size, leads, lead_offsets[lead], lead_size)
        copy_exactly(joined, size + lead_size, text, start, length)
        size += lead_size + length
        last = start + length - 1
        while last > start and load8(text, last) & 0xC0 == 0x80:
            last -= 1
        follows = load8(beside, decode(text, last, start + length)[0]) & at.BEFORE_MARKER
    return size


def store(
    state: Pointer, table: Pointer, arena: Pointer, text: Pointer, misses: Pointer,
    ids: Pointer, starts: Pointer, sizes: Pointer,
) -> int:  # fmt: skip
    """Give each pending entry its ids, which are `sizes` bytes at `starts` in `ids`."""
    for number in range(state[at.MISSES]):
        row = number * at.MISS_FIELDS
        entry, length, size = misses[row + at.SLOT], misses[row + at.LENGTH], sizes[number]
        if entry < 0:
            continue
        spelled = length if length > SHORT_PIECE else 0
        place, record = state[at.ARENA_USED], HEADER + spelled + size
        if not spelled and size <= INLINE:
            copy16(table, entry + 16, ids, starts[number])
            table[entry + TAG] = size + UNTRIED
        elif place + record <= state[at.ARENA_SIZE]:
            store32(arena, place, entry // ENTRY)
            store32(arena, place + 4, record)
            copy_exactly(arena, place + HEADER, text, misses[row + at.START], spelled)
            copy(arena, place + HEADER + spelled, ids, starts[number], size)
            store32(table, entry + 16, place)
            store32(table, entry + 20, size)
            table[entry + TAG] = IN_ARENA + UNTRIED
            state[at.ARENA_USED] += record
        else:
            table[entry + TAG] = VOID
    return 0


def patch(
    state: Pointer, hits: Pointer, gaps: Pointer, ids: Pointer, starts: Pointer, sizes: Pointer,
    offsets: Pointer, text: int, ends: Pointer, out: Pointer, base: int,
) -> int:  # fmt: skip
    """Write the hits to `out` with their gaps filled, and move the `ends` from `text` on to match, plus `base`."""
    read = added = 0
    for number in range(state[at.GAPS]):
        row = number * at.GAP_FIELDS
        while text < state[at.TEXT] and offsets[text + 1] <= gaps[row + at.GAP_START]:
            ends[text] += base + added
            text += 1
        gap, miss = gaps[row + at.GAP_AT], gaps[row + at.GAP_MISS]
        copy(out, read + added, hits, read, gap - read)
        copy(out, gap + added, ids, starts[miss], sizes[miss])
        read = gap
        added += sizes[miss]
    copy(out, read + added, hits, read, state[at.HIT_BYTES] - read)
    for index in range(text, state[at.TEXT]):
        ends[index] += base + added
    return int(state[at.HIT_BYTES] + added)


def sweep(state: Pointer, table: Pointer, arena: Pointer, chance: int) -> int:
    """Make room: drop what was not found again since the last sweep. If too much was, drop half of that by `chance`."""
    hashing = state[at.SEED_LOW], state[at.SEED_HIGH], state[at.SLOTS]
    crowded = state[at.TRIED] * 3 > state[at.MOST_ENTRIES] * 2
    read = kept = 0
    while read < state[at.ARENA_USED]:
        entry, record = load32(arena, read) * ENTRY, load32(arena, read + 4)
        unlucky = crowded and times(entry, chance) < 0
        if table[entry + TAG] == IN_ARENA and not unlucky and (kept + record) * 3 <= state[at.ARENA_SIZE] * 2:
            for index in range(record if kept < read else 0):
                arena[kept + index] = arena[read + index]
            store32(table, entry + 16, kept)
            kept += record
        else:
            table[entry + TAG] = VOID
        read += record
    state[at.ARENA_USED] = kept
    state[at.ENTRIES] = state[at.TRIED] = 0
    # Nothing wraps around, so an entry only ever moves towards the start, past entries that are settled.
    for entry in range(0, (state[at.SLOTS] + at.PROBES) * ENTRY, ENTRY):
        low, high, tag = load64(table, entry), load64(table, entry + 8), load8(table, entry + TAG)
        store64(table, entry + 8, 0)
        if (high == 0) | (tag > IN_ARENA) or (crowded and tag != IN_ARENA and times(entry, chance) < 0):
            continue
        target = home(low, high, hashing)
        while load64(table, target + 8) != 0:
            target += ENTRY
        copy16(table, target + 16, table, entry + 16)
        store64(table, target, low)
        store64(table, target + 8, high)
        table[target + TAG] = tag + UNTRIED
        if tag == IN_ARENA:
            store32(arena, load32(table, target + 16), target // ENTRY)
        state[at.ENTRIES] += 1
    return 0
