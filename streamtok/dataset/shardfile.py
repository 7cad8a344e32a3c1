"""Read one shard, of either layout: the IPC file format is the stream format between a mark and a footer."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from streamtok import digest
from streamtok.errors import InputError
from streamtok.ragged import Array
from streamtok.store.manifest import Shard, shard_path
from streamtok.units import MIB

_FILE_MARK = b"ARROW1\0\0"
_RECORD_BATCH = 3  # among the kinds of IPC message


class BatchIndex(NamedTuple):
    """Where each record batch begins, and where the last ends: in the file, and among the dataset's rows and tokens."""

    offsets: Array
    rows: Array
    tokens: Array


def damaged(path: Path, how: object) -> InputError:
    return InputError(f"{path} {how}. Restore it, or convert again into a new folder.")


@contextmanager
def open_shard(folder: Path, shard: Shard) -> Iterator[BinaryIO]:
    path = shard_path(folder, shard.index)
    try:
        with path.open("rb", buffering=0) as file:
            if (size := os.fstat(file.fileno()).st_size) != shard.size:
                raise damaged(path, f"has {size:,} bytes, and the manifest says {shard.size:,}")
            yield file
    except FileNotFoundError:
        raise damaged(path, "is missing") from None
    except (struct.error, pa.ArrowInvalid) as error:
        raise damaged(path, f"is not valid Arrow ({error})") from None


def read_index(file: BinaryIO, shard: Shard) -> BatchIndex:
    """From the batches' headers alone. pyarrow tells a batch's size only after reading and decompressing it."""
    descriptor = file.fileno()
    at = len(_FILE_MARK) if os.pread(descriptor, len(_FILE_MARK), 0) == _FILE_MARK else 0
    marks = []
    row, token = shard.first_row, shard.first_token
    while size := struct.unpack("<4xI", os.pread(descriptor, 8, at))[0]:
        header = os.pread(descriptor, min(size, shard.size), at + 8)
        _, kind, content, body = _fields(header, _follow(header, 0), 4)
        if header[kind : kind + 1] == bytes([_RECORD_BATCH]):
            marks.append((at, row, token))
            nodes = _follow(header, _fields(header, _follow(header, content), 2)[1])
            # `input_ids` is the first column: node 0 has its lists and node 1 their values.
            rows, tokens = struct.unpack_from("<4xI12xI", header, nodes)
            row, token = row + rows, token + tokens
        at += 8 + size + (struct.unpack_from("<I", header, body)[0] if body else 0)
    if (row, token) != (shard.first_row + shard.rows, shard.first_token + shard.tokens):
        raise damaged(Path(file.name), "does not hold the rows and tokens that the manifest says")
    return BatchIndex(*np.array([*marks, (at, row, token)], np.int64).T.copy())


def read_batch(file: BinaryIO, start: int, end: int, schema: pa.Schema) -> pa.RecordBatch:
    """A copy, since mapped pages would count against a memory budget."""
    return pa.ipc.read_record_batch(pa.py_buffer(os.pread(file.fileno(), end - start, start)), schema)


def read_batches(file: BinaryIO, index: BatchIndex, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for start, end in pairwise(index.offsets.tolist()):
        yield read_batch(file, start, end, schema)


def check_checksum(file: BinaryIO, shard: Shard) -> None:
    buffer = memoryview(bytearray(MIB // 2))
    sizes = (os.preadv(file.fileno(), [buffer], at) for at in range(0, shard.size, len(buffer)))
    if digest.hash_stream(buffer[:size] for size in sizes) != shard.checksum:
        raise damaged(Path(file.name), "does not match its checksum: it is damaged, or is another shard")


def _follow(data: bytes, at: int) -> int:
    return at + int(struct.unpack_from("<I", data, at)[0])


def _fields(data: bytes, table: int, count: int) -> list[int]:
    """Where the first fields of a FlatBuffers table lie; 0 for one that is left out."""
    vtable = table - struct.unpack_from("<i", data, table)[0]
    present = min(count, struct.unpack_from("<H", data, vtable)[0] // 2 - 2)
    places = struct.unpack_from(f"<{present}H", data, vtable + 4)
    return [place and table + place for place in places] + [0] * (count - present)
