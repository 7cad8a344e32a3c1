"""Megatron's `NAME.bin` and `NAME.idx`. Each sample is one document of one sequence."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np

from streamtok.dataset.export.feed import Documents
from streamtok.dataset.export.formats import written
from streamtok.dataset.export.plan import Target
from streamtok.errors import UsageError
from streamtok.ragged import Array

_TYPE_CODES = {"uint16": 8, "int32": 4}
_LONGEST = (1 << 31) - 1
_STEP = 1 << 17  # entries of the index in memory


def write(batches: Iterable[Documents], target: Target) -> None:
    """The index begins with its counts, so the lengths wait in a scratch file."""
    dtype = target.plan.dtype
    documents = open_tokens = 0  # the latter are of a document that has not ended
    with TemporaryFile(dir=target.folder) as scratch:
        with written(target.folder / f"{target.split}.bin") as data:
            for ids, ends in batches:
                data.write(ids.values)
                lengths = np.diff(ids.offsets[1:][ends], prepend=-open_tokens)
                if lengths.max(initial=0) > _LONGEST:
                    raise UsageError(f"a sample has over {_LONGEST:,} tokens, which megatron cannot index. Divide it.")
                scratch.write(lengths.astype(np.int32).data)
                documents += len(lengths)
                open_tokens += len(ids.values) - int(lengths.sum())
        with written(target.folder / f"{target.split}.idx") as index:
            index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, _TYPE_CODES[dtype.name], documents, documents + 1))
            for lengths in _lengths(scratch):
                index.write(lengths)
            tokens = 0
            for lengths in _lengths(scratch):
                stops = lengths.cumsum(dtype=np.int64) + tokens
                index.write((stops - lengths) * dtype.itemsize)
                tokens = int(stops[-1])
            for start in range(0, documents + 1, _STEP):
                index.write(np.arange(start, min(start + _STEP, documents + 1), dtype=np.int64))


def _lengths(scratch: BinaryIO) -> Iterator[Array]:
    scratch.seek(0)
    while data := scratch.read(4 * _STEP):
        yield np.frombuffer(data, np.int32)
