"""The memo: cut texts into pieces, take the ids of known pieces from a table, and ask the engine for the rest."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamtok.encode import cuts as rules
from streamtok.encode.batching import Collector
from streamtok.encode.cuts import Cuts, UncuttableError
from streamtok.encode.memo import layout as at
from streamtok.encode.memo.layout import BLOCK, ENTRY, SLACK
from streamtok.encode.memo.native import addresses, loops
from streamtok.ragged import Array, Ragged

_HIT_ROOM = 1 << 19
_MOST_GAPS = 1 << 15
_MOST_PIECES = BLOCK + 128  # in one block
_MISS_OVERHEAD = 16  # bytes of separator and anchor
_LOAD = 0.55
_HUGE_PAGE = 1 << 21


Source = Callable[[Array, Array, bool], tuple[Array, Array, Array]]
"""Gives the ids of misses, from the text, their rows, and whether any may hold special-token text. See misses.py."""


class Memo:
    def __init__(self, cuts: Cuts, source: Source, *, size: int, dtype: str, miss_bytes: Callable[[], int]) -> None:
        self._loops = loops()
        self._source = source
        self._dtype = dtype
        self._miss_bytes = miss_bytes  # how many bytes of misses to gather for the source
        self._width = np.dtype(dtype).itemsize
        self._rules = cuts.left, cuts.right, cuts.verdicts, cuts.pairs, _ascii_tables(cuts)
        slots = min(max(size * 5 // 8 // ENTRY, 2), 1 << 26)
        self._table = aligned((slots + at.PROBES) * ENTRY)
        self._arena = np.empty(min(max(size - slots * ENTRY, 0), 1 << 31) + SLACK, np.uint8)
        self._state = state = np.zeros(at.FIELDS, np.int64)
        state[[at.SLOTS, at.MOST_ENTRIES, at.ARENA_SIZE]] = slots, slots * _LOAD, len(self._arena) - SLACK
        state[[at.SEED_LOW, at.SEED_HIGH]] = _odd_number(), _odd_number()
        state[[at.PAIR_MASK, at.ENOUGH, at.MARKS_FIRST]] = cuts.tables[-1], cuts.enough, cuts.marks_first
        state[[at.HIT_ROOM, at.MOST_GAPS]] = _HIT_ROOM, _MOST_GAPS
        state[at.MISS_OVERHEAD] = _MISS_OVERHEAD

        self._edges = np.empty(_MOST_PIECES, np.int32)
        self._keys = np.empty(32 + 4 * _MOST_PIECES, np.int64)
        self._keys[:32] = ((np.arange(16) < np.arange(16)[:, None]) * 0xFF).astype(np.uint8).view(np.int64).ravel()
        self._hits = np.empty(_HIT_ROOM + _MOST_PIECES * at.INLINE + SLACK, np.uint8)
        self._misses = np.empty((_MOST_GAPS + _MOST_PIECES, at.MISS_FIELDS), np.int64)
        self._gaps = np.empty((_MOST_GAPS + _MOST_PIECES, at.GAP_FIELDS), np.int64)
        self._out = np.empty(0, np.uint8)
        self.pieces = self.misses = self.sweeps = 0
        """Running totals."""

    def encode(self, texts: Ragged, notes: Array) -> Ragged:
        """`notes` has the bits of layout.py for each text."""
        try:
            return self._encode(texts, notes.astype(np.uint8))
        except BaseException as error:
            if isinstance(error, UncuttableError):
                error.index = int(np.searchsorted(texts.offsets, error.index, "right")) - 1
            self._table[:] = 0  # some entries are waiting for ids that will never come
            self._state[[at.ENTRIES, at.TRIED, at.ARENA_USED]] = 0
            raise

    def _encode(self, texts: Ragged, notes: Array) -> Ragged:
        state, loops = self._state, self._loops
        text, offsets = np.ascontiguousarray(texts.values), np.ascontiguousarray(texts.offsets, np.int64)
        ends = np.zeros(len(offsets), np.int64)
        collected, holds_special = Collector(self._dtype), bool((notes & at.HOLDS_SPECIAL).any())
        state[at.TEXT] = state[at.POSITION] = state[at.PIECE_START] = state[at.PIECES] = 0
        state[at.MOST_MISSED_BYTES] = self._miss_bytes()
        inputs = (*addresses(state, text, offsets), len(texts), *addresses(notes, *self._rules))
        buffers = addresses(
            self._table, self._arena, self._edges, self._keys, self._hits, ends[1:], self._misses, self._gaps
        )
        while (first := int(state[at.TEXT])) < len(texts):
            self._make_room()
            size = loops.scan(*inputs, *buffers)
            misses = self._misses[: state[at.MISSES]]
            ids, starts, lengths = self._source(text, misses, holds_special)
            starts, sizes = starts * self._width, lengths * self._width
            found = addresses(ids, starts, sizes)
            loops.store(*addresses(state, self._table, self._arena, text, misses), *found)
            size += int(sizes[self._gaps[: state[at.GAPS], at.GAP_MISS]].sum())
            out = self._out if len(self._out) >= size + SLACK else np.empty(max(size + SLACK, _HIT_ROOM * 2), np.uint8)
            self._out = out if len(out) <= _HIT_ROOM * 2 else self._out
            loops.patch(
                *addresses(state, self._hits, self._gaps), *found, offsets.ctypes.data, first,
                *addresses(ends[1:], out), len(collected) * self._width,
            )  # fmt: skip
            collected.add(out[:size])
            self.misses += len(misses)
        self.pieces += int(state[at.PIECES])
        return collected.finish(ends // self._width)

    def _make_room(self) -> None:
        state = self._state
        if state[at.ENTRIES] >= state[at.MOST_ENTRIES] or state[at.ARENA_USED] * 16 > state[at.ARENA_SIZE] * 15:
            self._loops.sweep(*addresses(state, self._table, self._arena), _odd_number())
            self.sweeps += 1


def _ascii_tables(cuts: Cuts) -> Array:
    """`judge` for every pair of ASCII characters, without and with special tokens, then a bit for each follower.

    A pair's byte has the bits of the followers before which it is cut.
    """
    codes = np.arange(128)
    blank = np.isin(codes, list(b" \t\r\n"))
    traits = cuts.right[:128] >> rules.FOLLOWER
    binding, spacing, wordy, other = 1, 2, 4, 8
    followers = np.full(256, binding, np.uint8)
    followers[:128] = np.select([traits & rules.BINDS != 0, blank, traits & rules.WORD_START != 0], [1, 2, 4], other)
    # `judge` reads only a follower's traits, so three more codes can stand for each sort.
    tables = np.zeros((2, 256, 256), np.uint8)
    a, b = codes[None, :], codes[:, None]
    right = np.append(cuts.right[:128], np.array([rules.BINDS, 0, rules.WORD_START]) << rules.FOLLOWER)
    for table, guards in zip(tables, (rules.ORDINARY_GUARDS, rules.ALL_GUARDS), strict=True):
        for c, bits in enumerate((binding, spacing | other, wordy), 128):
            safe = rules.judge(replace(cuts, right=right).tables, guards, a, b, c) & cuts.enough != 0
            table[:128, :128][safe] |= bits
        # More pieces cost more look-ups. A space stays with its word, and a run of whitespace stays whole but for that.
        table[:128, :128][blank[a] & blank[b]] &= 0xFF ^ spacing
        table[:128, ord(" ")][~blank] = 0
    return np.concatenate([tables.ravel(), followers])


def aligned(size: int) -> Array:
    """Zeros that begin on a huge page, if they fill one, and at least on a cache line."""
    alignment = _HUGE_PAGE if size >= 2 * _HUGE_PAGE else 64
    block = np.zeros(size + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def _odd_number() -> int:
    return int.from_bytes(os.urandom(8)) >> 1 | 1
