"""What the pages of a Parquet column will take in memory. Only their headers tell, and Arrow does not show those."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from streamtok.ragged import Array, offsets_of
from streamtok.units import MIB

# Field numbers of parquet.thrift: a PageHeader's, and those of the header of each kind of page within it.
_SIZE, _STORED_SIZE, _DATA, _DICTIONARY, _DATA_V2 = 2, 3, 5, 7, 8
_VALUES = 1
_ENCODING = {_DATA: 2, _DATA_V2: 4}
_DICTIONARY_ENCODINGS = (2, 8)
_CODECS = {"LZ4": "lz4_raw", "UNCOMPRESSED": None}
_WRITERS_BATCH_ROWS = 1024  # Arrow looks at a page's size only after this many


class Pages(NamedTuple):
    dictionary_bytes: int
    page_bytes: int  # the largest
    stored_page_bytes: int
    running_share: Array  # of the column's values, at the edges of pages
    running_bytes: Array  # once decoded


def guessed_pages(chunk: Any, rows: int) -> Pages:
    size = chunk.total_uncompressed_size
    page = min(size, max(2 * MIB, 2 * _WRITERS_BATCH_ROWS * size // max(rows, 1)))
    stored = page * chunk.total_compressed_size // max(size, 1)
    return Pages(page * chunk.has_dictionary_page, page, stored, np.array([0, 1]), np.array([0, size]))


def read_pages(file: BinaryIO, chunk: Any, dictionary_limit: int) -> Pages:
    """A dictionary of up to `dictionary_limit` is unpacked if its entries repeat: one of them may be long."""
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    start = start or chunk.dictionary_page_offset or 0  # a column with no rows has no data page
    dictionary = dictionary_at = None
    pages = []  # values, size, whether it is indices into the dictionary
    stored = seen = 0
    try:
        while seen < chunk.num_values:
            file.seek(start)
            header = _read_struct(file)
            if min(header[_SIZE], header[_STORED_SIZE]) < 0 or header[_STORED_SIZE] > chunk.total_compressed_size:
                raise ValueError
            if _DICTIONARY in header:
                dictionary, dictionary_at = header, file.tell()
            for kind in _ENCODING.keys() & header.keys():
                values = max(0, header[kind][_VALUES])
                pages.append((values, header[_SIZE], header[kind][_ENCODING[kind]] in _DICTIONARY_ENCODINGS))
                seen += values
            start, stored = file.tell() + header[_STORED_SIZE], max(stored, header[_STORED_SIZE])
        entries = max(1, dictionary[_DICTIONARY][_VALUES]) if dictionary else 1
    except (LookupError, ValueError, TypeError, OSError, RecursionError):
        raise pa.ArrowInvalid(f"a page header of column {chunk.path_in_schema} makes no sense") from None
    dictionary_bytes = dictionary[_SIZE] if dictionary else 0
    entry_bytes = dictionary_bytes // entries
    repeats = sum(values for values, _, indices in pages if indices) - entries
    if dictionary and chunk.physical_type == "BYTE_ARRAY" and repeats > 8 and dictionary_bytes <= dictionary_limit:
        file.seek(dictionary_at or 0)
        with suppress(pa.ArrowException, OSError, ValueError, struct.error):  # Arrow will say what is wrong
            entry_bytes = _longest_entry(file.read(dictionary[_STORED_SIZE]), dictionary_bytes, chunk.compression)
    shares = offsets_of([values for values, _, _ in pages]) / max(seen, 1)
    sizes = offsets_of([values * entry_bytes if indices else size for values, size, indices in pages])
    return Pages(dictionary_bytes, max((size for _, size, _ in pages), default=0), stored, shares, sizes)


def _longest_entry(page: bytes, size: int, compression: str) -> int:
    if codec := _CODECS.get(compression, compression):
        page = pa.decompress(page, size, codec, asbytes=True)
    longest = at = 0
    length_at = struct.Struct("<I").unpack_from
    while at < size:
        (length,) = length_at(page, at)
        longest, at = max(longest, length), at + 4 + length
    return min(longest, size) + 4


def _read_struct(file: BinaryIO) -> dict[int, Any]:
    """Thrift's compact protocol, as far as page headers use it: integers, booleans, strings and structs."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := file.read(1)[0]:
        number = number + (byte >> 4) if byte >> 4 else _read_integer(file)
        kind = byte & 15
        if kind in (4, 5, 6):
            fields[number] = _read_integer(file)
        elif kind == 8:
            file.seek(_read_varint(file), 1)
        elif kind == 12:
            fields[number] = _read_struct(file)
        elif kind not in (1, 2):
            raise ValueError
    return fields


def _read_integer(file: BinaryIO) -> int:
    zigzag = _read_varint(file)
    return zigzag >> 1 ^ -(zigzag & 1)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError
