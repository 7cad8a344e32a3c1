"""A stable sort of more rows than memory holds, by a 64-bit key.

Rows are dealt into buckets of key ranges on disk, and each bucket is sorted in memory; one that is still too large
is dealt again. The result is the one sorted order, so the budget changes only the time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamtok.columns import flat_column, flat_values, row_bytes
from streamtok.dataset.export.spill import Spill
from streamtok.dataset.export.take import Joiner, Taker
from streamtok.ragged import Array
from streamtok.units import KIB, MIB

Keyed = tuple[pa.RecordBatch, Array]

_MOST_BUCKETS = 1024
_LEAST_PIECE_BYTES = 64 * KIB  # of a bucket in one run
_BUCKET_FILL = 0.7  # leaves room for chance


@dataclass
class _Bucket:
    low: int  # the range of the keys in it
    high: int
    size: int = 0


class Sorter:
    """Holds `run_bytes` of rows at once, and up to two copies of them."""

    ROW_BYTES = 24  # a size, a place in the order, and what sorting takes

    def __init__(self, scratch: Path, run_bytes: int) -> None:
        self._paths = (scratch / f"spill-{number}" for number in count())
        self._run_bytes = run_bytes
        self._join = Joiner(run_bytes + 4 * MIB)

    def sorted(self, keyed: Iterable[Keyed], key_limit: int, size: int) -> Iterator[pa.RecordBatch]:
        """The first column is of ids, keys are uint64 below `key_limit`, and `size` guesses the bytes of all rows."""
        batches = (batch.append_column("key", flat_column(keys)) for batch, keys in keyed)
        for batch in self._sorted(batches, 0, key_limit - 1, size):
            yield batch.remove_column(batch.num_columns - 1)

    def _sorted(self, batches: Iterator[pa.RecordBatch], low: int, high: int, size: int) -> Iterator[pa.RecordBatch]:
        if low == high:  # the pieces of one long document
            yield from batches
            return
        run = self._next_run(batches)
        if run is None:
            return
        if (following := next(batches, None)) is None:
            yield from _portions(Taker(run), row_bytes(run), _keys(run).argsort(kind="stable"))
            return
        batches = chain([following], batches)
        most = min(_MOST_BUCKETS, self._run_bytes // _LEAST_PIECE_BYTES)
        wanted = max(4, min(most, int(size / _BUCKET_FILL / self._run_bytes) + 1))
        buckets = [_Bucket(high, low) for _ in range(wanted)]
        width = np.uint64((high - low) // wanted + 1)
        with closing(Spill(next(self._paths), run.schema, wanted)) as spill:
            while run is not None:
                self._deal(run, ((_keys(run) - np.uint64(low)) // width).astype(np.uint16), buckets, spill)
                del run
                run = self._next_run(batches)
            spill.finish()
            for number, bucket in enumerate(buckets):
                if bucket.size:
                    yield from self._sorted(spill.read(number), bucket.low, bucket.high, bucket.size)

    def _deal(self, run: pa.RecordBatch, homes: Array, buckets: list[_Bucket], spill: Spill) -> None:
        take, sizes, order = Taker(run), row_bytes(run), homes.argsort(kind="stable")
        ends = np.bincount(homes, minlength=len(buckets)).cumsum()
        for bucket, rows in zip(buckets, np.split(order, ends[:-1]), strict=True):
            spill.add(_portions(take, sizes, rows))
            if len(rows):
                keys = _keys(run)[rows]
                bucket.low, bucket.high = min(bucket.low, int(keys.min())), max(bucket.high, int(keys.max()))
                bucket.size += int(sizes[rows].sum()) + self.ROW_BYTES * len(rows)

    def _next_run(self, batches: Iterator[pa.RecordBatch]) -> pa.RecordBatch | None:
        def run() -> Iterator[pa.RecordBatch]:
            size = 0
            while size < self._run_bytes and (batch := next(batches, None)) is not None:
                size += self._size(batch)
                yield batch

        return self._join(run())

    def _size(self, batch: pa.RecordBatch) -> int:
        return int(batch.nbytes + self.ROW_BYTES * batch.num_rows)


def _portions(take: Taker, sizes: Array, rows: Array) -> Iterator[pa.RecordBatch]:
    """These rows, about a megabyte at a time."""
    running = sizes[rows].cumsum()
    cuts = running.searchsorted(np.arange(MIB, running.max(initial=0), MIB)) + 1
    return (take(portion) for portion in np.split(rows, cuts) if len(portion))


def _keys(batch: pa.RecordBatch) -> Array:
    return flat_values(batch.column(batch.num_columns - 1))
