"""Between NumPy and Arrow without a copy. `pyarrow.array` is avoided: it imports pandas wherever that is installed."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from streamtok.ragged import Array, Ragged

# Arrow's default allocator keeps what is freed; this one gives it back, as the budget requires.
POOL = pa.system_memory_pool()


def flat_column(values: Array) -> pa.Array:
    """Integers as an Arrow array; a two-dimensional array becomes fixed-size lists."""
    values = np.ascontiguousarray(values)
    flat = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(values)])
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def list_column(ragged: Ragged) -> pa.Array:
    values = flat_column(ragged.values)
    offsets = pa.py_buffer(ragged.offsets.astype(np.int32))
    return pa.Array.from_buffers(pa.list_(values.type), len(ragged), [None, offsets], children=[values])


def flat_values(column: pa.Array) -> Array:
    """The integers of an array with no nulls."""
    dtype = np.dtype(str(column.type))
    if len(column) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def value_offsets(column: pa.Array) -> Array:
    """The offsets of a list, string or binary array, as they are stored."""
    if len(column) == 0:
        return np.zeros(1, np.int32)
    dtype = np.dtype(np.int64 if str(column.type).startswith("large_") else np.int32)
    return np.frombuffer(column.buffers()[1], dtype, len(column) + 1, column.offset * dtype.itemsize)


def ragged_values(column: pa.Array) -> Ragged:
    """The contents of an array of integer lists, or of strings, with no nulls."""
    offsets = value_offsets(column).astype(np.int64)
    if pa.types.is_list(column.type):
        values = flat_values(column.values)
    else:
        values = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    return Ragged(values[offsets[0] : offsets[-1]], offsets - offsets[0])


def row_bytes(batch: pa.RecordBatch) -> Array:
    """What each row takes in a shard, from its values alone, so that it does not depend on how rows were batched."""
    return np.diff(sum(_running_bytes(column) for column in batch.columns))


def _running_bytes(column: pa.Array) -> Array:
    kind = column.type
    steps = np.arange(len(column) + 1)
    if pa.types.is_struct(kind):
        return sum((_running_bytes(column.field(index)) for index in range(kind.num_fields)), steps)
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return steps * 4 + value_offsets(column)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        offsets = value_offsets(column).astype(np.int64)
        if width := _width(kind.value_type):
            return steps * 4 + offsets * width
        values = column.values.slice(offsets[0], offsets[-1] - offsets[0])
        return np.asarray(steps * 4 + _running_bytes(values)[offsets - offsets[0]])
    return steps * (_width(kind) or 1)


def _width(kind: pa.DataType) -> int:
    """Bytes of a value, or 0 where that varies."""
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size) * _width(kind.value_type)
    try:
        return max(1, int(kind.bit_width) // 8)
    except ValueError:
        return 0
