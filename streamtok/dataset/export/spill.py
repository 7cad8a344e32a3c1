"""Buckets of rows in one scratch file, written a run at a time and read a bucket at a time, past the page cache."""

from __future__ import annotations

import fcntl
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from streamtok.store.direct import DirectFile

_ALIGNMENT = 4096  # of direct reads: their place, their size and their buffer
_OFFSET = struct.Struct("<q")


class Spill:
    def __init__(self, path: Path, schema: pa.Schema, buckets: int) -> None:
        self._path, self._schema, self._buckets = path, schema, buckets
        self._file = DirectFile(path)
        self._batches = _Spans(path.parent)  # of the file's bytes
        self._pieces = _Spans(path.parent)  # of those batches

    def add(self, piece: Iterable[pa.RecordBatch]) -> None:
        """One piece for each bucket in turn, and then again for the next run."""
        for batch in piece:
            self._file.write(batch.serialize())
            self._batches.end_at(self._file.tell())
        self._pieces.end_at(self._batches.count)

    def finish(self) -> None:
        self._file.finish()

    def read(self, bucket: int) -> Iterator[pa.RecordBatch]:
        with self._path.open("rb", buffering=0) as file:
            with suppress(OSError):  # where the file system has no direct reads, cached ones do
                fcntl.fcntl(file, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))
            for piece in range(bucket, self._pieces.count, self._buckets):
                for batch in range(*self._pieces[piece]):
                    yield pa.ipc.read_record_batch(_read(file.fileno(), *self._batches[batch]), self._schema)

    def close(self) -> None:
        for file in (self._file, self._batches.file, self._pieces.file):
            with suppress(OSError):  # nothing in a buffer is needed any more
                file.close()
        self._path.unlink(missing_ok=True)


class _Spans:
    """Consecutive ranges. They grow with the rows, so they are on disk too."""

    def __init__(self, folder: Path) -> None:
        self.count = 0
        self.file = TemporaryFile(dir=folder)  # noqa: SIM115
        self.file.write(_OFFSET.pack(0))

    def end_at(self, end: int) -> None:
        self.file.write(_OFFSET.pack(end))
        self.count += 1

    def __getitem__(self, number: int) -> tuple[int, int]:
        self.file.flush()
        return struct.unpack("<2q", os.pread(self.file.fileno(), 2 * _OFFSET.size, number * _OFFSET.size))


def _read(descriptor: int, start: int, end: int) -> pa.Buffer:
    before = start % _ALIGNMENT
    size = -(-(before + end - start) // _ALIGNMENT) * _ALIGNMENT
    space = np.empty(size + _ALIGNMENT, np.uint8)
    aligned = space[-space.ctypes.data % _ALIGNMENT :][:size]
    if os.preadv(descriptor, [aligned.data], start - before) < before + end - start:
        raise OSError("a scratch file was cut short")
    return pa.py_buffer(aligned[before : before + end - start])
