"""A content hash that adds up: the sum of the hashes of numbered 64 KiB blocks.

Workers hash their own stretches of a file, a later run extends the sum without reading what came before,
and a block that is patched in place costs only that block. It detects change; it is no defence against forgery.
"""

from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

BLOCK = 1 << 16
_MODULUS = 1 << 64

Bytes = bytes | bytearray | memoryview


def block_start(offset: int) -> int:
    return offset - offset % BLOCK


def hash_blocks(data: Bytes, offset: int = 0) -> int:
    """The share of `data`, which lies at `offset`, the start of a block."""
    view = memoryview(data)
    hashes = (xxh3_64_intdigest(view[at : at + BLOCK], (offset + at) // BLOCK) for at in range(0, len(view), BLOCK))
    return sum(hashes) % _MODULUS


def gain(data: Bytes, start: int) -> int:
    """What the digest gains from `start` to the end of `data`, which begins at `block_start(start)`."""
    offset = block_start(start)
    return add(hash_blocks(data, offset), -hash_blocks(memoryview(data)[: start - offset], offset))


def add(*digests: int) -> int:
    return sum(digests) % _MODULUS


def hash_stream(pieces: Iterable[Bytes]) -> int:
    """The digest of consecutive pieces, each but the last a whole number of blocks."""
    total = offset = 0
    for piece in pieces:
        total = add(total, hash_blocks(piece, offset))
        offset += len(piece)
    return total
