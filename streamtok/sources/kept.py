"""Columns for `--keep` out of Python values: their types, which values fit, and arrays whose null slots hold zeros.

`pyarrow.array` would import pandas wherever that is installed, and lets more through than fits.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamtok.ragged import Ragged, offsets_of

_SCALARS = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_STRINGS = (pa.string(), pa.large_string())
_DEEPEST = 32  # Arrow's readers refuse types nested much deeper


def infer_type(values: Sequence[Any], depth: int = 0) -> pa.DataType:
    """The type of the first value that is not null, widened by those of its kind. With none, text."""
    kind = next((type(value) for value in values if value is not None), str) if depth < _DEEPEST else str
    alike: list[Any] = [value for value in values if type(value) is kind]
    if kind is list:
        return pa.list_(infer_type(list(chain.from_iterable(alike)), depth + 1))
    if kind is dict:
        names = dict.fromkeys(chain.from_iterable(alike))
        return pa.struct([(name, infer_type([value.get(name) for value in alike], depth + 1)) for name in names])
    if kind is int and float in map(type, values):
        return pa.float64()
    return pa.uint64() if kind is int and min(alike) >= 0 and max(alike) >> 63 == 1 else _SCALARS[kind]


def misfits(values: Sequence[Any], kind: pa.DataType) -> list[int]:
    """The places of the values that the type cannot hold exactly. Null fits any."""
    if _all_fit(values, kind):
        return []
    return [number for number, value in enumerate(values) if not _all_fit([value], kind)]


def misfit_reason(field: pa.Field, found: str) -> str:
    return f'field "{field.name}" is {found} that does not fit its --keep column, of {field.type}. Mend the record'


def _all_fit(values: Sequence[Any], kind: pa.DataType) -> bool:
    values = [value for value in values if value is not None]
    held = set(map(type, values))
    if not values:
        return True
    if kind in _STRINGS or types.is_boolean(kind):
        return held == {bool if types.is_boolean(kind) else str}
    if types.is_integer(kind):
        whole = held == {int} or (held <= {int, float} and all(value % 1 == 0 for value in values))
        limits = np.iinfo(_dtype(kind))
        return whole and limits.min <= min(values) and max(values) <= limits.max
    if types.is_floating(kind):
        if not held <= {int, float} or any(type(value) is int and abs(value) > sys.float_info.max for value in values):
            return False
        with np.errstate(over="ignore"):
            stored = np.array(values, np.float64).astype(_dtype(kind)).tolist()
        return all(new == old or new != new for new, old in zip(stored, values, strict=True))
    if types.is_list(kind) or types.is_large_list(kind):
        return held == {list} and _all_fit(list(chain.from_iterable(values)), kind.value_type)
    if types.is_struct(kind) and held == {dict} and set().union(*values) <= {field.name for field in kind}:
        return all(_all_fit([value.get(field.name) for value in values], field.type) for field in kind)
    return False


def batch_from(columns: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.RecordBatch:
    arrays = [array_from(values, field.type) for values, field in zip(columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def array_from(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """The values must fit."""
    valid = [value is not None for value in values]
    if not any(valid):
        return pa.nulls(len(values), kind)
    offset_type = np.int64 if str(kind).startswith("large_") else np.int32
    buffers: list[Any] = []
    children = None
    if kind in _STRINGS:
        text = Ragged.from_strings([value or "" for value in values])
        buffers = [text.offsets.astype(offset_type), text.values]
    elif types.is_boolean(kind):
        buffers = [np.packbits([bool(value) for value in values], bitorder="little")]
    elif types.is_struct(kind):
        children = [array_from([(value or {}).get(field.name) for value in values], field.type) for field in kind]
    elif types.is_nested(kind):
        buffers = [offsets_of([len(value or ()) for value in values]).astype(offset_type)]
        children = [array_from(list(chain.from_iterable(filter(None, values))), kind.value_type)]
    else:
        buffers = [np.array([0 if value is None else value for value in values], _dtype(kind))]
    validity = None if all(valid) else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(values), [validity, *map(pa.py_buffer, buffers)], children=children)


def _dtype(kind: pa.DataType) -> np.dtype[Any]:
    return np.dtype(f"f{kind.bit_width // 8}" if types.is_floating(kind) else str(kind))
