"""Parquet, a page at a time, so that the size of a row group does not matter. That of a page does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from streamtok.errors import ArchiveError, TooLargeError, UsageError
from streamtok.records import Input
from streamtok.sources.parquet_pages import (
    ColumnChunk,
    Pages,
    guessed_pages,
    holds_another_file,
    read_pages,
    row_groups,
)
from streamtok.sources.stored import is_local
from streamtok.units import KIB, MIB

_BATCH_BYTES = 2 * MIB
_BATCH_ROWS = 1 << 16


def open_table(file: BinaryIO, found: Input, head: bytes, memory: int) -> ParquetTable:
    if found.once:
        raise UsageError(f"{found.name}: Parquet has its index at its end, so a pipe will not do. Save it as a file.")
    if not b"PAR1".startswith(head[:4]):
        raise ArchiveError(f"{found.name} does not start as a Parquet file does. Pass its --format, or copy it again.")
    return ParquetTable(file, is_local(found), memory)


class ParquetTable:
    def __init__(self, file: BinaryIO, local: bool, memory: int) -> None:
        self._file, self._local, self._memory = file, local, memory
        self._buffer_bytes = 64 * KIB if local else MIB
        self._reader = pyarrow.parquet.ParquetFile(
            file, buffer_size=self._buffer_bytes, pre_buffer=False, page_checksum_verification=True
        )
        self._metadata = self._reader.metadata
        self.schema = self._reader.schema_arrow

    def measure(self, paths: list[str]) -> tuple[int, int]:
        text = memory = 0
        for rows, chunks in self._groups(paths):
            columns = self._pages(rows, chunks, 0)
            text += sum(int(column.running_bytes[-1]) for column in columns)
            memory = max(memory, self._needed(columns))
        return text, memory

    def batches(self, paths: list[str], skip: int, task_bytes: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        if holds_another_file(self._file, len(self._metadata.schema) - 1):
            raise pa.ArrowInvalid("it is several Parquet files joined end to end; pass them one by one")
        done = 0
        for index, (rows, chunks) in enumerate(self._groups(paths)):
            group_end = done + rows
            if group_end > skip and rows:
                columns = self._pages(rows, chunks, self._memory // 2)
                if any(chunk.values < rows for chunk in chunks):
                    raise pa.ArrowInvalid(f"row group {index} has fewer values than rows")
                if (needed := self._needed(columns)) > self._memory:
                    raise TooLargeError("reading Parquet pages", needed, "reader_bytes")
                size = _batch_rows(columns, rows, task_bytes)
                for batch in self._reader.iter_batches(size, [index], paths, use_threads=False):
                    first, done = done, done + batch.num_rows
                    if done > skip:
                        yield batch.slice(max(0, skip - first)), done / max(done, self._metadata.num_rows)
                    del batch
                if done != group_end:
                    raise pa.ArrowInvalid(f"row group {index} does not hold the rows that it should")
            done = group_end
        if done != self._metadata.num_rows:
            raise pa.ArrowInvalid("its row groups do not hold the rows that it should")

    def release(self) -> None:
        pass

    def _groups(self, paths: list[str]) -> Iterator[tuple[int, list[ColumnChunk]]]:
        prefixes = tuple(f"{path}." for path in paths)
        schema = self._metadata.schema
        leaves = [leaf for leaf in range(len(schema)) if f"{schema.column(leaf).path}.".startswith(prefixes)]
        return row_groups(self._file, leaves)

    def _pages(self, rows: int, chunks: list[ColumnChunk], dictionary_limit: int) -> list[Pages]:
        if not self._local:  # each header would be a request
            return [guessed_pages(chunk, rows) for chunk in chunks]
        return [read_pages(self._file, chunk, dictionary_limit) for chunk in chunks]

    def _needed(self, columns: list[Pages]) -> int:
        """A dictionary is held twice; a page as stored and unpacked. A batch may hold much of one again."""
        held = sum(2 * each.dictionary_bytes + each.page_bytes + each.stored_page_bytes for each in columns)
        largest = max((max(each.page_bytes, each.dictionary_bytes) for each in columns), default=0)
        return held + largest * 3 // 4 + len(columns) * self._buffer_bytes + 2 * _BATCH_BYTES


def _batch_rows(columns: list[Pages], rows: int, task_bytes: int) -> int:
    """Rows that make a task on average, or fewer if somewhere in the group that many would be too large."""
    total = sum(int(column.running_bytes[-1]) for column in columns)
    size = int(min(_BATCH_ROWS, max(1, rows * min(0.8 * task_bytes, MIB) // max(total, 1))))
    allowed = max(_BATCH_BYTES, *(column.page_bytes for column in columns))
    while size > 1:
        edges = np.arange(0, rows + size, size) / rows
        running = sum(np.interp(edges, column.running_share, column.running_bytes) for column in columns)
        if np.diff(running).max() <= allowed:
            break
        size //= 2
    return size
