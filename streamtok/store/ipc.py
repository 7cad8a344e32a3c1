"""Where things lie in an Arrow IPC file, which pyarrow does not tell. Field numbers are those of Arrow's .fbs files."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa

ID_BYTES = 8
LEFT_PLAIN = struct.pack("<q", -1)  # stands before an uncompressed buffer in a compressed batch

_MAGIC = b"ARROW1"
_RECORD_BATCH = 3

Read = Callable[[int, int], bytes]  # size and offset, like `os.pread`


class IdPlace(NamedTuple):
    """The sample ids' number among a batch's columns, its flattened arrays and its buffers."""

    column: int
    node: int
    buffer: int

    @classmethod
    def of(cls, schema: pa.Schema) -> IdPlace:
        """They come second, after the list of tokens. Each array has two buffers, of which validity is the first."""
        assert schema.names[0] == "input_ids" and schema.names[1] in ("sample_id", "sample_ids")
        node = 3 if pa.types.is_list(schema.field(1).type) else 2
        return cls(1, node, 2 * node + 1)


class _Table(NamedTuple):
    """A FlatBuffers table at `at` in `data`, which lies at `base` in the file."""

    data: bytes
    base: int
    at: int

    @classmethod
    def root(cls, data: bytes, base: int) -> _Table:
        return cls(data, base, struct.unpack_from("<I", data)[0])

    def number(self, kind: str, at: int) -> int:
        return int(struct.unpack_from(kind, self.data, at)[0])

    def field(self, index: int) -> int:
        """Where it is; 0 if it is absent."""
        layout = self.at - self.number("<i", self.at)
        slot = 4 + 2 * index
        offset = self.number("<H", layout + slot) if slot < self.number("<H", layout) else 0
        return offset and self.at + offset

    def scalar(self, index: int, kind: str) -> int:
        return self.number(kind, at) if (at := self.field(index)) else 0

    def follow(self, at: int) -> _Table:
        return _Table(self.data, self.base, at + self.number("<I", at))

    def vector(self, index: int) -> tuple[int, int]:
        """Where its items begin, and how many there are."""
        at = self.follow(self.field(index)).at
        return at + 4, self.number("<I", at)


class Message(NamedTuple):
    is_batch: bool
    header: _Table
    body: int  # its offset in the file

    def buffer(self, index: int) -> tuple[int, int, int]:
        """Its offset and size, and the offset at which that size is stored."""
        at = self.header.vector(2)[0] + 16 * index
        offset, size = struct.unpack_from("<qq", self.header.data, at)
        return self.body + offset, size, self.header.base + at + 8

    def id_span(self, place: IdPlace, read: Read) -> tuple[int, int]:
        offset, room, _ = self.buffer(place.buffer)
        size = ID_BYTES * self.header.number("<q", self.header.vector(1)[0] + 16 * place.node)
        if self.header.field(3):
            if read(len(LEFT_PLAIN), offset) != LEFT_PLAIN:
                raise ValueError("its sample ids are compressed")
            offset, room = offset + len(LEFT_PLAIN), room - len(LEFT_PLAIN)
        if not 0 < size <= room or offset % ID_BYTES:
            raise ValueError("a batch has no room for its sample ids")
        return offset, size

    def metadata(self) -> dict[bytes, int]:
        return _metadata(self.header)


def messages(read: Read, end: int) -> Iterator[Message]:
    """The messages of a file or a stream, or of a stretch of one that begins at a message."""
    at = 8 if read(len(_MAGIC), 0) == _MAGIC else 0
    while at < end:
        marker, size = struct.unpack("<iI", read(8, at))
        if marker != -1 or size > end - at:
            raise ValueError(f"no message begins at byte {at}")
        if not size:
            return
        message = _Table.root(read(size, at + 8), at + 8)
        yield Message(message.scalar(1, "<B") == _RECORD_BATCH, message.follow(message.field(2)), at + 8 + size)
        at += 8 + size + message.scalar(3, "<Q")


def footer_metadata(read: Read, end: int) -> dict[bytes, int] | None:
    """The file format repeats the schema at its end. A stream does not."""
    if read(len(_MAGIC), 0) != _MAGIC:
        return None
    end -= 4 + len(_MAGIC)
    (size,) = struct.unpack("<I", read(4, end))
    if size > end:
        raise ValueError("it has no footer")
    footer = _Table.root(read(size, end - size), end - size)
    return _metadata(footer.follow(footer.field(1)))


def _metadata(schema: _Table) -> dict[bytes, int]:
    """The offset of each value, by its key."""
    first, count = schema.vector(2)
    places = {}
    for pair in (schema.follow(first + 4 * index) for index in range(count)):
        key, size = pair.vector(0)
        places[pair.data[key : key + size]] = pair.base + pair.vector(1)[0]
    return places
