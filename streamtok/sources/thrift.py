"""Just enough of Thrift's compact protocol for Parquet's metadata. Strings are skipped; fields go by number."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, BinaryIO

_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _STRUCT = 1, 2, 3, 7, 8, 9, 12
_INTEGERS = (4, 5, 6)

# What reading damaged data, and then using it, can raise.
NONSENSE = (LookupError, ValueError, TypeError, OverflowError, RecursionError)


def read_struct(file: BinaryIO) -> dict[int, Any]:
    return {number: _read_value(file, kind) for number, kind in _fields(file)}


def read_list_in(file: BinaryIO, wanted: int) -> Iterator[Any]:
    """The items of one field of a struct, one at a time."""
    for number, kind in _fields(file):
        if number == wanted:
            yield from _items(file)
            return
        _read_value(file, kind)


def _fields(file: BinaryIO) -> Iterator[tuple[int, int]]:
    number = 0
    while byte := file.read(1)[0]:
        number = number + (byte >> 4) if byte >> 4 else _read_value(file, _INTEGERS[0])
        yield number, byte & 15


def _items(file: BinaryIO) -> Iterator[Any]:
    byte = file.read(1)[0]
    kind = max(byte & 15, _BYTE)  # in a list, a boolean takes a byte
    return (_read_value(file, kind) for _ in range(_read_varint(file) if byte >> 4 == 15 else byte >> 4))


def _read_value(file: BinaryIO, kind: int) -> Any:
    if kind in _INTEGERS:
        zigzag = _read_varint(file)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind == _STRUCT:
        return read_struct(file)
    if kind == _LIST:
        return list(_items(file))
    if kind in (_BYTE, _DOUBLE):
        file.read(1 if kind == _BYTE else 8)[0]  # fails at the end of the data, however long a list claims to be
    elif kind == _BINARY:
        file.seek(min(_read_varint(file), 1 << 32), 1)
    elif kind not in (_TRUE, _FALSE):
        raise ValueError(kind)
    return None


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError(value)
