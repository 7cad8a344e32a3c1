"""Pick rows from a record batch at the speed of copying them."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from streamtok.columns import POOL, flat_column, value_offsets
from streamtok.ragged import Array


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
    of_ids = pa.types.is_list(kind) and pa.types.is_integer(kind.value_type)
    if not of_ids or column.null_count or column.values.null_count or not len(column.values):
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
