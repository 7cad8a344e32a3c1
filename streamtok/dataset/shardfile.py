"""Read one shard, of either layout: the IPC file format is the stream format between a mark and a footer."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from streamtok import digest
from streamtok.errors import InputError
from streamtok.ragged import Array
from streamtok.store.ipc import messages
from streamtok.store.manifest import Shard, damaged, shard_path
from streamtok.units import MIB

_PREFIX_BYTES = 8  # before the header of a message


class BatchIndex(NamedTuple):
    """Where each record batch begins, and the shard ends: in the file, and among the dataset's rows and tokens."""

    offsets: Array
    rows: Array
    tokens: Array


@contextmanager
def open_shard(folder: Path, shard: Shard) -> Iterator[BinaryIO]:
    path = shard_path(folder, shard.index)
    try:
        with path.open("rb", buffering=0) as file:
            if (size := os.fstat(file.fileno()).st_size) != shard.size:
                raise damaged(path, f"it has {size:,} bytes, and the manifest says {shard.size:,}")
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Restore it, or convert again into a new folder.") from None
    except pa.ArrowInvalid as error:
        raise damaged(path, f"it is not valid Arrow ({error})") from None


def read_index(file: BinaryIO, shard: Shard) -> BatchIndex:
    """From the batches' headers alone. pyarrow tells a batch's size only after reading and decompressing it."""
    marks = []
    row, token = shard.first_row, shard.first_token
    try:
        for message in messages(partial(os.pread, file.fileno()), shard.size):
            if message.is_batch:
                header = message.header
                marks.append((header.base - _PREFIX_BYTES, row, token))
                # `input_ids` is the first column: node 0 has its lists and node 1 their values.
                rows, tokens = struct.unpack_from("<Q8xQ", header.data, header.vector(1)[0])
                row, token = row + rows, token + tokens
    except (ValueError, OverflowError, struct.error) as error:
        raise damaged(Path(file.name), f"it is not valid Arrow ({error})") from None
    if (row, token) != (shard.first_row + shard.rows, shard.first_token + shard.tokens):
        raise damaged(Path(file.name), "it does not hold the rows and tokens that the manifest says")
    return BatchIndex(*np.array([*marks, (shard.size, row, token)], np.int64).T.copy())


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
        raise damaged(Path(file.name), "it does not match its checksum")
