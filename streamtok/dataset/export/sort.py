"""A stable sort of more rows than memory holds, by a 64-bit key.

Rows are dealt into buckets of key ranges on disk, and each bucket is sorted in memory; one that is still too large
is dealt again. The result is the one sorted order, so the budget changes only the time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, count, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamtok.columns import flat_column, flat_values
from streamtok.dataset.export.spill import Spill
from streamtok.dataset.export.take import Joiner, Taker
from streamtok.ragged import Array
from streamtok.units import KIB, MIB

Keyed = tuple[pa.RecordBatch, Array]

_MOST_BUCKETS = 1024
_LEAST_PIECE_BYTES = 64 * KIB  # of a bucket in one run
_BUCKET_FILL = 0.7  # leaves room for chance


class Sorter:
    """Holds `run_bytes` of rows at once, and up to two copies of them."""

    ROW_BYTES = 24  # a key, a place in the order, and what sorting takes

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
            order = _keys(run).argsort(kind="stable")
            step = max(1, MIB * len(order) // self._size(run))
            take = Taker(run)
            yield from (take(order[start : start + step]) for start in range(0, len(order), step))
            return
        batches = chain([following], batches)
        most = min(_MOST_BUCKETS, self._run_bytes // _LEAST_PIECE_BYTES)
        buckets = max(4, min(most, int(size / _BUCKET_FILL / self._run_bytes) + 1))
        width = np.uint64((high - low) // buckets + 1)
        sizes, ranges = [0] * buckets, [(high, low)] * buckets
        with closing(Spill(next(self._paths), run.schema, buckets)) as spill:
            while run is not None:
                take = Taker(run)
                homes = ((_keys(run) - np.uint64(low)) // width).astype(np.uint16)
                order = homes.argsort(kind="stable")
                for bucket, (start, end) in enumerate(pairwise([0, *np.bincount(homes, minlength=buckets).cumsum()])):
                    piece = take(order[start:end]) if end > start else None
                    spill.add(piece)
                    if piece is not None:
                        least, greatest = ranges[bucket]
                        ranges[bucket] = min(least, int(_keys(piece).min())), max(greatest, int(_keys(piece).max()))
                        sizes[bucket] += self._size(piece)
                del run, take, homes, order, piece
                run = self._next_run(batches)
            spill.finish()
            for bucket in range(buckets):
                if sizes[bucket]:
                    yield from self._sorted(spill.read(bucket), *ranges[bucket], sizes[bucket])

    def _next_run(self, batches: Iterator[pa.RecordBatch]) -> pa.RecordBatch | None:
        def run() -> Iterator[pa.RecordBatch]:
            size = 0
            while size < self._run_bytes and (batch := next(batches, None)) is not None:
                size += self._size(batch)
                yield batch

        return self._join(run())

    def _size(self, batch: pa.RecordBatch) -> int:
        return int(batch.nbytes + self.ROW_BYTES * batch.num_rows)


def _keys(batch: pa.RecordBatch) -> Array:
    return flat_values(batch.column(batch.num_columns - 1))
