"""What the pages of a Parquet column will take in memory. Only their headers tell, and Arrow does not show those."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from streamtok.ragged import Array, offsets_of
from streamtok.sources import thrift
from streamtok.units import MIB

# Field numbers of parquet.thrift: a PageHeader's, and those of the header of each kind of page within it.
_SIZE, _STORED_SIZE, _DATA, _DICTIONARY, _DATA_V2 = 2, 3, 5, 7, 8
_VALUES = 1
_ENCODING = {_DATA: 2, _DATA_V2: 4}
_DICTIONARY_ENCODINGS = (2, 8)
_CODECS = {0: None, 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
_BYTE_ARRAY = 6
_WRITERS_BATCH_ROWS = 1024  # Arrow looks at a page's size only after this many


class ColumnChunk(NamedTuple):
    physical_type: int
    codec: int
    values: int
    size: int
    stored_size: int
    data_start: int
    dictionary_start: int


def row_groups(file: BinaryIO, leaves: list[int]) -> Iterator[tuple[int, list[ColumnChunk]]]:
    """Each group's rows and wanted columns. Asked for a damaged column's metadata, pyarrow aborts the process."""
    file.seek(-8, 2)
    size = int.from_bytes(file.read(4), "little")
    file.seek(-8 - size, 2)
    try:
        for group in thrift.read_list_in(io.BytesIO(file.read(size)), 4):
            columns = [group[1][leaf][3] for leaf in leaves]
            numbers = [[*(each[field] for field in (1, 4, 5, 6, 7, 9)), each.get(11, 0)] for each in columns]
            if any(number < 0 for each in [[group[3]], *numbers] for number in each):
                raise ValueError
            yield group[3], [ColumnChunk(*each) for each in numbers]
    except thrift.NONSENSE:
        raise pa.ArrowInvalid("its footer makes no sense") from None


def holds_another_file(file: BinaryIO, last_leaf: int) -> bool:
    """Whether files were joined end to end. If they are laid out alike, the last one's footer fits the first's data."""
    chunks = (chunks[0] for _, chunks in row_groups(file, [last_leaf]))
    starts_and_sizes = ((min(c.data_start, c.dictionary_start or c.data_start), c.stored_size) for c in chunks)
    data_end = max(map(sum, starts_and_sizes), default=0)
    footer_end = file.seek(-8, 2)
    footer_bytes = int.from_bytes(file.read(4), "little")
    if (gap := footer_end - footer_bytes - data_end) <= 0:
        return False
    file.seek(data_end)
    return b"\0PAR1PAR1" in file.read(min(gap, footer_bytes + 4 * MIB))  # a footer's length, an end and a start


class Pages(NamedTuple):
    dictionary_bytes: int
    page_bytes: int  # the largest
    stored_page_bytes: int
    running_share: Array  # of the column's values, at the edges of pages
    running_bytes: Array  # once decoded


def guessed_pages(chunk: ColumnChunk, rows: int) -> Pages:
    size = chunk.size
    page = min(size, max(2 * MIB, 2 * _WRITERS_BATCH_ROWS * size // max(rows, 1)))
    stored = page * chunk.stored_size // max(size, 1)
    return Pages(page if chunk.dictionary_start else 0, page, stored, np.array([0, 1]), np.array([0, size]))


def read_pages(file: BinaryIO, chunk: ColumnChunk, dictionary_limit: int) -> Pages:
    """A dictionary of up to `dictionary_limit` is unpacked if its entries repeat: one of them may be long."""
    start = min(chunk.data_start, chunk.dictionary_start or chunk.data_start)
    dictionary = dictionary_at = None
    pages = []  # values, size, whether it is indices into the dictionary
    stored = seen = 0
    try:
        while seen < chunk.values:
            file.seek(start)
            header = thrift.read_struct(file)
            if min(header[_SIZE], header[_STORED_SIZE]) < 0 or header[_STORED_SIZE] > chunk.stored_size:
                raise ValueError
            if _DICTIONARY in header:
                dictionary, dictionary_at = header, file.tell()
            for kind in _ENCODING.keys() & header.keys():
                values = max(0, header[kind][_VALUES])
                pages.append((values, header[_SIZE], header[kind][_ENCODING[kind]] in _DICTIONARY_ENCODINGS))
                seen += values
            start, stored = file.tell() + header[_STORED_SIZE], max(stored, header[_STORED_SIZE])
        entries = max(1, dictionary[_DICTIONARY][_VALUES]) if dictionary else 1
    except (*thrift.NONSENSE, OSError):
        raise pa.ArrowInvalid(f"the page header at byte {start} makes no sense") from None
    dictionary_bytes = dictionary[_SIZE] if dictionary else 0
    entry_bytes = dictionary_bytes // entries
    repeats = sum(values for values, _, indices in pages if indices) - entries
    if dictionary and chunk.physical_type == _BYTE_ARRAY and repeats > 8 and dictionary_bytes <= dictionary_limit:
        file.seek(dictionary_at or 0)
        with suppress(pa.ArrowException, OSError, KeyError, ValueError, struct.error):  # Arrow will say what is wrong
            entry_bytes = _longest_entry(file.read(dictionary[_STORED_SIZE]), dictionary_bytes, chunk.codec)
    shares = offsets_of([values for values, _, _ in pages]) / max(seen, 1)
    sizes = offsets_of([values * entry_bytes if indices else size for values, size, indices in pages])
    return Pages(dictionary_bytes, max((size for _, size, _ in pages), default=0), stored, shares, sizes)


def _longest_entry(page: bytes, size: int, codec: int) -> int:
    if name := _CODECS[codec]:
        page = pa.decompress(page, size, name, asbytes=True)
    longest = at = 0
    length_at = struct.Struct("<I").unpack_from
    while at < size:
        (length,) = length_at(page, at)
        longest, at = max(longest, length), at + 4 + length
    return min(longest, size) + 4
