"""Seeded orders that are computed, never stored. They use no random generator, so no library update changes them."""

from __future__ import annotations

import numpy as np
from xxhash import xxh3_64_intdigest

from streamtok.ragged import Array

_ROUNDS = 8


def scramble(numbers: Array, salt: str) -> Array:
    """A one-to-one hash of 64-bit numbers: SplitMix64, started at a hash of `salt`."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(xxh3_64_intdigest(salt.encode()))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> shift
        mixed *= np.uint64(factor)
    mixed ^= mixed >> 31
    return mixed


def permute(places: Array, length: int, salt: str) -> Array:
    """What stands at `places` in a shuffled `range(length)`.

    A Feistel network permutes the next power of four, and is applied again to whatever falls outside the range.
    """
    half = max(2, ((length - 1).bit_length() + 1) // 2)
    numbers = places.astype(np.uint64)
    outside = np.arange(len(numbers))
    while len(outside):
        left, right = numbers[outside] >> half, numbers[outside] & ((1 << half) - 1)
        for turn in range(_ROUNDS):
            left, right = right, left ^ (scramble(right, f"{salt} {turn}") >> (64 - half))
        numbers[outside] = left << half | right
        outside = outside[numbers[outside] >= length]
    return numbers.astype(np.int64)
