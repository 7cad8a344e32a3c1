"""Pack samples into rows of one length by cutting a single stream of tokens."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamtok.columns import flat_column, flat_values, list_column, ragged_values
from streamtok.ragged import Array, Ragged
from streamtok.rows.recipe import IGNORED, Recipe
from streamtok.samples import count_into

_BATCH_ROWS = 1 << 14


class ConcatPacker:
    """Takes rows of one sample each. Consecutive rows with one `sample_id` are parts of one sample."""

    def __init__(self, recipe: Recipe, tally: dict[str, int]) -> None:
        assert recipe.content.pack
        self._recipe = recipe
        self._length = recipe.content.pack
        self._tally = tally
        # Less than a row of tokens, with the end and the id of each sample in them.
        self._ids: Array = np.empty(0, recipe.dtype)
        self._ends: Array = np.empty(0, np.int64)
        self._samples: Array = np.empty(0, np.int64)

    def add(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        tokens = ragged_values(rows.column("input_ids"))
        filled = tokens.lengths > 0
        count_into(self._tally, {"empty_samples": len(filled) - int(filled.sum())})
        ends = np.append(self._ends, tokens.offsets[1:][filled] + len(self._ids))
        samples = np.append(self._samples, flat_values(rows.column("sample_id"))[filled])
        last_parts = samples != np.append(samples[1:], -1)
        self._ends, self._samples = ends[last_parts], samples[last_parts]
        # Only the row that was begun is copied; the others are views of what came.
        lacking = self._length - len(self._ids)
        self._ids = np.append(self._ids, tokens.values[:lacking])
        if len(self._ids) == self._length:
            yield self._take(np.array([0, self._length]))
            self._ids = tokens.values[lacking:]
        while count := min(len(self._ids) // self._length, _BATCH_ROWS):
            yield self._take(np.arange(count + 1) * self._length)
        self._ids = self._ids.copy()  # lets go of the rest

    def finish(self) -> Iterator[pa.RecordBatch]:
        """The short last row, as `--tail` wants it."""
        if len(self._ids):
            tail = self._take(np.array([0, len(self._ids)]))
            if self._recipe.content.tail == "drop":
                count_into(self._tally, {"dropped_tail_tokens": len(tail.column("input_ids").values)})
            else:
                yield tail

    def held(self) -> pa.RecordBatch:
        """What is in no row yet. Adding it to a new packer restores this one."""
        ids = list_column(Ragged(self._ids, np.append(0, self._ends)))
        return pa.RecordBatch.from_arrays([ids, flat_column(self._samples)], ["input_ids", "sample_id"])

    def _take(self, offsets: Array) -> pa.RecordBatch:
        """Rows from the front of the stream."""
        size = offsets[-1]
        done = np.searchsorted(self._ends, size, "right")
        ends = np.sort(np.append(self._ends[:done], offsets), kind="stable")
        lengths = ends[1:] - ends[:-1]
        ends, lengths = ends[1:][lengths > 0], lengths[lengths > 0]
        samples = Ragged(self._samples[np.searchsorted(self._ends, ends)], np.searchsorted(ends, offsets, "right"))
        batch = packed_batch(self._recipe, Ragged(self._ids[:size], offsets), samples, lengths, self._tally)
        self._ids, self._ends, self._samples = self._ids[size:], self._ends[done:] - size, self._samples[done:]
        return batch


def packed_batch(
    recipe: Recipe, ids: Ragged, samples: Ragged, lengths: Array, tally: dict[str, int], labels: Array | None = None
) -> pa.RecordBatch:
    """`samples` and `lengths` have an entry for each stretch of a sample. With `--tail pad`, short rows are padded."""
    columns = {
        "input_ids": ids,
        "sample_ids": samples,
        "seq_lengths": Ragged(lengths.astype(np.int32), samples.offsets),
    }
    if recipe.pad_id is not None:
        assert recipe.content.pack
        real = np.arange(recipe.content.pack) < ids.lengths[:, None]
        offsets = np.arange(len(ids) + 1) * recipe.content.pack
        columns["input_ids"] = Ragged(_padded(ids.values, real, recipe.pad_id), offsets)
        columns["attention_mask"] = Ragged(real.ravel().view(np.int8), offsets)
        labels = None if labels is None else _padded(labels, real, IGNORED)
        count_into(tally, {"pad_tokens": real.size - len(ids.values)})
    if labels is not None:
        columns["labels"] = Ragged(labels, columns["input_ids"].offsets)
    return pa.RecordBatch.from_arrays([list_column(column) for column in columns.values()], list(columns))


def _padded(values: Array, real: Array, filler: int) -> Array:
    padded = np.full(real.shape, filler, values.dtype)
    padded[real] = values
    return padded.ravel()
