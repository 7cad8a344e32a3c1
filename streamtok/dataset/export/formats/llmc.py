"""llm.c's `train_000000.bin` and `val_000000.bin`: ids after a header of 256 int32."""

from __future__ import annotations

import shutil
import struct
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import numpy as np

from streamtok.dataset.export.feed import Documents
from streamtok.dataset.export.formats import written
from streamtok.dataset.export.plan import Target

_HEADER_BYTES = 1024
_MAGIC_AND_VERSION = {2: (20240520, 1), 4: (20240801, 7)}  # by the bytes of an id
_MOST_TOKENS = 1 << 30  # the header counts to 2**31, and the last file may be half as large again


def write(batches: Iterable[Documents], target: Target) -> None:
    width = target.plan.dtype.itemsize
    per_file = max(1, min(target.plan.shard_size // width, _MOST_TOKENS))
    arrays = (ids.values for ids, _ in batches if len(ids.values))
    values = next(arrays, np.empty(0))
    paths: list[Path] = []
    for number in count():
        if not len(values):
            break
        paths.append(target.folder / f"{target.short_name}_{number:06d}.bin")
        room = per_file
        with written(paths[-1]) as file:
            file.write(bytes(_HEADER_BYTES))
            while room and len(values):
                file.write(values[:room])
                room, values = max(0, room - len(values)), values[room:]
                values = values if len(values) else next(arrays, values)
    if len(paths) > 1 and 2 * room > per_file:
        _append(paths.pop(), paths[-1])
    for path in paths:
        with path.open("r+b") as header:
            header.write(struct.pack("<3i", *_MAGIC_AND_VERSION[width], (path.stat().st_size - _HEADER_BYTES) // width))


def _append(last: Path, previous: Path) -> None:
    """llm.c stops at a file that is smaller than one batch, so a short last one joins the one before."""
    with last.open("rb") as source, previous.open("ab") as file:
        source.seek(_HEADER_BYTES)
        shutil.copyfileobj(source, file)
    last.unlink()
