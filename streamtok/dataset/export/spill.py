"""Buckets of rows in one scratch file, written a run at a time and read a bucket at a time, past the page cache."""

from __future__ import annotations

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamtok.store.direct import DirectFile

_ALIGNMENT = 4096  # of direct reads: their place, their size and their buffer
_OFFSET = struct.Struct("<q")


class Spill:
    """Where each piece begins is on disk too, since the pieces grow with the rows."""

    def __init__(self, path: Path, schema: pa.Schema, buckets: int) -> None:
        self._path, self._schema, self._buckets = path, schema, buckets
        self._pieces = 0
        self._file = DirectFile(path)
        self._offsets = path.with_suffix(".offsets").open("w+b")
        self._offsets.write(_OFFSET.pack(0))

    def add(self, piece: pa.RecordBatch | None) -> None:
        """One piece for each bucket in turn, and then again for the next run."""
        if piece is not None:
            self._file.write(piece.serialize())
        self._offsets.write(_OFFSET.pack(self._file.tell()))
        self._pieces += 1

    def finish(self) -> None:
        self._file.finish()
        self._offsets.flush()

    def read(self, bucket: int) -> Iterator[pa.RecordBatch]:
        with self._path.open("rb", buffering=0) as file:
            with suppress(OSError):  # where the file system has no direct reads, cached ones do
                fcntl.fcntl(file, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))
            for piece in range(bucket, self._pieces, self._buckets):
                start, end = struct.unpack("<2q", os.pread(self._offsets.fileno(), 16, piece * _OFFSET.size))
                if end > start:
                    yield pa.ipc.read_record_batch(_read(file.fileno(), start, end), self._schema)

    def close(self) -> None:
        self._file.close()
        with suppress(OSError):
            self._offsets.close()
        for path in (self._path, self._path.with_suffix(".offsets")):
            path.unlink(missing_ok=True)


def _read(descriptor: int, start: int, end: int) -> pa.Buffer:
    before = start % _ALIGNMENT
    size = -(-(before + end - start) // _ALIGNMENT) * _ALIGNMENT
    space = np.empty(size + _ALIGNMENT, np.uint8)
    aligned = space[-space.ctypes.data % _ALIGNMENT :][:size]
    if os.preadv(descriptor, [aligned.data], start - before) < before + end - start:
        raise OSError("a scratch file was cut short")
    return pa.py_buffer(aligned[before : before + end - start])
