"""Join record batches, and pick rows from them, at the speed of copying."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from streamtok.columns import POOL, flat_column, list_column, ragged_values, value_offsets
from streamtok.ragged import Array, Ragged


class Joiner:
    """Like `concat_batches`, but the ids go into one buffer that every call uses again, so each result spoils the last.

    Fresh memory for each run of a sort, and for the batches that wait for it, would double the time of a shuffle.
    """

    def __init__(self, capacity: int) -> None:
        self._space: Array = np.empty(capacity, np.uint8)  # takes no memory until it is written

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch | None:
        lengths, others, filled = [], [], 0
        for batch in batches:
            ids = ragged_values(batch.column(0))
            if (end := filled + ids.values.nbytes) > len(self._space):
                self._space = np.concatenate([self._space[:filled], np.empty(end - filled, np.uint8)])
            self._space[filled:end] = ids.values.view(np.uint8)
            filled = end
            lengths.append(ids.lengths)
            others.append(pa.concat_batches([batch.remove_column(0)], memory_pool=POOL))  # lets go of the ids
        if not others:
            return None
        joined = Ragged.from_lengths(self._space[:filled].view(ids.values.dtype), np.concatenate(lengths))
        return pa.concat_batches(others, memory_pool=POOL).add_column(0, batch.schema.field(0), list_column(joined))


class Taker:
    def __init__(self, batch: pa.RecordBatch) -> None:
        self._schema = batch.schema
        self._columns = [_column_taker(column) for column in batch.columns]

    def __call__(self, rows: Array) -> pa.RecordBatch:
        indices = flat_column(rows)
        return pa.RecordBatch.from_arrays([take(indices) for take in self._columns], schema=self._schema)


def _column_taker(column: pa.Array) -> Callable[[pa.Array], pa.Array]:
    """Arrow takes from a list a value at a time, but from binary a row at a time. So lists of ids pose as binary."""
    import pyarrow.compute as pc

    kind = column.type
    of_integers = pa.types.is_list(kind) and pa.types.is_integer(kind.value_type)
    if not of_integers or column.null_count or column.values.null_count or not len(column.values):
        return lambda indices: pc.take(column, indices, memory_pool=POOL)
    width = kind.value_type.byte_width
    offsets = pa.py_buffer((value_offsets(column) + column.values.offset) * width)
    as_bytes = pa.Array.from_buffers(pa.binary(), len(column), [None, offsets, column.values.buffers()[1]])

    def take(indices: pa.Array) -> pa.Array:
        taken = pc.take(as_bytes, indices, memory_pool=POOL)
        ends = value_offsets(taken) // width
        values = pa.Array.from_buffers(kind.value_type, int(ends[-1]), [None, taken.buffers()[2]])
        return pa.Array.from_buffers(kind, len(indices), [None, pa.py_buffer(ends)], children=[values])

    return take
