"""A file's content, decompressed and in UTF-8, read at offsets that only ever move forward."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, Protocol

from streamtok import digest
from streamtok.errors import InputChangedError, InputError
from streamtok.options import Content
from streamtok.records import Input
from streamtok.sources import archives, names, sniff
from streamtok.sources.chunks import FileSpan
from streamtok.sources.identity import HEAD_BYTES
from streamtok.sources.stored import is_local, open_stored
from streamtok.units import MIB

_REMOTE_EDGE_BYTES = MIB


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
    def __init__(self, pieces: archives.Pieces, file: BinaryIO, *, has_checksums: bool) -> None:
        self.checked: int | None = 0 if has_checksums else None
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


def encoding_of(found: Input, content: Content) -> str:
    return "utf-8" if found.name.startswith(names.ITERATOR) or names.is_table(found, content) else content.encoding


def is_plain(found: Input, content: Content) -> bool:
    """Whether the stored bytes are the content, and can be read at any offset."""
    return is_local(found) and not names.compression_of(found.name) and encoding_of(found, content) == "utf-8"


@contextmanager
def open_window(
    found: Input, content: Content, memory: int | None = None, feeds: Mapping[str, Any] | None = None
) -> Iterator[Window]:
    """A table's content is its bytes; behind a URL only its ends, so that it is not fetched whole to be recognised."""
    table = names.is_table(found, content)
    with open_stored(found, feeds, jumps=table) as file:
        if is_plain(found, content):
            yield PlainWindow(file, found.path, found.size)
            return
        pieces: archives.Pieces
        if compression := names.compression_of(found.name):
            sniff.refuse_pointer(found.name, file.peek(HEAD_BYTES))  # type: ignore[attr-defined]
            pieces = archives.decompress(file, compression, found.name, memory)
        elif table and found.size > 2 * _REMOTE_EDGE_BYTES:
            pieces = _edges(file, found.size)
        else:
            pieces = iter(partial(file.read, archives.PIECE_BYTES), b"")
        if encoding_of(found, content) != "utf-8":
            pieces = _transcoded(pieces, found.name, content)
        yield StreamWindow(pieces, file, has_checksums=compression is not None)


def _edges(file: BinaryIO, size: int) -> archives.Pieces:
    yield file.read(_REMOTE_EDGE_BYTES) + size.to_bytes(8, "little")
    file.seek(size - _REMOTE_EDGE_BYTES)
    yield file.read(_REMOTE_EDGE_BYTES)


def _transcoded(pieces: archives.Pieces, name: str, content: Content) -> archives.Pieces:
    decoder = codecs.getincrementaldecoder(content.encoding)()
    taken = lines = 0
    try:
        for piece in pieces:
            if piece:
                if not taken:
                    sniff.refuse_disguise(name, piece, content)
                taken += len(piece)
                piece = decoder.decode(piece).encode()
                lines += piece.count(b"\n")
            yield piece
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        offset = 0
        if isinstance(error, UnicodeDecodeError):
            offset = taken - len(error.object) + error.start
            lines += error.object[: error.start].decode(error.encoding, errors="ignore").count("\n")
        raise InputError(
            f"{name} line {lines + 1}: byte {offset} is not {content.encoding} ({getattr(error, 'reason', error)}). "
            "Pass --encoding with the file's encoding."
        ) from None
