"""The compiled loops that change a table. table.py lets one thread run them at a time."""

from __future__ import annotations

from streamtok.encode.memo import layout as at
from streamtok.encode.memo.cutting import Pointer, inlined
from streamtok.encode.memo.entries import TAG, copy, copy_exactly, hashing_of, home, is_kept, search
from streamtok.encode.memo.intrinsics import copy16, load8, load32, load64, prefetch, release, store32, store64, times
from streamtok.encode.memo.layout import ENTRY, HEADER, IN_ARENA, INLINE, SHORT_PIECE, UNTRIED, VOID

_SAMPLE = 1 << 14  # entries


def store(
    shape: Pointer, table: Pointer, arena: Pointer, text: Pointer, misses: Pointer, count: int,
    ids: Pointer, starts: Pointer, sizes: Pointer,
) -> int:  # fmt: skip
    """Add the misses, whose ids are `sizes` bytes at `starts` in `ids`, while there is room. Others may be reading."""
    hashing = hashing_of(shape)
    for number in range(count):
        row = min(number + at.AHEAD, count - 1) * at.MISS_FIELDS
        prefetch(table, home(misses[row + at.KEY_LOW], misses[row + at.KEY_HIGH], hashing))
        row = number * at.MISS_FIELDS
        start, length, size = misses[row + at.START], misses[row + at.LENGTH], sizes[number]
        low, high = misses[row + at.KEY_LOW], misses[row + at.KEY_HIGH]
        if not is_kept(length, high) or shape[at.ENTRIES] >= shape[at.MOST_ENTRIES]:
            continue
        entry, found = search(table, arena, text, start, length, (low, high, home(low, high, hashing)))
        if found or entry < 0:
            continue
        spelled = length if length > SHORT_PIECE else 0
        place, record = shape[at.ARENA_USED], HEADER + spelled + size
        if not spelled and (size < INLINE or (size == INLINE and ids[starts[number] + INLINE - 1] == 0)):
            copy16(table, entry + 16, ids, starts[number])
            table[entry + TAG] = size + UNTRIED
        elif place + record <= shape[at.ARENA_SIZE]:
            store32(arena, place, entry // ENTRY)
            store32(arena, place + 4, record)
            copy_exactly(arena, place + HEADER, text, start, spelled)
            copy(arena, place + HEADER + spelled, ids, starts[number], size)
            store32(table, entry + 16, place)
            store32(table, entry + 20, size)
            table[entry + TAG] = IN_ARENA + UNTRIED
            shape[at.ARENA_USED] += record
        else:
            continue
        store64(table, entry, low)
        release(table, entry + 8, high)
        shape[at.ENTRIES] += 1
    return 0


@inlined
def _is_crowded(shape: Pointer, table: Pointer, entries: int) -> bool:
    """Whether two thirds of what the table may hold was found again. Its first entries are a random sample."""
    sample, tried = min(entries, _SAMPLE), 0
    for entry in range(0, sample * ENTRY, ENTRY):
        tried += (load64(table, entry + 8) != 0) & (load8(table, entry + TAG) < UNTRIED)
    return bool(tried * entries * 3 > shape[at.MOST_ENTRIES] * sample * 2)


def sweep(shape: Pointer, table: Pointer, arena: Pointer, chance: int) -> int:
    """Make room: drop what was not found again since the last sweep. If too much was, drop half of that by `chance`.

    No other thread may be reading.
    """
    hashing, entries = hashing_of(shape), shape[at.LINES] * at.LINE // ENTRY + at.PROBES
    crowded = _is_crowded(shape, table, entries)
    read = kept = 0
    while read < shape[at.ARENA_USED]:
        entry, record = load32(arena, read) * ENTRY, load32(arena, read + 4)
        unlucky = crowded and times(entry, chance) < 0
        if table[entry + TAG] == IN_ARENA and not unlucky and (kept + record) * 3 <= shape[at.ARENA_SIZE] * 2:
            for index in range(record if kept < read else 0):
                arena[kept + index] = arena[read + index]
            store32(table, entry + 16, kept)
            kept += record
        else:
            table[entry + TAG] = VOID
        read += record
    shape[at.ARENA_USED], shape[at.ENTRIES] = kept, 0
    # Nothing wraps around, so an entry only ever moves towards the start, past entries that are settled.
    for entry in range(0, entries * ENTRY, ENTRY):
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
        shape[at.ENTRIES] += 1
    return 0
