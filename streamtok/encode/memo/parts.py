"""Unigram's memo. It remembers the parts of words, and whole words only where a part is doubtful: see ties.py."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from streamtok.encode.cuts import UncuttableError
from streamtok.encode.direct import Direct
from streamtok.encode.memo import layout as at
from streamtok.encode.memo.memo import Cutter, Memo
from streamtok.encode.memo.misses import Answers, Found, FromEngine, Joiner
from streamtok.encode.memo.native import addresses, loops
from streamtok.encode.memo.table import Table
from streamtok.encode.memo.ties import Ties
from streamtok.ragged import Array, Ragged


class PartsMemo:
    """Has the interface of `Memo`. `cutters` and `tables` are for parts and for words."""

    def __init__(
        self, direct: Direct, cutters: list[Cutter], tables: list[Table], ties: Ties, miss_bytes: Callable[[], int]
    ) -> None:
        self._direct, self._ties, self._between_words = direct, ties, cutters[1]
        fine = cutters[0].cuts
        self.sources = [FromEngine(direct, fine, ties=ties), FromEngine(direct, fine)]
        self.table = tables[0]
        self._parts = Memo(cutters[0], self.sources[0], tables[0], dtype=direct.dtype, miss_bytes=miss_bytes)
        self._words = Memo(cutters[1], self._missed_words, tables[1], dtype=direct.dtype, miss_bytes=miss_bytes)
        self._join = Joiner([b""] * len(fine.anchors), fine)

    @property
    def pieces(self) -> int:
        return self._parts.pieces + self._words.pieces

    def encode(self, texts: Ragged, notes: Array) -> Ragged:
        """Texts go in short stretches of words, so that a doubtful part sends only its own stretch to be done again."""
        stretches, firsts = self._stretches(texts, notes.astype(np.uint8))
        owners = np.repeat(np.arange(len(texts)), np.diff(firsts))
        stretch_notes = notes[owners] & at.HOLDS_SPECIAL | at.FOLLOWS
        stretch_notes[firsts[:-1]] = notes
        try:
            ids, doubtful = self._in_parts(stretches, stretch_notes)
            if len(again := np.flatnonzero(doubtful)):
                owners = owners[again]
                ids = _replaced(ids, again, self._words.encode(stretches.take(again), stretch_notes[again]))
        except UncuttableError as error:
            error.index = int(owners[error.index])
            raise
        return Ragged(ids.values, ids.offsets[firsts])

    def _stretches(self, texts: Ragged, notes: Array) -> tuple[Ragged, Array]:
        """And the number of each text's first stretch, with their count at the end."""
        text, offsets = np.ascontiguousarray(texts.values), np.ascontiguousarray(texts.offsets, np.int64)
        bounds, firsts = np.empty(len(text) // at.STRETCH + len(offsets), np.int64), np.empty_like(offsets)
        cutter, edges = self._between_words, np.empty(at.BLOCK, np.int32)
        count = loops().stretch(
            *addresses(text, offsets), len(texts), *addresses(notes, *cutter.tables),
            cutter.cuts.tables[-1], cutter.cuts.enough, *addresses(edges, bounds, firsts),
        )  # fmt: skip
        return Ragged(text, bounds[: count + 1]), firsts

    def _in_parts(self, texts: Ragged, notes: Array) -> tuple[Ragged, Array]:
        """The ids of texts that begin and end between words, and for which texts they may be wrong."""
        ids = self._parts.encode(texts, notes)
        doubtful = notes & at.RESUMES != 0  # it may begin deep in a word, after a cut that needs a longer anchor
        doubtful[ids.rows_at(np.flatnonzero(ids.values == self._direct.separator_id))] = True
        unknown = ids.values == self._ties.unknown
        repeats = np.flatnonzero(unknown[1:] & unknown[:-1]) + 1
        if not len(repeats):
            return ids, doubtful
        rows = ids.rows_at(repeats)
        within = ids.offsets[rows] != repeats
        repeats, rows = repeats[within], rows[within]
        doubtful[rows[(notes[rows] & at.HOLDS_SPECIAL != 0) | (not self._ties.always_fuses)]] = True
        return Ragged(np.delete(ids.values, repeats), ids.offsets - np.searchsorted(repeats, ids.offsets)), doubtful

    def _missed_words(self, text: Array, misses: Array, special: bool) -> Found:
        """A word with a doubtful part goes to the engine whole."""
        answers = Answers(len(misses), self._direct.dtype)
        joined, which, _ = self._join(text, misses, at.FIRST)
        if len(which):
            notes = np.where(misses[which, at.ROLE] == at.LATER, at.FOLLOWS, 0) | special * at.HOLDS_SPECIAL
            ids, doubtful = self._in_parts(Ragged.from_lengths(joined, misses[which, at.LENGTH]), notes)
            answers.give(which, ids.values, ids.offsets[:-1], ids.lengths)
            answers.waiting[which] = doubtful
        if len(which := np.flatnonzero(answers.waiting)):
            answers.give(which, *self.sources[1](text, misses[which], special))
        return answers.found()


def _replaced(ids: Ragged, rows: Array, others: Ragged) -> Ragged:
    """`ids` with `others` in place of these rows."""
    starts, ends = np.append(0, ids.offsets[rows + 1]).tolist(), ids.offsets[rows].tolist()
    runs = [run for place, end in enumerate(ends) for run in (ids.values[starts[place] : end], others[place])]
    lengths = ids.lengths
    lengths[rows] = others.lengths
    return Ragged.from_lengths(np.concatenate([*runs, ids.values[starts[-1] :]]), lengths)
