"""Recognise a file by its content, whatever it is called or however it is compressed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from xxhash import xxh3_64_intdigest

from streamtok import digest
from streamtok.units import MIB

if TYPE_CHECKING:
    from streamtok.sources.windows import Window

HEAD_BYTES = 4096


def head_hash(first_bytes: bytes, length: int) -> int:
    """A hash of the start of `length` bytes of content. It covers a power of two, so a file has few to try."""
    return xxh3_64_intdigest(first_bytes[: min(HEAD_BYTES, 1 << length.bit_length() >> 1)])


def possible_heads(first_bytes: bytes) -> set[int]:
    """The `head_hash` of every prefix of this content."""
    return {head_hash(first_bytes, 1 << power) for power in range(len(first_bytes).bit_length())}


def prefix_digests(window: Window, lengths: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Each length that the content reaches, in rising order, with the digest of that prefix. One pass."""
    total = offset = 0
    for length in sorted(set(lengths)):
        while offset < length:
            end = min(length, digest.block_start(offset) + MIB)
            window.release(digest.block_start(offset) - digest.BLOCK)  # a reader that goes on looks back a little
            data = window.read(digest.block_start(offset), end)
            if digest.block_start(offset) + len(data) < end:
                return
            total = digest.add(total, digest.gain(data, offset))
            offset = end
        yield length, total
