"""Compiled helpers of the memo's loops: make a piece's key, find its entry, and copy bytes."""

from __future__ import annotations

from typing import Any

from streamtok.encode.memo import layout as at
from streamtok.encode.memo.cutting import Pointer, inlined
from streamtok.encode.memo.intrinsics import acquire, copy16, load8, load32, load64, times
from streamtok.encode.memo.layout import ENTRY, HEADER, SHORT_PIECE

TAG = ENTRY - 1
ROLE_SHIFT = 62  # a key's last byte holds the piece's role too
_LONG = 1 << 61
_HALF, _MIXER = 0xFFFFFFFF, 0x9E3779B1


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
def same(one: Pointer, start: int, other: Pointer, other_start: int, size: int) -> bool:
    """For 8 bytes or more."""
    difference = load64(one, start + size - 8) ^ load64(other, other_start + size - 8)
    done = 0
    while done < size - 8:
        difference |= load64(one, start + done) ^ load64(other, other_start + done)
        done += 8
    return bool(difference == 0)


@inlined
def hashing_of(shape: Pointer) -> tuple[int, int, int]:
    return shape[at.SEED_LOW], shape[at.SEED_HIGH], shape[at.LINES]


@inlined
def home(low: int, high: int, hashing: Any) -> int:
    """The byte at which a key's search begins. The seeds are random, so no text can be made to collide."""
    seed_low, seed_high, lines = hashing
    low, high = low ^ seed_low, high ^ seed_high
    # Every processor's vector unit multiplies halves of words.
    mixed = times(low & _HALF, low >> 32 & _HALF) ^ times(high & _HALF, high >> 32 & _HALF)
    mixed = times((mixed ^ mixed >> 32) & _HALF, _MIXER)
    return int((times(mixed & _HALF, lines & _HALF) >> 32 & _HALF) * at.LINE)


@inlined
def any_key(text: Pointer, start: int, size: int, seed: int) -> tuple[int, int]:
    """Reads nothing beyond the piece."""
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
def is_kept(size: int, high: int) -> bool:
    """The caller's cut may be of a kind that needs another anchor, so the piece after it is in no entry."""
    return size <= at.LONGEST_PIECE and high >> ROLE_SHIFT & 3 != at.RESUMED


@inlined
def search(table: Pointer, arena: Pointer, text: Pointer, start: int, size: int, key: Any) -> tuple[int, bool]:
    """The piece's entry and True; or else the empty one where it belongs, or -1."""
    low, high, entry = key
    last = entry + at.PROBES * ENTRY
    while entry < last:
        other = acquire(table, entry + 8)
        if other == 0:
            return entry, False
        alike = other == high and load64(table, entry) == low
        if alike and (size <= SHORT_PIECE or same(text, start, arena, load32(table, entry + 16) + HEADER, size)):
            return entry, True
        entry += ENTRY
    return -1, False
