"""Decompression that knows where frames end, so that a cut archive is an error and unchecked output is known."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from streamtok.errors import ArchiveError, StreamtokError, TooLargeError
from streamtok.units import GIB, KIB, MIB

PIECE_BYTES = 256 * KIB
_SMALL_WINDOW_BYTES = 8 * MIB
_XZ_LIMIT = "Memory usage limit"
_XZ_BEST_BYTES = 65 * MIB  # for xz -9
_ZSTD_WINDOW_LIMIT = 2 * GIB

# Pieces of decompressed data; None each time a frame has ended and passed its checksum.
Pieces = Iterator[bytes | None]


def _take(file: BinaryIO, count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise EOFError
    return data


def _zstd_headers(file: BinaryIO) -> Iterator[tuple[bytes, Any]]:
    """Each frame's header and parameters. The caller reads the rest of the frame."""
    import zstandard

    while first := file.read(1):
        header = first + _take(file, 4)
        if header[1:4] == b"\x2a\x4d\x18" and header[0] >> 4 == 5:  # a skippable frame
            size = int.from_bytes(header[4:] + _take(file, 3), "little")
            while size:
                size -= len(_take(file, min(size, PIECE_BYTES)))
            continue
        if not header.startswith(zstandard.FRAME_HEADER):
            raise ValueError("not a zstd frame")
        header += _take(file, zstandard.frame_header_size(header) - len(header))
        yield header, zstandard.get_frame_parameters(header)


def _zstd_blocks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each block's header and stored size. The caller reads or skips the block."""
    block = 0
    while not block & 1:
        header = _take(file, 3)
        block = int.from_bytes(header, "little")
        repeats_one_byte = block >> 1 & 3 == 1
        yield header, 1 if repeats_one_byte else block >> 3


def _zstd_bytes(file: BinaryIO, can_jump: bool) -> int:
    """A window takes memory only as it fills, and a frame written through a pipe does not state its content's size."""
    import zstandard

    most = 0
    with suppress(EOFError, ValueError, zstandard.ZstdError):
        for _, frame in _zstd_headers(file):
            window = min(frame.window_size, frame.content_size)
            if window <= _SMALL_WINDOW_BYTES or not can_jump:
                return int(max(most, window) + MIB)
            for count, (_, size) in enumerate(_zstd_blocks(file), 1):
                most = max(most, min(window, count * zstandard.BLOCKSIZE_MAX))
                if most >= window:
                    return most + MIB
                file.seek(size, 1)
            file.seek(4 * frame.has_checksum, 1)
    return most + MIB


def _zstd(file: BinaryIO, memory: int | None) -> Pieces:
    """Feeds one block at a time: `zstandard` neither bounds its output nor reports a cut file."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_LIMIT)
    try:
        for header, parameters in _zstd_headers(file):
            window, filled = min(parameters.window_size, parameters.content_size), 0
            frame = decompressor.decompressobj()
            frame.decompress(header)
            for block_header, size in _zstd_blocks(file):
                piece = frame.decompress(block_header + _take(file, size))
                filled += len(piece)
                if memory is not None and min(window, filled) > memory:
                    raise TooLargeError("a zstd window", window + MIB, "reader_bytes")
                yield piece
            if not frame.eof:
                yield frame.decompress(_take(file, 4))
            yield None
    except zstandard.ZstdError as error:
        raise ValueError(error) from error


def _members(file: BinaryIO, start: Callable[[], Any], failure: Any) -> Pieces:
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


def _bzip2(file: BinaryIO, memory: int | None) -> Pieces:
    import bz2

    return _members(file, bz2.BZ2Decompressor, OSError)


def _xz_bytes(file: BinaryIO, can_jump: bool) -> int:
    """`lzma` does not tell what a stream needs, only whether a limit is too low."""
    import lzma

    start, limit = file.read(4 * KIB), 2 * MIB
    while True:
        try:
            lzma.LZMADecompressor(lzma.FORMAT_XZ, limit).decompress(start, 1)
        except lzma.LZMAError as error:
            if _XZ_LIMIT in str(error):
                limit += max(MIB, limit // 16)
                continue
        return limit


def _xz(file: BinaryIO, memory: int | None) -> Pieces:
    import lzma

    try:
        yield from _members(file, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, memory), lzma.LZMAError)
    except ValueError as error:
        if memory is None or _XZ_LIMIT not in str(error):
            raise
        raise TooLargeError("an xz dictionary", max(2 * memory, _XZ_BEST_BYTES), "reader_bytes") from None


class _Codec(NamedTuple):
    decompress: Callable[[BinaryIO, int | None], Pieces]
    reader_bytes: Callable[[BinaryIO, bool], int]


_CODECS = {
    "zstd": _Codec(_zstd, _zstd_bytes),
    "gzip": _Codec(_gzip, lambda *_: MIB),
    "xz": _Codec(_xz, _xz_bytes),
    "bzip2": _Codec(_bzip2, lambda *_: 5 * MIB),
}
SUFFIXES = {".zst": "zstd", ".zstd": "zstd", ".gz": "gzip", ".xz": "xz", ".bz2": "bzip2"}


def reader_bytes(file: BinaryIO, kind: str, *, can_jump: bool) -> int:
    """The memory that decompressing will take, as far as can be seen beforehand. A later frame may need more."""
    return _CODECS[kind].reader_bytes(file, can_jump)


def decompress(file: BinaryIO, kind: str, name: str, memory: int | None) -> Pieces:
    try:
        yield from _CODECS[kind].decompress(file, memory)
    except StreamtokError:
        raise
    except EOFError:
        raise ArchiveError(f"{name}: the {kind} archive is cut short. Copy or download it again.") from None
    except ValueError as error:
        raise ArchiveError(f"{name}: the {kind} archive is corrupt ({error}). Copy or download it again.") from None
