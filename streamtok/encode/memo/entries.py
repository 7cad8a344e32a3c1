"""Compiled helpers of kernels.py: make a piece's key, find its entry, and copy bytes."""

from __future__ import annotations

from typing import Any

from streamtok.encode.memo import layout as at
from streamtok.encode.memo.cutting import Pointer, inlined
from streamtok.encode.memo.intrinsics import copy16, load8, load32, load64, times
from streamtok.encode.memo.layout import ENTRY, HEADER, PENDING, SHORT_PIECE, VOID

TAG = ENTRY - 1
_LONG, FIRST_PIECE = 1 << 61, 1 << 62  # in a key's last byte
_MIXER = 0x2545F4914F6CDD1D


@inlined
def copy(target: Pointer, to: int, source: Pointer, start: int, size: int) -> None:
    """Reads and writes up to 16 bytes too many."""
    copy16(target, to, source, start)
    done = 16
    while done < size:
        copy16(target, to + done, source, start + done)
        done += 16


@inlined
def copy_exactly(target: Pointer, to: int, source: Pointer, start: int, size: int) -> None:
    if size < 16:
        for index in range(size):
            target[to + index] = source[start + index]
    else:
        for done in range(0, size - 16, 16):
            copy16(target, to + done, source, start + done)
        copy16(target, to + size - 16, source, start + size - 16)


@inlined
def _same(one: Pointer, start: int, other: Pointer, other_start: int, size: int) -> bool:
    """For 8 bytes or more."""
    difference = load64(one, start + size - 8) ^ load64(other, other_start + size - 8)
    done = 0
    while done < size - 8:
        difference |= load64(one, start + done) ^ load64(other, other_start + done)
        done += 8
    return bool(difference == 0)


@inlined
def home(low: int, high: int, hashing: Any) -> int:
    """The byte at which a key's search begins. The seeds are random, so no text can be made to collide."""
    seed_low, seed_high, slots = hashing
    mixed = times(low, seed_low) ^ times(high, seed_high)
    return int(((times(mixed ^ mixed >> 32, _MIXER) >> 32 & 0xFFFFFFFF) * slots >> 32) * ENTRY)


@inlined
def make_key(text: Pointer, start: int, size: int, total: int, masks: Pointer, seed: int) -> tuple[int, int]:
    if size <= SHORT_PIECE and start + 16 <= total:
        return load64(text, start) & masks[2 * size], load64(text, start + 8) & masks[2 * size + 1] | size << 56
    low = high = 0
    if size <= SHORT_PIECE:
        for index in range(size):
            low |= load8(text, start + index) << 8 * index if index < 8 else 0
            high |= load8(text, start + index) << 8 * (index - 8) if index >= 8 else 0
        return low, high | size << 56
    done = 0
    while done < min(size, at.LONGEST_PIECE) - 8:
        low = times(low ^ low >> 29 ^ load64(text, start + done), seed)
        done += 8
    return low ^ low >> 29 ^ load64(text, start + size - 8), size | _LONG


@inlined
def search(stores: Any, text: Pointer, start: int, size: int, low: int, high: int, entry: int) -> int:
    """The piece's entry, or the empty one where it belongs, or -1."""
    table, arena, misses = stores
    for _ in range(at.PROBES):
        other = load64(table, entry + 8)
        if other == 0:
            return entry
        if other == high and load64(table, entry) == low and table[entry + TAG] != VOID:
            if size <= SHORT_PIECE:
                return entry
            place = load32(table, entry + 16)
            if table[entry + TAG] == PENDING:
                if _same(text, start, text, misses[place * at.MISS_FIELDS + at.START], size):
                    return entry
            elif _same(text, start, arena, place + HEADER, size):
                return entry
        entry += ENTRY
    return -1
