"""Arrow IPC, as a file or a stream. A local one is mapped, so only a compressed batch has to fit in memory."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa

from streamtok.columns import POOL
from streamtok.errors import ArchiveError, TooLargeError
from streamtok.records import Input
from streamtok.sources.stored import is_local
from streamtok.units import MIB

_FILE_MARK = b"ARROW1"
_MESSAGE_MARK = b"\xff\xff\xff\xff"
_END_MARK = _MESSAGE_MARK + bytes(4)
_MAPPED_BYTES = 4 * MIB  # paged in between two releases
_UNSEEN_BATCH_BYTES = 32 * MIB


def open_table(file: BinaryIO, found: Input, head: bytes, memory: int) -> ArrowTable:
    if not (_FILE_MARK.startswith(head[:6]) or _MESSAGE_MARK.startswith(head[:4])):
        raise ArchiveError(f"{found.name} does not start as Arrow IPC does. Pass its --format, or copy it again.")
    return ArrowTable(file, found, head.startswith(_FILE_MARK), memory)


class _Metered:
    """A file that is not mapped. Arrow asks for each batch in one read, which is refused if it is too large."""

    closed = False

    def __init__(self, file: BinaryIO, memory: int) -> None:
        self._file, self._memory = file, memory
        self.seek, self.tell = file.seek, file.tell
        self.tail = b""

    def read(self, count: int) -> bytes:
        if count > self._memory:
            raise TooLargeError("an Arrow record batch", count, "reader_bytes")
        data = self._file.read(count)
        self.tail = (self.tail + data[-8:])[-8:]
        return data


class ArrowTable:
    def __init__(self, file: BinaryIO, found: Input, has_footer: bool, memory: int) -> None:
        self._size, self._memory = found.size, memory
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_local(found) else None
        self._has_footer = has_footer and not found.once
        self._metered = _Metered(file, memory)
        if has_footer and found.once:
            file.read(8)  # a stream follows
        self._reader = self._open(None)
        self.schema = self._reader.schema

    def measure(self, paths: list[str]) -> tuple[int, int]:
        if self._map is None:
            return self._size, _UNSEEN_BATCH_BYTES
        sizes = list(self._unpacked_sizes())
        return max(self._size, sum(sizes)), max(sizes, default=0) + _MAPPED_BYTES

    def batches(self, paths: list[str], skip: int, task_bytes: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        narrows = self._has_footer
        if self._map is not None:
            if not self._has_footer and self._map[-8:] != _END_MARK:
                raise pa.ArrowInvalid("the stream has no end mark")
            if (largest := max(self._unpacked_sizes(), default=0)) > self._memory:
                raise TooLargeError("a compressed Arrow record batch", largest, "reader_bytes")
            narrows = largest > 0  # choosing columns makes Arrow copy them out of the map
        if narrows:
            roots = {*paths, *(path.partition(".")[0] for path in paths)}
            self._reader = self._open([index for index, name in enumerate(self.schema.names) if name in roots])
        done = 0
        for batch, share in self._all_batches():
            first, done = done, done + batch.num_rows
            if done > skip:
                batch.validate()
                yield batch.slice(max(0, skip - first)), share
            del batch
            self.release()
        if self._map is None and not self._has_footer and self._metered.tail != _END_MARK:
            raise pa.ArrowInvalid("the stream has no end mark")

    def release(self) -> None:
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)

    def _open(self, columns: list[int] | None) -> Any:
        self._source = (
            pa.PythonFile(self._metered, "r") if self._map is None else pa.BufferReader(pa.py_buffer(self._map))
        )
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=columns)
        start = pa.ipc.open_file if self._has_footer else pa.ipc.open_stream
        return start(self._source, options=options, memory_pool=POOL)

    def _all_batches(self) -> Iterator[tuple[pa.RecordBatch, float]]:
        if self._has_footer:
            count = self._reader.num_record_batches
            for index in range(count):
                yield self._reader.get_batch(index), (index + 1) / count
            return
        for batch in self._reader:
            yield batch, self._source.tell() / self._size if self._size > 0 else 0
            del batch
        if self._map is not None and self._source.tell() != len(self._map):
            raise pa.ArrowInvalid("more follows the end of the stream")

    def _unpacked_sizes(self) -> Iterator[int]:
        """For each compressed batch. Arrow tells only after unpacking it, so this reads the batch's own table."""
        assert self._map is not None
        data = pa.py_buffer(self._map)
        messages: Iterator[Any]
        try:
            if self._has_footer:
                (size,) = struct.unpack_from("<i", data, len(data) - 10)
                blocks = _FlatTable(data.slice(len(data) - 10 - size)).structs(3, "<qqq")
                messages = (pa.ipc.read_message(data.slice(offset)) for offset, _, _ in blocks)
            else:
                messages = islice(pa.ipc.MessageReader.open_stream(data), 1, None)
            for message in messages:
                if message.type == "record batch":
                    batch = _FlatTable(message.metadata).table(2)
                    if not batch.has(3):  # a writer compresses all of its batches or none
                        return
                    starts = [start for start, length in batch.structs(2, "<qq") if length]
                    sizes = (struct.unpack_from("<q", message.body, start)[0] for start in starts)
                    yield len(message.body) + sum(size for size in sizes if size > 0)
                    self.release()
        except (struct.error, IndexError, EOFError):
            raise pa.ArrowInvalid("a batch's metadata makes no sense") from None


class _FlatTable:
    """A FlatBuffers table. Fields go by their place in Arrow's File.fbs and Message.fbs."""

    def __init__(self, data: Any, pointer: int = 0) -> None:
        self._data = data
        self._start = self._follow(pointer)
        self._index = self._start - struct.unpack_from("<i", data, self._start)[0]

    def has(self, field: int) -> bool:
        return self._place(field) != self._start

    def table(self, field: int) -> _FlatTable:
        return _FlatTable(self._data, self._place(field))

    def structs(self, field: int, layout: str) -> Iterator[tuple[int, ...]]:
        start = self._follow(self._place(field))
        count, size = struct.unpack_from("<I", self._data, start)[0] if self.has(field) else 0, struct.calcsize(layout)
        return (struct.unpack_from(layout, self._data, start + 4 + index * size) for index in range(count))

    def _place(self, field: int) -> int:
        slot = 4 + 2 * field
        listed = slot < struct.unpack_from("<H", self._data, self._index)[0]
        return self._start + int(struct.unpack_from("<H", self._data, self._index + slot)[0] if listed else 0)

    def _follow(self, pointer: int) -> int:
        return pointer + int(struct.unpack_from("<I", self._data, pointer)[0])
