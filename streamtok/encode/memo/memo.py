"""One thread's memo: cut texts into pieces, take the ids of known ones from a table, and ask a source for the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamtok.encode import cuts as rules
from streamtok.encode.cuts import Cuts, UncuttableError
from streamtok.encode.memo import layout as at
from streamtok.encode.memo.layout import SLACK
from streamtok.encode.memo.native import addresses, loops
from streamtok.encode.memo.table import Table
from streamtok.ragged import Array, Ragged

_MOST_GAPS = 1 << 15
_MOST_PIECES = at.BLOCK + 128 + at.AHEAD  # in one block
_LEAST_HIT_ROOM = 1 << 16

Source = Callable[[Array, Array, bool], tuple[Array, Array, Array]]
"""Gives the ids of misses, from the text, their rows, and whether any may hold special-token text. See misses.py."""


class Cutter:
    """Cuts, with the tables that the compiled loop finds them by."""

    def __init__(self, cuts: Cuts) -> None:
        self.cuts = cuts
        self.tables = cuts.left, cuts.right, cuts.verdicts, cuts.pairs, _ascii_tables(cuts)


class Memo:
    def __init__(
        self, cutter: Cutter, source: Source, table: Table, *, dtype: str, miss_bytes: Callable[[], int]
    ) -> None:
        cuts, self._rules = cutter.cuts, cutter.tables
        self.table = table
        self._reading = table.reader()
        self._source = source
        self._dtype = dtype
        self._miss_bytes = miss_bytes  # how many bytes of misses to gather for the source
        self._width = np.dtype(dtype).itemsize
        self._state = state = np.zeros(at.FIELDS, np.int64)
        state[[at.PAIR_MASK, at.ENOUGH, at.MARKS_FIRST]] = cuts.tables[-1], cuts.enough, cuts.marks_first
        state[at.MOST_GAPS] = _MOST_GAPS

        edges, outs = np.empty((2, _MOST_PIECES), np.int32)
        keys, lines = np.empty(2 * _MOST_PIECES, np.int64), np.zeros(_MOST_PIECES, np.int64)
        self._scratch = _key_masks(), edges, keys, lines, outs, np.zeros(at.RECENT, np.int32)
        self._lasting = *addresses(*self._rules), *table.addresses, *addresses(*self._scratch)
        self._misses = np.empty((_MOST_GAPS + _MOST_PIECES, at.MISS_FIELDS), np.int64)
        self._gaps = np.empty((_MOST_GAPS + _MOST_PIECES, at.GAP_FIELDS), np.int64)
        self.pieces = self.misses = 0
        """Running totals."""

    def encode(self, texts: Ragged, notes: Array) -> Ragged:
        """`notes` has the bits of layout.py for each text."""
        try:
            return self._encode(texts, notes.astype(np.uint8))
        except UncuttableError as error:
            error.index = int(texts.rows_at(error.index))
            raise

    def _encode(self, texts: Ragged, notes: Array) -> Ragged:
        state, width = self._state, self._width
        text, offsets = np.ascontiguousarray(texts.values), np.ascontiguousarray(texts.offsets, np.int64)
        ends = np.zeros(len(offsets), np.int64)
        out, filled, holds_special = np.empty(0, np.uint8), 0, bool((notes & at.HOLDS_SPECIAL).any())
        state[at.TEXT] = state[at.POSITION] = state[at.PIECE_START] = state[at.PIECES] = 0
        state[at.MOST_MISSED_BYTES] = self._miss_bytes()
        # Few, long turns keep the table's and the engine's hot parts from pushing each other out of the cache.
        state[at.HIT_ROOM] = room = max(len(text) * width // 2, _LEAST_HIT_ROOM)
        hits = np.empty(room + _MOST_PIECES * at.INLINE + SLACK, np.uint8)
        inputs = *addresses(state, text, offsets), len(texts), *addresses(notes), *self._lasting
        outputs = addresses(hits, ends[1:], self._misses, self._gaps)
        while (first := int(state[at.TEXT])) < len(texts):
            with self._reading:
                size = loops().scan(*inputs, *outputs)
            misses = self._misses[: state[at.MISSES]]
            ids, starts, lengths = self._source(text, misses, holds_special)
            starts, sizes = starts * width, lengths * width
            self.table.add(text, misses, ids, starts, sizes)
            size += int(sizes[self._gaps[: state[at.GAPS], at.GAP_MISS]].sum())
            if filled + size + SLACK > len(out):
                out = _grown(out[:filled], filled + size, int(state[at.PIECE_START]), len(text))
            loops().patch(
                *addresses(state, hits, self._gaps, ids, starts, sizes, offsets), first,
                *addresses(ends[1:], out[filled:]), filled,
            )  # fmt: skip
            filled += size
            self.misses += len(misses)
        self.pieces += int(state[at.PIECES])
        return Ragged(out[:filled].view(self._dtype), ends // width)


def _grown(out: Array, size: int, read: int, total: int) -> Array:
    """`out` with room for `size` bytes, which came of `read` bytes of text, and for what the rest will likely give."""
    grown = np.empty(size + size * (total - read) * 5 // 4 // max(read, 1) + SLACK, np.uint8)
    grown[: len(out)] = out
    return grown


def _key_masks() -> Array:
    """For each size of a short piece: the bytes of 16 that its key keeps, and those that it adds."""
    masks, sizes = np.zeros((at.SHORT_PIECE + 1, 2, 16), np.uint8), np.arange(at.SHORT_PIECE + 1)
    masks[:, 0], masks[:, 1, -1] = (np.arange(16) < sizes[:, None]) * 0xFF, sizes
    return masks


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
