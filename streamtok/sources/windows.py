"""A file's content, decompressed and in UTF-8, read at offsets that only ever move forward."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, Protocol

from streamtok import digest
from streamtok.errors import InputChangedError, UsageError
from streamtok.options import Content
from streamtok.records import Input
from streamtok.sources import archives, names
from streamtok.sources.chunks import FileSpan


class Window(Protocol):
    checked: int | None  # the offset up to which checksums have passed; None where there are none

    def read(self, start: int, end: int) -> bytes:
        """Fewer bytes mean that the content has ended."""

    def release(self, offset: int) -> None:
        """Nothing before `offset` will be read again."""

    def payload(self, start: int, end: int) -> bytes | FileSpan:
        """What a worker needs to get these bytes."""

    def stored_offset(self, offset: int) -> int:
        """About how far into the stored file `offset` lies."""


class PlainWindow:
    """A local file, up to the size that the run found it with."""

    checked: int | None = None

    def __init__(self, file: BinaryIO, path: str, size: int) -> None:
        self.size = size
        self._descriptor = file.fileno()
        self._path = path
        self._inode = os.fstat(self._descriptor).st_ino

    def read(self, start: int, end: int) -> bytes:
        count = max(0, min(end, self.size) - start)
        data = os.pread(self._descriptor, count, start)
        if len(data) < count:
            raise InputChangedError(self._path)
        return data

    def release(self, offset: int) -> None:
        pass

    def payload(self, start: int, end: int) -> bytes | FileSpan:
        small = end - start <= digest.BLOCK
        return self.read(start, end) if small else FileSpan(self._path, self._inode, start, end)

    def stored_offset(self, offset: int) -> int:
        return offset


class StreamWindow:
    def __init__(self, pieces: archives.Pieces, file: BinaryIO) -> None:
        self.checked: int | None = 0
        self._pieces = pieces
        self._file = file
        self._buffer = bytearray()
        self._base = 0  # the offset of the buffer's first byte
        self._released = 0

    def read(self, start: int, end: int) -> bytes:
        while self._base + len(self._buffer) < end and (piece := next(self._pieces, ...)) is not ...:
            if piece is None:
                self.checked = self._base + len(self._buffer)
            else:
                self._buffer += piece
                self.release(self._released)
        assert start >= self._base
        with memoryview(self._buffer) as view:
            return bytes(view[start - self._base : end - self._base])

    def release(self, offset: int) -> None:
        self._released = offset
        count = max(0, min(offset - self._base, len(self._buffer)))
        del self._buffer[:count]
        self._base += count

    def payload(self, start: int, end: int) -> bytes:
        return self.read(start, end)

    def stored_offset(self, offset: int) -> int:
        return self._file.tell()


def has_changed(found: Input) -> bool:
    """Whether the file is no longer as the run found it."""
    try:
        status = os.stat(found.path)  # noqa: PTH116
    except FileNotFoundError:
        return True
    return (status.st_size, status.st_mtime_ns) != (found.size, found.mtime_ns)


def is_plain(found: Input, content: Content) -> bool:
    """Whether the stored bytes are the content, and can be read at any offset."""
    return names.compression_of(found.name) is None


def reader_bytes(found: Input) -> int:
    """The memory that decompressing this file will take, as far as its start tells."""
    if names.compression_of(found.name) != "zstd":
        return 0
    with _open(found) as file:
        return archives.zstd_window(file.read(archives.ZSTD_HEADER_BYTES))


@contextmanager
def open_window(found: Input, content: Content, memory: int | None = None) -> Iterator[Window]:
    with _open(found) as file:
        if compression := names.compression_of(found.name):
            yield StreamWindow(archives.decompress(file, compression, found.name, memory), file)
        else:
            yield PlainWindow(file, found.path, found.size)


def _open(found: Input) -> BinaryIO:
    try:
        return open(found.path, "rb")  # noqa: PTH123
    except FileNotFoundError:
        raise InputChangedError(found.path) from None
    except PermissionError:
        raise UsageError(f"{found.name}: permission denied. Make it readable, or leave it out.") from None
