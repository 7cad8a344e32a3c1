"""Lay samples out as rows: special tokens, windows, truncation, pairs and padding.

A row is a few segments of one pool of ids, so every kind of row is the same gather. Rows are built a bounded
batch at a time, because padding and overlap can make them hundreds of times larger than their text.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamtok.columns import POOL, flat_column, list_column, row_bytes
from streamtok.ragged import Array, Ragged, gather, offsets_of, ranges
from streamtok.rows.recipe import IGNORED, Recipe

BATCH_BYTES = 1 << 20
NOT_CONTEXT = -1  # both ends of the span of a special token, of padding and of a pair's first text
_ROW_BYTES = 48  # of bookkeeping


class Notes(NamedTuple):
    """What is known of the text that windows move over, besides its ids."""

    spans: Array | None = None  # for each token, its characters
    trained: Array | None = None  # for each token
    answers: Array | None = None  # for each sample, its answer's first and last token; -1 for none


def crowded_pairs(recipe: Recipe, first: Ragged, second: Ragged) -> dict[int, str]:
    """Pairs whose first text leaves its windows no room to move on, with the reason."""
    if not recipe.has_windows:
        return {}
    assert recipe.max_length
    room = recipe.max_length - recipe.special_count - first.lengths
    needed = lengths_with_eos(second, recipe)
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
        notes: Notes = Notes(),  # noqa: B008
    ) -> None:
        """`text` is what windows move over; `first` is a pair's first text, which each of them repeats."""
        self._recipe, self._numbers, self._kept, self._first_window = recipe, numbers, kept, first_window
        self._text, self._first, self._notes = text, first, notes
        self._text_lengths = _without_eos(text, recipe)
        self._first_lengths = first.lengths if first is not None else np.zeros(len(text), np.int64)
        self._ends_itself = self._text_lengths < text.lengths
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
        if notes.answers is not None:
            self._count_answers(notes.answers, counts)
        token_bytes = text.values.itemsize + 4 * recipe.content.chat + 8 * recipe.content.offsets
        token_bytes += recipe.content.pad + (first is not None)
        self._first_rows = offsets_of(counts)
        self._costs = offsets_of(tokens * token_bytes + counts * _ROW_BYTES)
        if kept is not None:
            self._costs += offsets_of(counts * row_bytes(kept))

    @property
    def size(self) -> int:
        """Roughly the bytes that building all the rows takes."""
        return int(self._costs[-1])

    def trained_counts(self) -> Array:
        """For each sample, how many of the tokens that it keeps are trained on."""
        assert self._notes.trained is not None
        starts = self._text.offsets[:-1]
        bounds = np.stack([starts, starts + self._text_lengths + self._ends_itself], 1).ravel()
        edges = np.append(0, np.flatnonzero(np.diff(self._notes.trained, prepend=False, append=False)))
        totals = offsets_of(np.diff(edges) * (np.arange(len(edges) - 1) % 2))  # every other run is trained on
        run = edges.searchsorted(bounds, "right") - 1
        before: Array = totals[run] + (bounds - edges[run]) * (run % 2)
        return np.diff(before)[::2]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        # Each batch costs the parent time, and one about as large as the tokens at hand adds little memory.
        step = max(BATCH_BYTES, 3 * self._text.values.nbytes // 2)
        marks = np.interp(np.arange(0, self._costs[-1], step), self._costs, self._first_rows)
        bounds = dict.fromkeys([*marks.astype(np.int64).tolist(), int(self._first_rows[-1])])
        pools = self._pools()
        for start, end in pairwise(bounds):
            yield self._batch(pools, np.arange(start, end))

    def _truncate(self) -> None:
        """As `tokenizers` does it: the longer text loses first, and the second keeps the odd token of a tie."""
        recipe, first, text = self._recipe, self._first_lengths, self._text_lengths
        assert recipe.max_length
        room = recipe.max_length - recipe.special_count - (recipe.text_eos is not None)
        shorter = np.minimum(np.minimum(first, text), room // 2)
        longer = np.minimum(np.maximum(first, text), room - shorter)
        self._first_lengths = np.where(first > text, longer, shorter)
        self._text_lengths = np.where(first > text, shorter, longer)
        self._ends_itself &= self._text_lengths == text
        self.tally["truncated_tokens"] = int((first + text - shorter - longer).sum())

    def _count_answers(self, answers: Array, counts: Array) -> None:
        first, last = answers.T
        step = np.maximum(self._room - self._recipe.content.stride, 1)
        earliest = np.maximum(-((self._room - 1 - last) // step), 0)
        holders = np.maximum(np.minimum(first // step, counts - 1) - earliest + 1, 0)
        holders *= last < self._text_lengths + self._ends_itself
        self.tally["answers_in_no_window"] = int(((first >= 0) & (holders == 0)).sum())
        self.tally["windows_without_answer"] = int((counts - holders).sum())

    def _pools(self) -> dict[str, Array]:
        """The ids, and beside them the other columns that have a value for each token."""
        ids, (spans, trained, _) = self._pool(), self._notes
        pools = {"input_ids": ids}
        if trained is not None:
            pools["labels"] = np.full(len(ids), IGNORED, np.int32)
            np.copyto(pools["labels"][: len(trained)], self._text.values, where=trained)
        if spans is not None:
            pools["offset_mapping"] = np.full((len(ids), 2), NOT_CONTEXT, np.int32)
            pools["offset_mapping"][: len(spans)] = spans
        return pools

    def _pool(self) -> Array:
        """The text, a pair's first text, one id for each item of the template, the end token, and padding."""
        recipe = self._recipe
        if len(recipe.template) == 1 and recipe.text_eos is None and not recipe.content.pad:
            return self._text.values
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
            eos = np.where(self._ends_itself[samples], self._text.offsets[samples + 1] - 1, constants)
            segments.append((eos, end - text_end, recipe.template[-1][1]))
        if recipe.content.pad:
            segments.append((constants + 1, (recipe.max_length or 0) - sum(length for _, length, _ in segments), 0))
        return segments

    def _batch(self, pools: dict[str, Array], rows: Array) -> pa.RecordBatch:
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
        if untouched:
            gathered = {name: pool[starts[0] : starts[0] + offsets[-1]] for name, pool in pools.items()}
        elif len(pools) == 1:
            gathered = {name: gather(pool, starts, lengths) for name, pool in pools.items()}
        else:
            places = ranges(starts, lengths)
            gathered = {name: pool.take(places, axis=0) for name, pool in pools.items()}
        ids = list_column(Ragged(gathered.pop("input_ids"), offsets))
        columns = {"input_ids": ids, "sample_id": flat_column(self._numbers[samples])}
        if recipe.has_windows:
            columns["window"] = flat_column((windows + self._first_window).astype(np.int32))
        if self._first is not None:
            columns["token_type_ids"] = for_each_token([type_id for _, _, type_id in segments])
        if recipe.content.pad:
            columns["attention_mask"] = for_each_token([1] * (len(segments) - 1) + [0])
        columns |= {name: list_column(Ragged(values, offsets)) for name, values in gathered.items()}
        if self._notes.answers is not None:
            positions = self._positions(self._notes.answers[samples], samples, windows, lengths.reshape(len(rows), -1))
            columns |= {"start_positions": flat_column(positions[:, 0]), "end_positions": flat_column(positions[:, 1])}
        if self._kept is not None:
            import pyarrow.compute as pc

            kept = pc.take(self._kept, flat_column(samples), memory_pool=POOL)
            columns |= dict(zip(kept.schema.names, kept.columns, strict=True))
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def _positions(self, answers: Array, samples: Array, windows: Array, lengths: Array) -> Array:
        """Where each row has its answer, or else its CLS token. `lengths` are those of its segments."""
        recipe = self._recipe
        context = [item for item, _ in recipe.template].index("B")
        start = windows * (self._room[samples] - recipe.content.stride)
        end = np.minimum(start + self._room[samples], self._text_lengths[samples] + self._ends_itself[samples])
        inside = (answers[:, 0] >= start) & (answers[:, 1] < end)
        found = answers + (lengths[:, :context].sum(1) - start)[:, None]
        cls = lengths[:, : recipe.cls_place or 0].sum(1)
        positions: Array = np.where(inside[:, None], found, cls[:, None])
        return positions.astype(np.int32)


def lengths_with_eos(text: Ragged, recipe: Recipe) -> Array:
    lengths: Array = _without_eos(text, recipe) + (recipe.text_eos is not None)
    return lengths


def _without_eos(text: Ragged, recipe: Recipe) -> Array:
    """Lengths, less an end token that a text already ends with: it is about to get one."""
    lengths = text.lengths
    if recipe.text_eos is not None and len(text.values):
        lengths -= (lengths > 0) & (text.values[text.offsets[1:] - 1] == recipe.text_eos)
    return lengths
