"""Random access to the record batches of many shards. Every cache is bounded, and no file stays open."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from streamtok.columns import flat_values, value_offsets
from streamtok.dataset.shardfile import BatchIndex, open_shard, read_index
from streamtok.ragged import Array
from streamtok.store.manifest import Manifest, Shard

_MAPS = 1024
_INDEXES = 1 << 14  # each has 24 bytes for a megabyte of its shard
_BATCHES = 4096  # views of the maps
_DECOMPRESSED_BATCHES = 32


def token_values(column: pa.Array) -> Array:
    """The values under a list column, which `value_offsets` indexes. Pairs have a second dimension."""
    values = column.values
    if pa.types.is_integer(values.type):
        return flat_values(values)
    return flat_values(values.flatten()).reshape(-1, 2)


class Batch:
    def __init__(self, rows: pa.RecordBatch, names: list[str], kept: tuple[str, ...]) -> None:
        self.rows = rows
        self.cells = [(name, _cell_reader(rows.column(name), name in kept)) for name in names]


def _cell_reader(column: pa.Array, kept: bool) -> Callable[[int], Any]:
    if kept:
        return lambda row: column[row].as_py()
    if not isinstance(column, pa.ListArray):
        return flat_values(column).item
    values, offsets = token_values(column), value_offsets(column)
    return lambda row: values[offsets[row] : offsets[row + 1]].astype(np.int64)


class MappedShards:
    def __init__(self, folder: Path, manifest: Manifest, shards: list[Shard], names: list[str]) -> None:
        self._firsts = {"rows": [s.first_row for s in shards], "tokens": [s.first_token for s in shards]}
        schema, content = manifest.arrow_schema, manifest.content

        @lru_cache(_INDEXES)
        def index(shard: int) -> BatchIndex:
            with open_shard(folder, shards[shard]) as file:
                return read_index(file, shards[shard])

        @lru_cache(_MAPS)
        def data(shard: int) -> pa.Buffer:
            with open_shard(folder, shards[shard]) as file, pa.memory_map(f"/dev/fd/{file.fileno()}") as mapped:
                return mapped.read_buffer()  # the buffer keeps the map, but not the file

        @lru_cache(_DECOMPRESSED_BATCHES if content.compress else _BATCHES)
        def batch(shard: int, number: int) -> Batch:
            start, end = index(shard).offsets[number : number + 2].tolist()
            return Batch(pa.ipc.read_record_batch(data(shard)[start:end], schema), names, content.keep)

        self._index, self._batch = index, batch

    def find(self, unit: Literal["rows", "tokens"], place: int) -> tuple[Batch, int]:
        """The batch that holds this row or token of the dataset, and its place there."""
        shard = bisect_right(self._firsts[unit], place) - 1
        firsts = getattr(self._index(shard), unit)
        number = int(firsts.searchsorted(place, "right")) - 1
        return self._batch(shard, number), place - firsts.item(number)
