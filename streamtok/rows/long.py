"""Rows for a sample that arrives in pieces. They equal those of the whole, but only a row's worth is held."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamtok.errors import TooLargeError
from streamtok.ragged import Array, Ragged
from streamtok.rows.recipe import Recipe
from streamtok.rows.shape import Rows
from streamtok.samples import count_into


class Piece(NamedTuple):
    ids: Array
    opens: bool
    closes: bool
    special: bool  # holds special-token text


class LongSample(Struct):
    """The state between pieces. It is saved with each commit."""

    sample_id: int
    held: bytearray  # ids that are in no row yet
    rows: int = 0  # given so far
    special: bool = False

    def add(self, piece: Piece, recipe: Recipe, row_bytes: int, tally: dict[str, int]) -> Iterable[pa.RecordBatch]:
        count_into(tally, {"special_text_samples": piece.special and not self.special})
        self.special |= piece.special
        self.held += piece.ids.data
        if not (recipe.max_length or recipe.content.pack) and len(self.held) > row_bytes:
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
                self.held = bytearray(np.append(ids[: recipe.max_length], ids[-1:]).data)
        elif recipe.content.pack:
            before = _text_place(recipe)
            if (end := (before + len(ids) - 1) // recipe.content.pack * recipe.content.pack - before) > 0:
                rows = self._rows(ids[:end], replace(open_ended, template=recipe.template[: before + 1]), tally)
                self.held, self.rows = bytearray(ids[end:].data), 1
                return rows
        elif recipe.max_length:
            room = recipe.max_length - recipe.special_count
            step = room - recipe.content.stride
            if (count := (len(ids) - 2 - room) // step + 1) > 0:
                rows = self._rows(ids[: (count - 1) * step + room], open_ended, tally)
                self.held, self.rows = bytearray(ids[count * step :].data), self.rows + count
                return rows
        return ()

    def _rows(self, ids: Array, recipe: Recipe, tally: dict[str, int]) -> Rows:
        rows = Rows(recipe, np.array([self.sample_id]), Ragged.from_lengths(ids, [len(ids)]), first_window=self.rows)
        count_into(tally, rows.tally)
        return rows


def _text_place(recipe: Recipe) -> int:
    return [item for item, _ in recipe.template].index("A")
