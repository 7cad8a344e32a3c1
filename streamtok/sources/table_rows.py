"""From rows of a table to samples."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamtok.columns import POOL, flat_column, ragged_values
from streamtok.ragged import Ragged
from streamtok.samples import Samples
from streamtok.sources import kept
from streamtok.sources.chunks import Parsing
from streamtok.sources.fields import kind_of, text_fields
from streamtok.sources.table_types import TEXT_TYPES
from streamtok.sources.utf8 import is_utf8


def parse(payload: Any, parsing: Parsing) -> Samples:
    content = parsing.content
    batch = pa.ipc.open_stream(payload, memory_pool=POOL).read_next_batch()
    count = batch.num_rows
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    bad: dict[int, str] = {}
    paths = [path for _, path in text_fields(content)]
    for path, column in columns.items():
        bad = (_text_problems(path, column) if path in paths else _invalid(path, column)) | bad
    fields = list(parsing.kept or ())
    converted = {}
    for field in fields:
        if field.name in columns and columns[field.name].type != field.type:  # another file gave the type
            converted[field.name], misfits = _converted(columns[field.name], field, bad)
            bad = misfits | bad

    good = np.delete(np.arange(count), list(bad))

    def sound(column: pa.Array, *, clean: bool = False) -> pa.Array:
        return column.take(flat_column(good)) if bad or clean else column

    texts = [ragged_values(sound(columns[path])) if len(good) else Ragged.from_bytes([]) for path in paths]
    values = None
    if content.chat:
        names = [name for name, column in columns.items() if not types.is_temporal(column.type)]
        values = pa.RecordBatch.from_arrays([sound(columns[name]) for name in names], names).to_pylist()
    elif content.answers_field:
        values = sound(columns[content.answers_field]).to_pylist()
    arrays = []
    for field in fields:
        column = converted.get(field.name, columns.get(field.name, pa.nulls(count, field.type)))
        # Readers leave whatever they like in null slots; `take` writes zeros.
        arrays.append(sound(column, clean=column.null_count > 0 or types.is_nested(column.type)))
    return Samples(
        np.arange(count),
        count,
        text=texts[0] if texts else None,
        pair=texts[1] if len(texts) > 1 else None,
        values=values,
        kept=pa.RecordBatch.from_arrays(arrays, schema=parsing.kept) if fields else None,
        bad=bad,
    )


def _text_problems(path: str, column: pa.Array) -> dict[int, str]:
    if column.type not in TEXT_TYPES:
        kind = "null" if column.type == pa.null() else f"of type {column.type}"
        return dict.fromkeys(range(len(column)), f'field "{path}" is {kind}, not text. Pass --field with a text column')
    large = column.type in (pa.large_string(), pa.large_binary())
    bad = _invalid(path, column.view(pa.large_string() if large else pa.string()))
    if column.null_count:
        bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
        nulls = np.flatnonzero(bits[column.offset : column.offset + len(column)] == 0)
        bad |= dict.fromkeys(nulls.tolist(), f'field "{path}" is null, not text. Mend the record')
    return bad


def _invalid(path: str, column: pa.Array) -> dict[int, str]:
    """The rows that are not what their type says, which mostly means text that is not UTF-8."""
    if _is_valid(column):
        return {}
    reason = f'field "{path}" holds text that is not UTF-8. Mend the record'
    if column.type in TEXT_TYPES:
        texts = ragged_values(column)
        return {row: reason for row in range(len(column)) if not is_utf8(texts[row].tobytes())}
    # Validating a slice of a list would look at the values of every row.
    return {row: reason for row in range(len(column)) if not _is_valid(pa.concat_arrays([column.slice(row, 1)]))}


def _is_valid(column: pa.Array) -> bool:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _converted(column: pa.Array, field: pa.Field, bad: dict[int, str]) -> tuple[pa.Array, dict[int, str]]:
    """The column in the dataset's type, with null for each value that does not fit, and the reasons for those."""
    if column.type in TEXT_TYPES[:2] and field.type in TEXT_TYPES[:2]:
        return column.cast(field.type), {}
    if types.is_temporal(column.type):
        cells = [_cast(column.slice(row, 1), field.type) for row in range(len(column))]
        reason = kept.misfit_reason(field, f"a {column.type}")
        misfits = {row: reason for row, cell in enumerate(cells) if cell is None}
        return pa.concat_arrays([pa.nulls(1, field.type) if cell is None else cell for cell in cells]), misfits
    values = [None if row in bad else column[row].as_py() for row in range(len(column))]
    misfits = {row: kept.misfit_reason(field, kind_of(values[row])) for row in kept.misfits(values, field.type)}
    return kept.array_from([None if row in misfits else value for row, value in enumerate(values)], field.type), misfits


def _cast(cell: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Times fit a column of the same sort in another unit, if nothing is rounded off."""
    if cell.null_count:
        return pa.nulls(1, kind)
    try:
        return cell.cast(kind) if cell.type.id == kind.id else None
    except pa.ArrowInvalid:
        return None
