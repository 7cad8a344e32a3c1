"""Get the ids of the pieces that the memo lacks, in as few engine calls as can be."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamtok.encode.cuts import ALL_GUARDS, Cuts, UncuttableError, judge
from streamtok.encode.direct import Direct
from streamtok.encode.memo import layout as at
from streamtok.encode.memo.native import addresses, loops
from streamtok.encode.memo.ties import Ties, word_openers
from streamtok.encode.proof.unicode import SIZE
from streamtok.ragged import Array, Ragged, gather


class Found(NamedTuple):
    """Miss i has `ids[starts[i]:][:lengths[i]]`. There are spare ids at the end."""

    ids: Array
    starts: Array
    lengths: Array


class Answers:
    def __init__(self, count: int, dtype: str) -> None:
        self.waiting = np.ones(count, bool)
        self._starts, self._lengths = np.zeros((2, count), np.int64)
        self._parts: list[Array] = []
        self._dtype = dtype

    def give(self, which: Array, ids: Array, starts: Array, lengths: Array) -> None:
        self._starts[which] = starts + sum(map(len, self._parts))
        self._lengths[which] = lengths
        self.waiting[which] = False
        self._parts.append(ids)

    def found(self) -> Found:
        return Found(np.concatenate([*self._parts, np.zeros(at.SLACK, self._dtype)]), self._starts, self._lengths)


class Marker(NamedTuple):
    character: int
    id: int
    beside: Array
    """For each character, whether the marker can safely follow it, and precede it."""


_MARKERS = {"BPE": 0x01, "WordPiece": ord("~")}  # BERT's normalizer drops control characters
_NO_MARKER = Marker(-1, -1, np.zeros(SIZE, np.uint8))


class Joiner:
    """Writes misses end to end, each after its lead."""

    def __init__(self, leads: list[bytes], cuts: Cuts, marker: Marker = _NO_MARKER) -> None:
        self._marker = marker
        self._leads = Ragged.from_bytes([*leads, bytes(at.SLACK)])
        self._longest = max(map(len, leads))
        self._right = cuts.right

    def __call__(self, text: Array, misses: Array, most_role: int, separator: int = 0) -> tuple[Array, Array, Array]:
        """The joined bytes, which misses are in them, and the lead of each of those.

        `separator` is the size of the one that the leads begin with, if the text may hold it.
        """
        leads = np.empty(len(misses), np.int64)
        room = np.minimum(misses[:, at.LENGTH], at.LONGEST_JOINED).sum() + len(misses) * self._longest
        joined = np.empty(room + at.SLACK, np.uint8)
        size = loops().join(
            *addresses(text, misses), len(misses), most_role,
            *addresses(self._right, self._leads.values, self._leads.offsets, self._marker.beside, joined, leads),
            self._marker.character, separator,
        )  # fmt: skip
        which = np.flatnonzero(leads >= 0)
        return joined[:size], which, leads[which]


def find_marker(direct: Direct, cuts: Cuts) -> Marker:
    """Unigram has none: its ids may depend on the rest of a word."""
    character = _MARKERS.get(direct.model)
    if character is None:
        return _NO_MARKER
    # A cut that holds before a combining mark and before a space holds before anything.
    codes, binding = np.arange(SIZE), 0x301
    beside = np.zeros(SIZE, np.uint8)
    for bit, a, b in ((at.BEFORE_MARKER, codes, character), (at.AFTER_MARKER, character, codes)):
        safe = [judge(cuts.tables, ALL_GUARDS, a, b, c) & cuts.enough != 0 for c in (binding, ord(" "))]
        beside[safe[0] & safe[1]] |= bit
    if not (beside & at.BEFORE_MARKER).any():
        return _NO_MARKER
    ids = direct.encode(Ragged.from_bytes([bytes([character])]), np.ones(1, bool)).values
    usable = len(ids) == 1 and ids[0] not in direct.engine.special_tokens
    return Marker(character, int(ids[0]), beside) if usable else _NO_MARKER


class FromEngine:
    """Asks the engine. With `ties`, a piece whose ids may depend on its word gets the separator for its ids."""

    def __init__(self, direct: Direct, cuts: Cuts, marker: Marker = _NO_MARKER, ties: Ties | None = None) -> None:
        self._direct = direct
        self._ties = ties
        if ties:
            self._openers = word_openers(cuts)
        leads = [direct.separator + anchor.encode() for anchor in cuts.anchors]
        self._marker = marker
        self._join = Joiner(leads, cuts, self._marker)
        encoded = direct.engine.encode_batch([lead.decode() for lead in leads], direct.dtype, literal=False)
        self._lead_ids = np.ones(at.MARKER_LEAD + 1, np.int64)
        self._lead_ids[: len(leads)] = encoded.lengths
        self.pieces = self.size = 0
        """How many pieces it was asked for, and their bytes."""

    def __call__(self, text: Array, misses: Array, special: bool) -> Found:
        direct, answers = self._direct, Answers(len(misses), self._direct.dtype)
        self.pieces += len(misses)
        self.size += int(misses[:, at.LENGTH].sum())
        if direct.separator and not (special and direct.engine.literal):
            most_role = at.LATER if direct.marks_start else at.FIRST
            joined, which, leads = self._join(text, misses, most_role, special * len(direct.separator))
            fits = 0 < len(joined) <= direct.call_bytes
            if fits and (split := direct.split_joined(joined.data, len(which), self._marker.id)):
                ids, separators = split
                starts = separators + self._lead_ids[leads]
                answers.give(which, ids, starts, np.append(separators[1:], len(ids)) - starts)
        if len(which := np.flatnonzero(answers.waiting)):
            starts, lengths = misses[which, at.START], misses[which, at.LENGTH]
            pieces = Ragged.from_lengths(gather(text, starts, lengths), lengths)
            try:
                encoded = direct.encode(pieces, misses[which, at.ROLE] != at.FIRST)
            except UncuttableError as error:
                error.index = int(starts[error.index])  # the memo turns it into the number of a text
                raise
            answers.give(which, encoded.values, encoded.offsets[:-1], encoded.lengths)
        found = answers.found()
        if self._ties:
            which = np.flatnonzero(~self._begin_words(text, misses))
            doubtful = which[self._ties(found.ids, found.starts[which], found.lengths[which])]
            found.ids[found.starts[doubtful]], found.lengths[doubtful] = direct.separator_id, 1
        return found

    def _begin_words(self, text: Array, misses: Array) -> Array:
        """Which pieces always begin a word. With no word before it, a piece has the same ids everywhere."""
        roles = misses[:, at.ROLE]
        begin: Array = (roles == at.FIRST) | (roles == at.LATER) & self._openers[text[misses[:, at.START]]]
        return begin
