"""The part of making rows that needs the input's order: sample ids, long samples and packing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec
import pyarrow as pa

from streamtok.columns import flat_column, flat_values
from streamtok.rows.fit import FitPacker
from streamtok.rows.long import LongSample
from streamtok.rows.maker import Made
from streamtok.rows.pack import ConcatPacker
from streamtok.rows.recipe import Recipe

PACKERS: dict[str, type[ConcatPacker | FitPacker]] = {"concat": ConcatPacker, "fit": FitPacker}


class _Held(msgspec.Struct):
    long: LongSample | None
    unpacked: bytes | None  # an Arrow stream


class Assembler:
    def __init__(self, recipe: Recipe, row_bytes: int, tally: dict[str, int]) -> None:
        self._recipe = recipe
        self._row_bytes = row_bytes
        self._tally = tally
        self._long: LongSample | None = None
        mode = recipe.content.pack_mode
        self._packer = PACKERS[mode](recipe, tally) if mode else None

    def add(self, made: Made, first_sample: int) -> Iterator[pa.RecordBatch]:
        """The rows that one task completes. `first_sample` is the id of its record number 0."""
        rows: Iterable[pa.RecordBatch] = (_renumber(batch, first_sample) for batch in made.rows)
        if piece := made.piece:
            long = self._long or LongSample(first_sample)
            rows = long.add(piece, self._recipe, self._row_bytes, self._tally)
            self._long = None if piece.closes else long
        for batch in rows:
            yield from self._packer.add(batch) if self._packer else [batch]

    def finish(self) -> Iterator[pa.RecordBatch]:
        if self._packer:
            yield from self._packer.finish()

    def held(self) -> bytes:
        """The tokens that are in no row yet, for `restore`."""
        if not self._packer:
            return msgspec.msgpack.encode(_Held(self._long, None))
        batch, sink = self._packer.held(), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return msgspec.msgpack.encode(_Held(self._long, sink.getvalue().to_pybytes()))

    def restore(self, data: bytes) -> None:
        held = msgspec.msgpack.decode(data, type=_Held)
        self._long = held.long
        if self._packer and held.unpacked:
            completed = list(self._packer.add(pa.ipc.open_stream(held.unpacked).read_next_batch()))
            assert not completed


def _renumber(batch: pa.RecordBatch, first_sample: int) -> pa.RecordBatch:
    place = batch.schema.get_field_index("sample_id")
    return batch.set_column(place, "sample_id", flat_column(flat_values(batch.column(place)) + first_sample))
