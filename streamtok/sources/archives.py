"""Decompression that knows where frames end, so that a cut archive is an error and unchecked output is known."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from streamtok.errors import ArchiveError, TooLargeError
from streamtok.units import GIB, KIB, MIB

PIECE_BYTES = 256 * KIB
ZSTD_HEADER_BYTES = 18
_ZSTD_WINDOW_LIMIT = 2 * GIB

# Pieces of decompressed data; None each time a frame has ended and passed its checksum.
Pieces = Iterator[bytes | None]


def zstd_window(header: bytes) -> int:
    """The memory that a frame needs: its window, or its content if that is smaller."""
    import zstandard

    try:
        frame = zstandard.get_frame_parameters(header)
    except zstandard.ZstdError:
        return 0
    return min(frame.window_size, frame.content_size) + MIB


def _zstd(file: BinaryIO, memory: int | None) -> Pieces:
    """Feeds one block at a time: `zstandard` neither bounds its output nor reports a cut file."""
    import zstandard

    def take(count: int) -> bytes:
        data = file.read(count)
        if len(data) < count:
            raise EOFError
        return data

    decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_LIMIT)
    try:
        while first := file.read(1):
            header = first + take(4)
            if header[1:4] == b"\x2a\x4d\x18" and header[0] >> 4 == 5:  # a skippable frame
                size = int.from_bytes(header[4:] + take(3), "little")
                while size:
                    size -= len(take(min(size, PIECE_BYTES)))
                continue
            if not header.startswith(zstandard.FRAME_HEADER):
                raise ValueError("not a zstd frame")
            header += take(zstandard.frame_header_size(header) - len(header))
            if memory is not None and zstd_window(header) > memory:
                raise TooLargeError("a zstd window", zstd_window(header), "reader_bytes")
            frame = decompressor.decompressobj()
            frame.decompress(header)
            block = 0
            while not block & 1:
                block_header = take(3)
                block = int.from_bytes(block_header, "little")
                repeats_one_byte = block >> 1 & 3 == 1
                yield frame.decompress(block_header + take(1 if repeats_one_byte else block >> 3))
            if not frame.eof:
                yield frame.decompress(take(4))
            yield None
    except zstandard.ZstdError as error:
        raise ValueError(error) from error


def _members(file: BinaryIO, start: Callable[[], Any], failure: type[Exception]) -> Pieces:
    """For decompressors with the interface of `bz2.BZ2Decompressor`."""
    data = file.read(PIECE_BYTES)
    while data:
        member = start()
        while not member.eof:
            if member.needs_input and not data and not (data := file.read(PIECE_BYTES)):
                raise EOFError
            try:
                piece, data = member.decompress(data, PIECE_BYTES), b""
            except failure as error:
                raise ValueError(error) from error
            yield piece
        yield None
        data = member.unused_data.lstrip(b"\0")  # tape padding
        while not data and (data := file.read(PIECE_BYTES)):
            data = data.lstrip(b"\0")


def _gzip(file: BinaryIO, memory: int | None) -> Pieces:
    from isal import igzip_lib

    return _members(file, lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP), igzip_lib.IsalError)


DECOMPRESSORS: dict[str, Callable[[BinaryIO, int | None], Pieces]] = {"zstd": _zstd, "gzip": _gzip}
SUFFIXES = {".zst": "zstd", ".zstd": "zstd", ".gz": "gzip"}


def decompress(file: BinaryIO, kind: str, name: str, memory: int | None) -> Pieces:
    try:
        yield from DECOMPRESSORS[kind](file, memory)
    except TooLargeError:
        raise
    except EOFError:
        raise ArchiveError(f"{name}: the {kind} archive is cut short. Copy or download it again.") from None
    except ValueError as error:
        raise ArchiveError(f"{name}: the {kind} archive is corrupt ({error}). Copy or download it again.") from None
