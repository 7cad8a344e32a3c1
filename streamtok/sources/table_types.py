"""Arrow columns of any type: found by path, measured, and brought to the plain types that shards hold."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamtok.columns import POOL, flat_values, value_offsets
from streamtok.ragged import Array, offsets_of

TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


class Table(Protocol):
    """What a table format's `open_table(file, found, head, memory)` gives."""

    schema: pa.Schema

    def measure(self, paths: list[str]) -> tuple[int, int]:
        """Roughly the bytes in these columns, and the memory that reading them takes."""

    def batches(self, paths: list[str], skip: int, task_bytes: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Rows from `skip` on, with at least these columns, each with the share of the file that is then read."""

    def release(self) -> None:
        """Give back what reading the last rows has paged in."""


def type_at(schema: pa.Schema, path: str) -> pa.DataType | None:
    """The type at a dotted path, or else under the path as a plain name."""
    return _nested_type(schema, path.split(".")) or _nested_type(schema, [path])


def _nested_type(schema: pa.Schema, names: list[str]) -> pa.DataType | None:
    kind = pa.struct(schema)
    for name in names:
        if not types.is_struct(kind) or kind.get_field_index(name) < 0:
            return None
        kind = kind.field(name).type
    return kind


def column_at(batch: pa.RecordBatch, path: str) -> pa.Array:
    first, *others = path.split(".") if _nested_type(batch.schema, path.split(".")) else [path]
    column = batch.column(first)
    for name in others:
        column = column.flatten(POOL)[column.type.get_field_index(name)]  # null wherever its struct is
    return column


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Without dictionaries, views or extensions, at any depth."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type)) for field in kind])
    if types.is_list(kind) or types.is_large_list(kind):
        return (pa.list_ if types.is_list(kind) else pa.large_list)(plain_type(kind.value_type))
    return _VIEWS.get(kind, kind)


def made_plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = []
    for column in batch.columns:
        if types.is_dictionary(column.type) and column.type.value_type in TEXT_TYPES:
            column = column.dictionary.take(column.indices)
        elif column.type != plain_type(column.type):
            if column.type in _VIEWS:  # a cast would follow a damaged view anywhere
                column.validate(full=True)
            column = column.cast(plain_type(column.type))
        columns.append(column)
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)


def row_sizes(batch: pa.RecordBatch) -> Array:
    """Roughly what each row takes once it is plain. Offsets that run backwards are found here, before any is used."""
    batch.validate()
    return sum((_sizes(column) for column in batch.columns), np.ones(batch.num_rows, np.int64))


def _sizes(column: pa.Array) -> Array:
    kind = column.type
    if len(column) == 0:
        return np.zeros(0, np.int64)
    if isinstance(kind, pa.BaseExtensionType):
        return _sizes(column.storage)
    if types.is_struct(kind):
        return sum((_sizes(column.field(index)) for index in range(kind.num_fields)), np.zeros(len(column), np.int64))
    if types.is_dictionary(kind):
        entries = np.append(_sizes(column.dictionary), 0)
        return np.asarray(entries.take(flat_values(column.indices).astype(np.int64), mode="clip"))
    if kind in _VIEWS:
        views = np.frombuffer(column.buffers()[1], np.uint32, 4 * len(column), 16 * column.offset)
        return np.asarray(views[::4], np.int64) + 4
    if kind in TEXT_TYPES or types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        offsets = value_offsets(column).astype(np.int64)
        if (np.diff(offsets) < 0).any():
            raise pa.ArrowInvalid("a column's offsets run backwards")
        if kind not in TEXT_TYPES:
            offsets = offsets_of(_sizes(column.values.slice(offsets[0], offsets[-1] - offsets[0])))[
                offsets - offsets[0]
            ]
        return 4 + np.diff(offsets)
    if types.is_fixed_size_list(kind):
        values = column.values.slice(column.offset * kind.list_size, len(column) * kind.list_size)
        sizes: Array = _sizes(values).reshape(len(column), -1).sum(axis=1)
        return sizes
    return np.full(len(column), kind.byte_width if types.is_fixed_size_binary(kind) else 8, np.int64)
