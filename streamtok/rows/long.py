"""Rows for a sample that arrives in pieces. They equal those of the whole, but only a row's worth is held."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from streamtok.errors import TooLargeError
from streamtok.ragged import Array, Ragged
from streamtok.rows.recipe import Recipe
from streamtok.rows.shape import Notes, Rows
from streamtok.samples import count_into

_SPAN_BYTES = 8


class Piece(NamedTuple):
    ids: Array
    opens: bool
    closes: bool
    special: bool  # holds special-token text
    spans: Array | None = None  # within the piece
    characters: int = 0


class LongSample(Struct):
    """The state between pieces. It is saved with each commit."""

    sample_id: int
    held: bytearray = field(default_factory=bytearray)  # ids that are in no row yet
    spans: bytearray = field(default_factory=bytearray)  # and their offsets, if wanted
    characters: int = 0
    rows: int = 0  # given so far
    special: bool = False

    def add(self, piece: Piece, recipe: Recipe, row_bytes: int, tally: dict[str, int]) -> Iterable[pa.RecordBatch]:
        count_into(tally, {"special_text_samples": piece.special and not self.special})
        self.special |= piece.special
        self.held += piece.ids.data
        if piece.spans is not None:
            if self.characters + piece.characters >= 1 << 31:
                raise TooLargeError("a sample of 2^31 characters", 0, remedy="Split it, or leave out --offsets")
            self.spans += (piece.spans + self.characters).tobytes()
            self.characters += piece.characters
        if not (recipe.max_length or recipe.content.pack) and len(self.held) + len(self.spans) > row_bytes:
            raise TooLargeError("a row", 0, remedy="Pass --pack N or --max-length N to make rows of this sample")
        ids = np.frombuffer(self.held, recipe.dtype)
        if recipe.content.pack and self.rows:
            # The sample's first tokens are gone, and with them what the template puts before the text.
            recipe = replace(recipe, template=recipe.template[_text_place(recipe) :])
        if piece.closes:
            return self._rows(ids, recipe, tally)

        # The last id is always held back: it may be an end token that must not be doubled.
        open_ended = replace(recipe, text_eos=None)
        if recipe.content.truncate:
            assert recipe.max_length
            if (extra := len(ids) - recipe.max_length - 1) > 0:
                count_into(tally, {"truncated_tokens": extra})
                self._let_go(recipe.max_length, len(ids) - 1, ids.itemsize)
        elif recipe.content.pack:
            before = _text_place(recipe)
            if (end := (before + len(ids) - 1) // recipe.content.pack * recipe.content.pack - before) > 0:
                rows = self._rows(ids[:end], replace(open_ended, template=recipe.template[: before + 1]), tally)
                self._let_go(0, end, ids.itemsize)
                self.rows = 1
                return rows
        elif recipe.max_length:
            room = recipe.max_length - recipe.special_count
            step = room - recipe.content.stride
            if (count := (len(ids) - 2 - room) // step + 1) > 0:
                rows = self._rows(ids[: (count - 1) * step + room], open_ended, tally)
                self._let_go(0, count * step, ids.itemsize)
                self.rows += count
                return rows
        return ()

    def _let_go(self, start: int, end: int, id_bytes: int) -> None:
        """Into new buffers, since rows that are not built yet still look at the old ones."""
        self.held = self.held[: start * id_bytes] + self.held[end * id_bytes :]
        self.spans = self.spans[: start * _SPAN_BYTES] + self.spans[end * _SPAN_BYTES :]

    def _rows(self, ids: Array, recipe: Recipe, tally: dict[str, int]) -> Rows:
        spans = np.frombuffer(self.spans, np.int32).reshape(-1, 2)[: len(ids)] if recipe.content.offsets else None
        text = Ragged.from_lengths(ids, [len(ids)])
        rows = Rows(recipe, np.array([self.sample_id]), text, first_window=self.rows, notes=Notes(spans))
        count_into(tally, rows.tally)
        return rows


def _text_place(recipe: Recipe) -> int:
    return [item for item, _ in recipe.template].index("A")
