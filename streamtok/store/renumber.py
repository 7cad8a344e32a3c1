"""Give a part's shard its place in the dataset, by patching sample ids and counters where they lie.

A part counts samples from `UNNUMBERED`, so each stored id says by itself whether it has been patched. An id is
eight aligned bytes, which no power cut tears. So patching needs no journal, and can be repeated from any state.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamtok import digest
from streamtok.columns import flat_column, list_column, ragged_values
from streamtok.errors import InputError
from streamtok.ragged import Ragged
from streamtok.store.ipc import ID_BYTES, LEFT_PLAIN, IdPlace, footer_metadata, messages
from streamtok.store.manifest import UNNUMBERED, Shard

if TYPE_CHECKING:
    from streamtok.store.direct import DirectFile


class Move(NamedTuple):
    """A shard as its part logged it, and as the dataset will, but for the checksum."""

    path: Path
    old: Shard
    new: Shard
    ids: IdPlace


class _Patch(NamedTuple):
    """Never crosses the edge of a block."""

    offset: int
    old: bytes
    new: bytes


def renumber(move: Move) -> int:
    """Patch and sync the file, and return its new checksum."""
    with move.path.open("r+b", buffering=0) as file:
        descriptor = file.fileno()
        try:
            if os.fstat(descriptor).st_size != move.old.size:
                raise ValueError("its size has changed")
            checksum = _apply(descriptor, _patches(descriptor, move), move.old.checksum)
        except (ValueError, LookupError, struct.error) as error:
            raise InputError(
                f"{move.path} is damaged: {error}. Delete {move.path.parent}, and convert that part again."
            ) from None
        os.fsync(descriptor)
    return checksum


def _apply(descriptor: int, patches: Iterable[_Patch], checksum: int) -> int:
    """The checksum is adjusted rather than taken afresh, so that damage stays detectable."""
    for start, group in groupby(patches, lambda patch: digest.block_start(patch.offset)):
        before = bytearray(os.pread(descriptor, digest.BLOCK, start))
        after = before.copy()
        for offset, old, new in group:
            place = slice(offset - start, offset - start + len(old))
            before[place], after[place] = old, new
            if os.pwrite(descriptor, new, offset) != len(new):
                raise OSError(f"a write at byte {offset} was cut short")
        checksum = digest.add(checksum, digest.hash_blocks(after, start), -digest.hash_blocks(before, start))
    return checksum


def _patches(descriptor: int, move: Move) -> Iterator[_Patch]:
    """In the order of the file."""
    read = partial(os.pread, descriptor)
    old, new = move.old, move.new
    shift = old.least_sample - new.least_sample
    schema, *batches = messages(read, old.size)
    spans = (span for batch in batches if batch.is_batch for span in _by_block(*batch.id_span(move.ids, read)))

    def id_patches() -> Iterator[_Patch]:
        for offset, size in spans:
            ids = np.frombuffer(read(size, offset), "<i8")
            ids = np.where(ids < UNNUMBERED, ids + shift, ids)
            if ids.min() < old.least_sample or ids.max() > old.greatest_sample:
                raise ValueError("it holds sample ids that are not its own")
            yield _Patch(offset, ids.tobytes(), (ids - shift).tobytes())

    def counter_patches(places: dict[bytes, int]) -> Iterator[_Patch]:
        for offset, values in sorted((places[key], values) for key, values in counters.items()):
            before, after = (b"%020d" % value for value in values)
            for at, size in _by_block(offset, len(before)):
                yield _Patch(at, before[at - offset :][:size], after[at - offset :][:size])

    ids = id_patches()
    first = next(ids)
    first_id = int.from_bytes(first.old[:ID_BYTES], "little")
    counters = {
        b"streamtok.first_row": (old.first_row, new.first_row),
        b"streamtok.first_token": (old.first_token, new.first_token),
        b"streamtok.first_sample_id": (first_id, first_id - shift),
    }
    footer = footer_metadata(read, old.size)
    return chain(counter_patches(schema.metadata()), [first], ids, counter_patches(footer) if footer else ())


def _by_block(offset: int, size: int) -> Iterator[tuple[int, int]]:
    end = offset + size
    while offset < end:
        stop = min(end, digest.block_start(offset) + digest.BLOCK)
        yield offset, stop - offset
        offset = stop


class PlainIds:
    """A sink for a compressing Arrow writer that leaves the sample ids uncompressed, so that they can be patched.

    The format allows that for any buffer, but pyarrow offers no way to ask for it. So the writer is given noise,
    which takes at least as much room as the ids, and they then take its place.
    """

    def __init__(self, file: DirectFile) -> None:
        self._file = file
        self._caught: bytearray | None = None

    @property
    def closed(self) -> bool:
        return self._file.closed

    def write(self, data: Any) -> None:
        if self._caught is None:
            self._file.write(data)
        else:
            self._caught += memoryview(data)

    def write_batch(self, writer: pa.ipc.RecordBatchStreamWriter, batch: pa.RecordBatch) -> None:
        place = IdPlace.of(batch.schema)
        column = batch.column(place.column)
        lists = ragged_values(column) if pa.types.is_list(column.type) else None
        ids = np.frombuffer(column.buffers()[1], np.int64, len(column)) if lists is None else lists.values
        noise = np.random.PCG64(0).random_raw(len(ids)).view(np.int64)
        stand_in = flat_column(noise) if lists is None else list_column(Ragged(noise, lists.offsets))
        self._caught = data = bytearray()
        try:
            writer.write_batch(batch.set_column(place.column, batch.schema.field(place.column), stand_in))
        finally:
            self._caught = None
        *_, message = messages(lambda size, offset: bytes(data[offset : offset + size]), len(data))
        offset, room, room_at = message.buffer(place.buffer)
        plain = LEFT_PLAIN + ids.tobytes()
        assert len(plain) <= room
        data[offset : offset + room] = plain.ljust(room, b"\0")
        struct.pack_into("<q", data, room_at, len(plain))
        self._file.write(data)
