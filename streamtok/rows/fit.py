"""Pack whole samples into rows: best fit, longest first, within a look-ahead.

Samples wait until they fill the look-ahead, and are then packed together. The emptiest rows are taken apart again,
and their samples wait for the next round. So the only state is the waiting samples, and a round depends on nothing
but the order of the samples.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamtok.columns import flat_column, flat_values, list_column, ragged_values
from streamtok.ragged import Array, Ragged, gather, offsets_of
from streamtok.rows.pack import packed_batch
from streamtok.rows.recipe import IGNORED, Recipe
from streamtok.samples import count_into

_LEAST_COST = 4  # a sample takes at least this much of the look-ahead, which bounds their number


def look_ahead(length: int) -> int:
    """In tokens. Rows depend on it, so it depends on nothing else."""
    return max(min(128 * length, 1 << 19), _LEAST_COST * length, 1 << 14)


def best_fit(lengths: Array, capacity: int) -> Array:
    """The row of each item: from the longest down, it goes where it leaves the least room."""
    order = np.argsort(-lengths, kind="stable")
    scale = len(lengths)
    open_rows: list[int] = []  # room * scale + row, sorted
    chosen, count = [], 0
    for needed in (lengths[order] * scale).tolist():
        place = bisect_left(open_rows, needed)
        if place < len(open_rows):
            row = open_rows.pop(place) - needed
        else:
            row = capacity * scale + count - needed
            count += 1
        chosen.append(row)
        if row >= scale:
            insort(open_rows, row)
    rows = np.empty(scale, np.int64)
    rows[order] = np.array(chosen) % scale
    return rows


class FitPacker:
    """Takes rows of one sample each. A longer one than fits is cut into full rows and a rest."""

    def __init__(self, recipe: Recipe, tally: dict[str, int]) -> None:
        assert recipe.content.pack
        self._recipe, self._length, self._tally = recipe, recipe.content.pack, tally
        self._look_ahead = look_ahead(self._length)
        # What waits: stretches of each column's values, and each item's length and sample.
        self._columns: dict[str, list[Array]] = {"input_ids": [np.empty(0, recipe.dtype)]}
        if recipe.content.chat:
            self._columns["labels"] = [np.empty(0, np.int32)]
        self._lengths: Array = np.empty(0, np.int64)
        self._samples: Array = np.empty(0, np.int64)

    def add(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        columns = {name: ragged_values(rows.column(name)) for name in self._columns}
        whole = columns["input_ids"].lengths
        count_into(self._tally, {"empty_samples": int((whole == 0).sum())})
        counts = -(-whole // self._length)
        samples = np.repeat(flat_values(rows.column("sample_id")), counts)
        lengths = np.full(len(samples), self._length)
        lengths[np.cumsum(counts)[counts > 0] - 1] = (whole[counts > 0] - 1) % self._length + 1
        offsets, costs = offsets_of(lengths), offsets_of(np.maximum(lengths, _LEAST_COST))
        start = 0
        while start < len(lengths):
            room = self._look_ahead - np.maximum(self._lengths, _LEAST_COST).sum()
            end = min(int(costs.searchsorted(costs[start] + room)), len(lengths))
            for name, column in columns.items():
                self._columns[name].append(column.values[offsets[start] : offsets[end]].copy())
            self._lengths = np.append(self._lengths, lengths[start:end])
            self._samples = np.append(self._samples, samples[start:end])
            if costs[end] - costs[start] >= room:
                yield self._round(self._look_ahead // 4)
            start = end

    def finish(self) -> Iterator[pa.RecordBatch]:
        """All that waits. The emptiest row comes last, and is the tail."""
        if len(self._lengths) == 0:
            return
        rows = best_fit(self._lengths, self._length)
        fills = np.bincount(rows, self._lengths)
        tail = rows == (fills.argmin() if fills.min() < self._length else -1)
        if not tail.all():
            yield self._take(rows, ~tail)
        if tail.any() and self._recipe.content.tail != "drop":
            yield self._take(rows[tail], tail[tail])
        elif tail.any():
            trained = sum(int((labels != IGNORED).sum()) for labels in self._columns.get("labels", ()))
            count_into(self._tally, {"dropped_tail_tokens": int(self._lengths.sum()), "trained_tokens": -trained})
            self._keep(np.empty(0, np.int64))

    def held(self) -> pa.RecordBatch:
        """What is in no row yet. Adding it to a new packer restores this one."""
        columns = [list_column(Ragged.from_lengths(self._values(name), self._lengths)) for name in self._columns]
        return pa.RecordBatch.from_arrays([*columns, flat_column(self._samples)], [*self._columns, "sample_id"])

    def _round(self, may_wait: int) -> pa.RecordBatch:
        rows = best_fit(self._lengths, self._length)
        fills = np.bincount(rows, self._lengths)
        emptiest = np.argsort(fills, kind="stable")
        costs = np.bincount(rows, np.maximum(self._lengths, _LEAST_COST))[emptiest].cumsum()
        waits = np.zeros(len(fills), bool)
        waits[emptiest] = (costs <= may_wait) & (fills[emptiest] < self._length)
        return self._take(rows, ~waits[rows])

    def _take(self, rows: Array, leaves: Array) -> pa.RecordBatch:
        """Rows go in the order of their last items, so that the rest of a cut sample follows its full rows."""
        items = np.flatnonzero(leaves)
        last_items = np.zeros(rows.max() + 1, np.int64)
        np.maximum.at(last_items, rows[items], items)
        items = items[np.argsort(last_items[rows[items]], kind="stable")]
        firsts = np.flatnonzero(np.diff(rows[items], prepend=-1, append=-1))
        lengths, columns = self._lengths[items], self._gather(items)
        ids = Ragged(columns["input_ids"], offsets_of(lengths)[firsts])
        samples = Ragged(self._samples[items], firsts)
        self._keep(np.flatnonzero(~leaves))
        return packed_batch(self._recipe, ids, samples, lengths, self._tally, columns.get("labels"))

    def _keep(self, items: Array) -> None:
        self._columns = {name: [values] for name, values in self._gather(items).items()}
        self._lengths, self._samples = self._lengths[items], self._samples[items]

    def _gather(self, items: Array) -> dict[str, Array]:
        starts = offsets_of(self._lengths)[items]
        return {name: gather(self._values(name), starts, self._lengths[items]) for name in self._columns}

    def _values(self, name: str) -> Array:
        parts = self._columns[name]
        if len(parts) > 1:
            parts[:] = [np.concatenate(parts)]
        return parts[0]
