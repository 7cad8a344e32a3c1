"""Lay samples out as rows: special tokens, windows, truncation, pairs and padding.

A row is a few segments of one pool of ids, so every kind of row is the same gather. Rows are built a bounded
batch at a time, because padding and overlap can make them hundreds of times larger than their text.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamtok.columns import POOL, flat_column, list_column
from streamtok.ragged import Array, Ragged, gather, offsets_of
from streamtok.rows.recipe import Recipe

BATCH_TOKENS = 1 << 19
_ROW_COST = 24  # the bookkeeping for a row takes about as much memory as this many tokens


def crowded_pairs(recipe: Recipe, first: Ragged, second: Ragged) -> dict[int, str]:
    """Pairs whose first text leaves its windows no room to move on, with the reason."""
    if not recipe.has_windows:
        return {}
    assert recipe.max_length
    room = recipe.max_length - recipe.special_count - first.lengths
    needed = _without_eos(second, recipe) + (recipe.text_eos is not None)
    return {
        index: f"the first text takes {first.lengths[index]} of {recipe.max_length} tokens, which leaves too few for "
        f"windows that overlap by {recipe.content.stride}. Raise --max-length, lower --stride or pass --truncate"
        for index in np.flatnonzero((needed > room) & (room <= recipe.content.stride)).tolist()
    }


class Rows:
    """The rows of some samples, as record batches. Packed rows are made from these."""

    def __init__(
        self,
        recipe: Recipe,
        numbers: Array,
        text: Ragged,
        first: Ragged | None = None,
        kept: pa.RecordBatch | None = None,
        first_window: int = 0,
    ) -> None:
        """`text` is what windows move over; `first` is a pair's first text, which each of them repeats."""
        self._recipe, self._numbers, self._kept, self._first_window = recipe, numbers, kept, first_window
        self._text, self._first = text, first
        self._text_lengths = _without_eos(text, recipe)
        self._first_lengths = first.lengths if first is not None else np.zeros(len(text), np.int64)
        self.tally: dict[str, int] = {}
        if recipe.content.truncate:
            self._truncate()
        self._spans = self._text_lengths + (recipe.text_eos is not None)
        fixed = self._first_lengths + recipe.special_count
        self._room = self._spans
        counts = np.ones(len(text), np.int64)
        if recipe.has_windows:
            assert recipe.max_length
            self._room = recipe.max_length - fixed
            counts += -(-np.maximum(self._spans - self._room, 0) // np.maximum(self._room - recipe.content.stride, 1))
        tokens = self._spans + counts * fixed + (counts - 1) * recipe.content.stride
        if recipe.content.pad:
            self.tally["pad_tokens"] = int((counts * (recipe.max_length or 0) - tokens).sum())
            tokens = counts * (recipe.max_length or 0)
        self.token_count = int(tokens.sum())
        self._first_rows = offsets_of(counts)
        self._costs = offsets_of(tokens + counts * _ROW_COST)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        marks = np.interp(np.arange(0, self._costs[-1], BATCH_TOKENS), self._costs, self._first_rows)
        bounds = dict.fromkeys([*marks.astype(np.int64).tolist(), int(self._first_rows[-1])])
        pool = self._pool()
        for start, end in pairwise(bounds):
            yield self._batch(pool, np.arange(start, end))

    def _truncate(self) -> None:
        """As `tokenizers` does it: the longer text loses first, and the second keeps the odd token of a tie."""
        recipe, first, text = self._recipe, self._first_lengths, self._text_lengths
        assert recipe.max_length
        room = recipe.max_length - recipe.special_count - (recipe.text_eos is not None)
        shorter = np.minimum(np.minimum(first, text), room // 2)
        longer = np.minimum(np.maximum(first, text), room - shorter)
        self._first_lengths = np.where(first > text, longer, shorter)
        self._text_lengths = np.where(first > text, shorter, longer)
        self.tally["truncated_tokens"] = int((first + text - shorter - longer).sum())

    def _pool(self) -> Array:
        """The text, a pair's first text, one id for each item of the template, the end token, and padding."""
        recipe = self._recipe
        items = [item if isinstance(item, int) else 0 for item, _ in recipe.template]
        padding = np.full(recipe.max_length or 0 if recipe.content.pad else 0, recipe.pad_id or 0, recipe.dtype)
        texts = [text.values for text in (self._text, self._first) if text is not None]
        return np.concatenate([*texts, np.array([*items, recipe.text_eos or 0], recipe.dtype), padding])

    def _segments(self, samples: Array, windows: Array) -> list[tuple[Array | int, Array | int, int]]:
        """For each segment of these rows: its start in the pool, its length and its type id."""
        recipe, room = self._recipe, self._room[samples]
        start = windows * (room - recipe.content.stride)
        end = np.minimum(start + room, self._spans[samples])
        text_end = np.minimum(end, self._text_lengths[samples])
        constants = len(self._text.values) + (len(self._first.values) if self._first is not None else 0)
        segments: list[tuple[Array | int, Array | int, int]] = []
        for place, (item, type_id) in enumerate(recipe.template):
            if isinstance(item, int):
                segments.append((constants + place, 1, type_id))
            elif item == "A" and self._first is not None:
                first_start = len(self._text.values) + self._first.offsets[samples]
                segments.append((first_start, self._first_lengths[samples], type_id))
            else:
                segments.append((self._text.offsets[samples] + start, text_end - start, type_id))
        constants += len(recipe.template)
        if recipe.text_eos is not None:
            segments.append((constants, end - text_end, recipe.template[-1][1]))
        if recipe.content.pad:
            segments.append((constants + 1, (recipe.max_length or 0) - sum(length for _, length, _ in segments), 0))
        return segments

    def _batch(self, pool: Array, rows: Array) -> pa.RecordBatch:
        recipe = self._recipe
        samples = np.searchsorted(self._first_rows, rows, "right") - 1 if recipe.has_windows else rows
        windows = rows - self._first_rows[samples]
        segments = self._segments(samples, windows)
        starts, lengths = np.empty((2, len(rows), len(segments)), np.int64)
        for place, (start, length, _) in enumerate(segments):
            starts[:, place], lengths[:, place] = start, length
        starts, lengths = starts.ravel(), lengths.ravel()
        offsets = np.ascontiguousarray(offsets_of(lengths)[:: len(segments)])

        def for_each_token(values: list[int]) -> pa.Array:
            return list_column(Ragged(np.repeat(np.tile(np.array(values, np.int8), len(rows)), lengths), offsets))

        untouched = len(segments) == 1 and recipe.max_length is None
        ids = pool[starts[0] : starts[0] + offsets[-1]] if untouched else gather(pool, starts, lengths)
        columns = {"input_ids": list_column(Ragged(ids, offsets)), "sample_id": flat_column(self._numbers[samples])}
        if recipe.has_windows:
            columns["window"] = flat_column((windows + self._first_window).astype(np.int32))
        if self._first is not None:
            columns["token_type_ids"] = for_each_token([type_id for _, _, type_id in segments])
        if recipe.content.pad:
            columns["attention_mask"] = for_each_token([1] * (len(segments) - 1) + [0])
        if self._kept is not None:
            import pyarrow.compute as pc

            kept = pc.take(self._kept, flat_column(samples), memory_pool=POOL)
            columns |= dict(zip(kept.schema.names, kept.columns, strict=True))
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def _without_eos(text: Ragged, recipe: Recipe) -> Array:
    """Lengths, less an end token that a text already ends with: it is about to get one."""
    lengths = text.lengths
    if recipe.text_eos is not None and len(text.values):
        lengths -= (lengths > 0) & (text.values[text.offsets[1:] - 1] == recipe.text_eos)
    return lengths
