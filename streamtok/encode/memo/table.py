"""The memory in which the memos of one process keep their pieces, and who may touch it when."""

from __future__ import annotations

import os
import threading
from contextlib import ExitStack

import numpy as np

from streamtok.encode.memo import layout as at
from streamtok.encode.memo.native import addresses, loops
from streamtok.ragged import Array

_LOAD = 0.6
_HUGE_PAGE = 1 << 21


class Table:
    """Threads read it side by side, also while one adds to it. Only a sweep needs it to itself."""

    def __init__(self, size: int) -> None:
        lines = min(max(size * 5 // 8 // at.LINE, 1), 1 << 25)
        self.entries = aligned(lines * at.LINE + at.PROBES * at.ENTRY)
        self._arena = np.empty(min(max(size - lines * at.LINE, 0), 1 << 31) + at.SLACK, np.uint8)
        self.shape = shape = np.zeros(at.SHAPE_FIELDS, np.int64)
        shape[[at.LINES, at.ARENA_SIZE]] = lines, len(self._arena) - at.SLACK
        shape[at.MOST_ENTRIES] = lines * at.LINE // at.ENTRY * _LOAD
        shape[[at.SEED_LOW, at.SEED_HIGH]] = _odd_number(), _odd_number()
        self.addresses = addresses(shape, self.entries, self._arena)
        self._writing = threading.Lock()
        self._readers: list[threading.Lock] = []
        self.sweeps = 0

    def reader(self) -> threading.Lock:
        """A lock for one thread to hold while it reads."""
        with self._writing:
            self._readers.append(threading.Lock())
            return self._readers[-1]

    def add(self, text: Array, misses: Array, ids: Array, starts: Array, sizes: Array) -> None:
        """The ids of miss i are `sizes[i]` bytes, from byte `starts[i]`."""
        if not len(misses):
            return
        shape = self.shape
        with self._writing:
            if shape[at.ENTRIES] >= shape[at.MOST_ENTRIES] or shape[at.ARENA_USED] * 16 > shape[at.ARENA_SIZE] * 15:
                with ExitStack() as readers:
                    for lock in self._readers:
                        readers.enter_context(lock)
                    loops().sweep(*self.addresses, _odd_number())
                self.sweeps += 1
            loops().store(*self.addresses, *addresses(text, misses), len(misses), *addresses(ids, starts, sizes))


def aligned(size: int) -> Array:
    """Zeros that begin on a huge page, if they fill one, and at least on a cache line."""
    alignment = _HUGE_PAGE if size >= 2 * _HUGE_PAGE else at.LINE
    block = np.zeros(size + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def _odd_number() -> int:
    return int.from_bytes(os.urandom(8)) >> 1 | 1
