"""The memo: cut texts into pieces, take the ids of known pieces from a table, and ask the engine for the rest."""

from __future__ import annotations

import secrets

import numpy as np

from streamtok.encode import cuts as rules
from streamtok.encode.batching import Collector
from streamtok.encode.cuts import Cuts, UncuttableError
from streamtok.encode.direct import Direct
from streamtok.encode.memo import layout as at
from streamtok.encode.memo.layout import BLOCK, ENTRY, SLACK
from streamtok.encode.memo.native import loops
from streamtok.ragged import Array, Ragged, gather

_HIT_ROOM = 1 << 19
_MOST_GAPS = 1 << 13
_MOST_PIECES = BLOCK + 32  # in one block
_LOAD = 0.55
_HUGE_PAGE = 1 << 21


class Memo:
    def __init__(self, direct: Direct, size: int) -> None:
        self._loops = loops()
        self._direct = direct
        self._width = np.dtype(direct.dtype).itemsize
        cuts = direct.common_cuts
        self._rules = cuts.left, cuts.right, cuts.verdicts, cuts.pairs, _ascii_tables(cuts)
        slots = min(max(size * 5 // 8 // ENTRY, 2), 1 << 26)
        self._table = _aligned((slots + at.PROBES) * ENTRY)
        self._arena = np.empty(min(max(size - slots * ENTRY, 0), 1 << 31) + SLACK, np.uint8)
        self._state = state = np.zeros(at.FIELDS, np.int64)
        state[[at.SLOTS, at.MOST_ENTRIES, at.ARENA_SIZE]] = slots, slots * _LOAD, len(self._arena) - SLACK
        state[[at.SEED_LOW, at.SEED_HIGH]] = _odd_number(), _odd_number()
        state[[at.ENOUGH, at.MARKS_FIRST]] = cuts.enough, cuts.marks_first
        state[[at.HIT_ROOM, at.MOST_GAPS]] = _HIT_ROOM, _MOST_GAPS

        leads = [direct.separator + anchor.encode() for anchor in cuts.anchors]
        self._leads = Ragged.from_bytes([*leads, bytes(SLACK)])
        self._lead_ids = direct.engine.encode_batch(
            [lead.decode() for lead in leads], direct.dtype, literal=False
        ).lengths
        state[at.MISS_OVERHEAD] = max(map(len, leads)) + 2

        self._edges = np.empty(_MOST_PIECES, np.int32)
        self._keys = np.empty(32 + 4 * _MOST_PIECES, np.int64)
        self._keys[:32] = ((np.arange(16) < np.arange(16)[:, None]) * 0xFF).astype(np.uint8).view(np.int64).ravel()
        self._hits = np.empty(_HIT_ROOM + _MOST_PIECES * at.INLINE + SLACK, np.uint8)
        self._misses = np.empty((_MOST_GAPS + _MOST_PIECES, at.MISS_FIELDS), np.int64)
        self._gaps = np.empty((_MOST_GAPS + _MOST_PIECES, at.GAP_FIELDS), np.int64)
        self._out = np.empty(0, np.uint8)
        self.pieces = self.misses = self.missed_bytes = self.sweeps = 0
        """Running totals."""

    def encode(self, texts: Ragged, continued: Array, special: Array) -> Ragged:
        """`continued` says which texts follow a cut, and `special` which may hold special-token text."""
        try:
            return self._encode(texts, special * at.HOLDS_SPECIAL | continued * at.RESUMES)
        except BaseException:
            self._table[:] = 0  # some entries are waiting for ids that will never come
            self._state[[at.ENTRIES, at.TRIED, at.ARENA_USED]] = 0
            raise

    def _encode(self, texts: Ragged, notes: Array) -> Ragged:
        notes = notes.astype(np.uint8)
        state, loops = self._state, self._loops
        text, offsets = np.ascontiguousarray(texts.values), np.ascontiguousarray(texts.offsets, np.int64)
        ends = np.zeros(len(offsets), np.int64)
        collected, holds_special = Collector(self._direct.dtype), bool((notes & at.HOLDS_SPECIAL).any())
        state[at.TEXT] = state[at.POSITION] = state[at.PIECE_START] = state[at.PIECES] = 0
        state[at.MOST_MISSED_BYTES] = self._direct.call_bytes // 2
        inputs = (*_addresses(state, text, offsets), len(texts), *_addresses(notes, *self._rules))
        buffers = _addresses(
            self._table, self._arena, self._edges, self._keys, self._hits, ends[1:], self._misses, self._gaps
        )
        while (first := int(state[at.TEXT])) < len(texts):
            self._make_room()
            size = loops.scan(*inputs, *buffers)
            misses = self._misses[: state[at.MISSES]]
            ids, starts, sizes = self._ask(text, offsets, misses, holds_special)
            found = _addresses(ids, starts, sizes)
            loops.store(*_addresses(state, self._table, self._arena, text, misses), *found)
            size += int(sizes[self._gaps[: state[at.GAPS], at.GAP_MISS]].sum())
            out = self._out if len(self._out) >= size + SLACK else np.empty(max(size + SLACK, _HIT_ROOM * 2), np.uint8)
            self._out = out if len(out) <= _HIT_ROOM * 2 else self._out
            loops.patch(
                *_addresses(state, self._hits, self._gaps), *found, offsets.ctypes.data, first,
                *_addresses(ends[1:], out), len(collected) * self._width,
            )  # fmt: skip
            collected.add(out[:size])
            self.misses += len(misses)
            self.missed_bytes += int(state[at.MISSED_BYTES] - len(misses) * state[at.MISS_OVERHEAD])
        self.pieces += int(state[at.PIECES])
        return collected.finish(ends // self._width)

    def _make_room(self) -> None:
        state = self._state
        if state[at.ENTRIES] >= state[at.MOST_ENTRIES] or state[at.ARENA_USED] * 16 > state[at.ARENA_SIZE] * 15:
            self._loops.sweep(*_addresses(state, self._table, self._arena), _odd_number())
            self.sweeps += 1

    def _ask(self, text: Array, offsets: Array, misses: Array, special: bool) -> tuple[Array, Array, Array]:
        """The engine's ids for the misses, and where each one's start and how many they are, in bytes."""
        direct = self._direct
        starts, sizes = np.zeros((2, len(misses)), np.int64)
        apart = np.ones(len(misses), bool)
        parts: list[Array] = []
        if len(misses) and direct.separator and not (special and direct.engine.literal):
            leads = np.empty(len(misses), np.int64)
            room = min(self._state[at.MISSED_BYTES], len(misses) * (at.LONGEST_JOINED + self._state[at.MISS_OVERHEAD]))
            joined = np.empty(room + SLACK, np.uint8)
            size = self._loops.join(
                *_addresses(text, misses), len(misses), at.LATER if direct.marks_start else at.FIRST,
                *_addresses(self._rules[1], self._leads.values, self._leads.offsets, joined, leads),
            )  # fmt: skip
            together = np.flatnonzero(leads >= 0)
            if size and (split := direct.split_joined(joined[:size].data, len(together))):
                ids, separators = split
                starts[together] = begin = separators + self._lead_ids[leads[together]]
                sizes[together] = np.append(separators[1:], len(ids)) - begin
                apart[together] = False
                parts.append(ids)
        if apart.any():
            rows = misses[apart]
            pieces = Ragged.from_lengths(gather(text, rows[:, at.START], rows[:, at.LENGTH]), rows[:, at.LENGTH])
            continued = rows[:, at.ROLE] != at.FIRST
            try:
                encoded = direct.encode(pieces, continued)
            except UncuttableError as error:
                error.index = int(np.searchsorted(offsets, rows[error.index, at.START], "right")) - 1
                raise
            starts[apart], sizes[apart] = encoded.offsets[:-1] + sum(map(len, parts)), encoded.lengths
            parts.append(encoded.values)
        return np.concatenate([*parts, np.zeros(SLACK, direct.dtype)]), starts * self._width, sizes * self._width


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
    # `judge` reads only a follower's traits, so codes 0 to 2 of a copy can stand for each sort.
    tables = np.zeros((2, 256, 256), np.uint8)
    a, b = codes[None, :], codes[:, None]
    right = np.append(cuts.right[:128], np.array([rules.BINDS, 0, rules.WORD_START]) << rules.FOLLOWER)
    for table, guards in zip(tables, (rules.ORDINARY_GUARDS, rules.ALL_GUARDS), strict=True):
        for c, bits in enumerate((binding, spacing | other, wordy), 128):
            safe = rules.judge(cuts.left, right, cuts.verdicts, cuts.pairs, guards, a, b, c) & cuts.enough != 0
            table[:128, :128][safe] |= bits
        # More pieces cost more look-ups. A space stays with its word, and a run of whitespace stays whole but for that.
        table[:128, :128][blank[a] & blank[b]] &= 0xFF ^ spacing
        table[:128, ord(" ")][~blank] = 0
    return np.concatenate([tables.ravel(), followers])


def _aligned(size: int) -> Array:
    """Zeros that begin on a huge page, if they fill one, and at least on a cache line."""
    alignment = _HUGE_PAGE if size >= 2 * _HUGE_PAGE else 64
    block = np.zeros(size + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def _addresses(*arrays: Array) -> list[int]:
    return [array.__array_interface__["data"][0] for array in arrays]


def _odd_number() -> int:
    return secrets.randbits(63) | 1
