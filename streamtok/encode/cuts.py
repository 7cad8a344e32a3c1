"""Safe cuts: places where encoding the two sides apart gives the ids of the whole.

A cut `a|bc` is judged by three characters and a few tables, which proof/ derives from the tokenizer.
`judge` is the one rule. It is free of branches, so that NumPy runs it on arrays here and Numba on scalars in the memo.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtok.errors import BudgetError
from streamtok.ragged import Array

LAST_CODE = 0xFFFF
"""Stands for every character beyond it, and for any that we cannot name."""

# A character's entry in `left` (as `a`) and `right` (as `b`): bits 0-15 are the code that the model sees on that side,
# and these begin at:
KIND, EDGE_BYTE, FLAGS, ANCHOR, FOLLOWER = 16, 24, 32, 48, 56

# What `verdicts` says of two kinds, and `judge` of a place.
SAFE = 1
SAFE_BEFORE_WORD = 2
"""Safe if `c` is a word's first character."""
UNJOINED = 4
"""No token spans this place, but it may lie within what the model sees as one word."""
GLUED = 8
"""It always lies within one word."""

# Flags, which hold for a place when both sides have them. `pairs` has the same bits.
# The first eight guard added tokens: the low four for ordinary ones, the high four for special ones.
INSIDE, STRIPS, CLOSES, OPENS = 1, 2, 4, 8
SPECIAL_SHIFT = 4
ORDINARY_GUARDS, ALL_GUARDS = 0x0F, 0xFF
ONE_RUN, UNSURE_LEFT, BOTH_UNKNOWN, STRANGE_LEFT, STRANGE_RIGHT, MIXED_LEFT, MIXED_RIGHT = (256 << n for n in range(7))
_NEVER, _MAY_JOIN, _MAY_PART = (
    ONE_RUN | UNSURE_LEFT,
    BOTH_UNKNOWN | STRANGE_LEFT | STRANGE_RIGHT,
    MIXED_LEFT | MIXED_RIGHT,
)
IN_SOME_TOKEN = 1 << 15
INSIDE_NORMALIZED, JOINED, BYTES_JOINED = 2, 4, 8

# What a character says of itself as `c`, and as `b`.
BINDS, WORD_START, PLIABLE = 1, 2, 4

OWN_SLOTS, SHARED_SLOTS = 1 << 16, 1 << 20
_SLICE = 1 << 14


def pair_slot(a: Any, b: Any, mask: Any = SHARED_SLOTS - 1) -> Any:
    """Pairs of low codes have a slot each. Others share slots, which can only cost a cut."""
    low = a << 8 | b
    return low + ((a | b) > 0xFF) * (OWN_SLOTS + ((a << 16 | b) * 0x3D4D51CB >> 20 & mask) - low)


def judge(tables: Any, guards: Any, a: Any, b: Any, c: Any) -> Any:
    """SAFE, UNJOINED and GLUED for `a|bc`. `guards` says which added tokens the text may hold."""
    left, right, verdicts, pairs, mask = tables
    before, after, follower = left[a], right[b], right[c] >> FOLLOWER
    verdict = verdicts[(before >> KIND & 0xFF) << 8 | after >> KIND & 0xFF]
    flags = (before & after) >> FLAGS
    seen = pairs[pair_slot(before & LAST_CODE, after & LAST_CODE, mask)]
    raw = pairs[pair_slot(a, b, mask) * (flags & IN_SOME_TOKEN != 0)]  # spares most places a read from afar
    barred = (flags | raw & (INSIDE | INSIDE << SPECIAL_SHIFT)) & (guards | _NEVER)
    barred |= seen & INSIDE_NORMALIZED | (after >> FOLLOWER & PLIABLE) * (follower & BINDS)
    edges = pairs[(before >> EDGE_BYTE & 0xFF) << 8 | after >> EDGE_BYTE & 0xFF]
    joined = seen & JOINED | edges & BYTES_JOINED | flags & _MAY_JOIN
    found = verdict & SAFE | (verdict & follower & SAFE_BEFORE_WORD) >> 1
    return (found | (joined == 0) * (verdict & UNJOINED) | (flags & _MAY_PART == 0) * (verdict & GLUED)) * (barred == 0)


class UncuttableError(BudgetError):
    """Text number `index` has a stretch with no safe cut, which takes `work_bytes` to encode."""

    def __init__(self, message: str, index: int = 0, work_bytes: int = 0) -> None:
        super().__init__(message)
        self.index = index
        self.work_bytes = work_bytes


@dataclass(frozen=True, eq=False)
class Cuts:
    """The safe cuts of one tokenizer. It needs neither `tokenizers` nor Numba."""

    left: Array
    right: Array
    verdicts: Array
    pairs: Array
    enough: int = SAFE
    """The findings of `judge` that make a cut by themselves."""
    depth: tuple[int, int] | None = None
    """Otherwise an UNJOINED place is a cut if its word has this many more of them before and after it."""
    anchors: tuple[str, ...] = ("",)
    """Texts to put before the rest of a text, so that the engine does not take it for a beginning."""

    marks_first: bool = False
    """Whether a text's beginning may be encoded otherwise than the same characters after a cut."""

    @property
    def tables(self) -> tuple[Array, Array, Array, Array, int]:
        """The first argument of `judge`."""
        return self.left, self.right, self.verdicts, self.pairs, len(self.pairs) - OWN_SLOTS - 1

    @property
    def exist(self) -> bool:
        return bool((self.verdicts & (self.enough | SAFE_BEFORE_WORD)).any())

    def may_precede(self, rest: str) -> bool:
        """Whether one of these cuts could have come before `rest`."""
        kind = self.right[min(ord(rest[:1] or " "), LAST_CODE)] >> KIND & 0xFF
        return bool((self.verdicts[kind::256] & (self.enough | SAFE_BEFORE_WORD)).any())

    def anchor(self, rest: str) -> str:
        """`rest` follows a cut. Its ids are those of `anchor + rest`, less those of the anchor."""
        return self.anchors[self.right[min(ord(rest[0]), LAST_CODE)] >> ANCHOR & 0xFF] if rest else ""

    def find(self, window: bytes | memoryview) -> int | None:
        """A safe cut in a window of a text, which may begin and end anywhere. It rests on the window alone."""
        for part in (window[:256], window):  # the first few bytes nearly always do
            for found in self.scan(part):
                return int(found[0])
        return None

    def scan(self, window: bytes | memoryview) -> Iterator[Array]:
        """The safe cuts in a window, in order, some at a time. Each is safe as the only cut in the window."""
        if not self.exist and not self.depth:
            return
        behind = 0  # UNJOINED places so far in the word that the last slice ended in
        for start in range(0, len(window), _SLICE):
            at, found = self._judge_all(window[max(start - 4, 0) : start + _SLICE + 8])
            at += max(start - 4, 0)
            own = (at >= start) & (at < start + _SLICE)
            at, found = at[own], found[own]
            safe = found & self.enough != 0
            if self.depth and len(found):
                deep, behind = _deep(found, behind, *self.depth)
                safe |= deep
            if safe.any():
                yield at[safe]

    def _judge_all(self, data: bytes | memoryview) -> tuple[Array, Array]:
        # Bytes that are not UTF-8 become surrogates. We cannot tell what they will turn into, so no cut is near them.
        text = str(data, "utf-8", "surrogateescape")
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.int64)
        valid = codes >> 11 != 0xD800 >> 11
        ends = np.cumsum(1 + valid * ((codes > 0x7F).astype(np.int64) + (codes > 0x7FF) + (codes > 0xFFFF)))
        codes = np.minimum(codes, LAST_CODE)
        places = codes[:-2], codes[1:-1], codes[2:]
        found = judge(self.tables, ALL_GUARDS, *places)
        if self.depth:  # only an added token's edges end a word, not every pair of letters that it has
            found |= judge(self.tables, ALL_GUARDS & ~(INSIDE | INSIDE << SPECIAL_SHIFT), *places) & GLUED
        return ends[:-2], found * (valid[:-2] & valid[1:-1] & valid[2:])


def _deep(found: Array, carried: int, before: int, after: int) -> tuple[Array, int]:
    """Which UNJOINED places have enough others on each side within their word."""
    glued = found & GLUED != 0
    counted = glued & (found & UNJOINED != 0)
    total = np.cumsum(counted) + carried
    behind = total - np.maximum.accumulate(np.where(glued, 0, total))
    ahead = np.minimum.accumulate(np.where(glued, total[-1], total)[::-1])[::-1] - total
    return counted & (behind > before) & (ahead >= after), int(behind[-1])
