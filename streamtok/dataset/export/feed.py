"""What a format's writer is given: the rows, or the documents, of one split, in their final order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamtok.columns import flat_column, list_column, ragged_values
from streamtok.dataset.export.plan import Plan, Source, Target
from streamtok.dataset.export.sort import Keyed, Sorter
from streamtok.dataset.export.take import Taker
from streamtok.dataset.permutation import scramble
from streamtok.dataset.pieces import unpack
from streamtok.dataset.shardfile import check_checksum, open_shard, read_batches, read_index
from streamtok.ragged import Array, Ragged, offsets_of
from streamtok.report import Progress, Watcher
from streamtok.samples import count_into
from streamtok.store.shards import sample_ids_in, token_count

Batches = Iterator[pa.RecordBatch]


class Documents(NamedTuple):
    """Pieces of documents. One document may run through any number of them, and is never held whole."""

    ids: Ragged
    ends: Array  # whether each piece is the last of its document


def in_validation(sample_ids: Array, fraction: float) -> Array:
    """By the id alone, so neither an append nor a seed moves a sample."""
    return scramble(sample_ids, "validation") < np.uint64(int(fraction * 2**64))


class Feed:
    def __init__(self, plan: Plan, scratch: Path, progress: Watcher | None) -> None:
        self.given = (0, 0)  # rows or documents, and tokens, of the latest split
        self._plan, self._progress = plan, progress
        self._sorter = Sorter(scratch, plan.sort_bytes)
        self._tokens = sum(source.dataset.tokens for source in plan.sources)
        self._read = self._written = 0

    def rows(self, target: Target) -> Batches:
        plan = self._plan
        rows: Batches = chain.from_iterable(self._rows_of(source, target) for source in plan.sources)
        if plan.options.shuffle is not None:
            rows = self._shuffled(_numbered(rows), target)
        self.given = (0, 0)
        for batch in rows:
            self._count(batch.num_rows, token_count(batch))
            yield batch

    def documents(self, target: Target) -> Iterator[Documents]:
        plan = self._plan
        pieces: Batches = chain.from_iterable(self._pieces_of(source, target) for source in plan.sources)
        if plan.options.shuffle is not None:
            pieces = self._shuffled(((batch, sample_ids_in(batch)) for batch in pieces), target)
        self.given = (0, 0)
        for batch, following in pairwise(chain(pieces, [None])):
            assert batch is not None
            samples = sample_ids_in(batch)
            ends = samples != np.append(samples[1:], -1 if following is None else sample_ids_in(following)[0])
            ids = ragged_values(batch.column("input_ids"))
            if plan.eos_id is not None:
                ids = _ended(ids, ends, plan.eos_id, target.tally)
            self._count(int(ends.sum()), len(ids.values))
            yield Documents(ids, ends)

    def _rows_of(self, source: Source, target: Target) -> Batches:
        rows = self._stored(source)
        if self._plan.options.validation and source.content.pack:
            rows = _packed(self._side(map(unpack, rows), source, target), source, target.tally)
        else:
            rows = self._side(rows, source, target)
        return (_renumbered(batch, source.first_sample) for batch in rows)

    def _pieces_of(self, source: Source, target: Target) -> Batches:
        pieces = self._side((unpack(rows, ("input_ids",)) for rows in self._stored(source)), source, target)
        fitted = any(part.content.pack_mode == "fit" for part in source.parts)
        shuffled = self._plan.options.shuffle is not None or (source.provenance and source.provenance.shuffled)
        if fitted and not shuffled:
            # The rest of a long sample may be in any later row. A shuffle brings the two together as well.
            keyed = ((batch, sample_ids_in(batch).astype(np.uint64)) for batch in pieces)
            pieces = self._sorter.sorted(keyed, source.dataset.manifest.state.samples, _size(source))
        return (_renumbered(batch, source.first_sample) for batch in pieces)

    def _stored(self, source: Source) -> Batches:
        dataset = source.dataset
        for shard in dataset.shards:
            with open_shard(dataset.path, shard) as file:
                check_checksum(file, shard)
                for rows in read_batches(file, read_index(file, shard), dataset.schema):
                    self._read += token_count(rows)
                    self._tell()
                    yield rows

    def _side(self, batches: Iterable[pa.RecordBatch], source: Source, target: Target) -> Batches:
        """Samples are hashed by the ids that `convert` gave them, so that joining moves none either."""
        fraction = self._plan.options.validation
        firsts = np.array([part.first_sample for part in source.parts])
        for batch in batches:
            if fraction:
                ids = sample_ids_in(batch)
                held_out = in_validation(ids - firsts[firsts.searchsorted(ids, "right") - 1], fraction)
                chosen = np.flatnonzero(held_out == (target.split == "validation"))
                batch = batch if len(chosen) == len(ids) else Taker(batch)(chosen)
            if batch.num_rows:
                yield batch

    def _shuffled(self, numbered: Iterable[Keyed], target: Target) -> Batches:
        """Sorting by a hash gives one order, however the work is divided."""
        options = self._plan.options
        share = options.validation if target.split == "validation" else 1 - (options.validation or 0)
        size = int(sum(map(_size, self._plan.sources)) * (share or 0))
        keyed = ((batch, scramble(numbers, f"shuffle {options.shuffle}")) for batch, numbers in numbered)
        return self._sorter.sorted(keyed, 1 << 64, size)

    def _count(self, rows: int, tokens: int) -> None:
        self.given = (self.given[0] + rows, self.given[1] + tokens)
        self._written += tokens
        self._tell()

    def _tell(self) -> None:
        """Every token is read once for each split, and written once."""
        if self._progress:
            width, passes = self._plan.dtype.itemsize, len(self._plan.splits) + 1
            done = min(self._read + self._written, self._tokens * passes) * width
            self._progress(
                Progress(done, self._tokens * passes * width, done // passes, self._written, self._plan.budget)
            )


def _size(source: Source) -> int:
    """Roughly what the sorter will count for it. A wrong guess costs time, and nothing else."""
    dataset = source.dataset
    stored = max(sum(shard.size for shard in dataset.shards), 2 * dataset.tokens)
    return stored + Sorter.ROW_BYTES * (len(dataset) + dataset.manifest.state.samples)


def _numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[Keyed]:
    first = 0
    for batch in batches:
        yield batch, np.arange(first, first + batch.num_rows)
        first += batch.num_rows


def _renumbered(batch: pa.RecordBatch, first_sample: int) -> pa.RecordBatch:
    if not first_sample:
        return batch
    ids = sample_ids_in(batch) + first_sample
    if "sample_id" in batch.schema.names:
        return batch.set_column(batch.schema.get_field_index("sample_id"), "sample_id", flat_column(ids))
    column = list_column(Ragged(ids, ragged_values(batch.column("sample_ids")).offsets))
    return batch.set_column(batch.schema.get_field_index("sample_ids"), "sample_ids", column)


def _packed(pieces: Iterable[pa.RecordBatch], source: Source, tally: dict[str, int]) -> Batches:
    from streamtok.rows.assembler import PACKERS
    from streamtok.rows.recipe import Recipe

    dataset = source.dataset
    dtype = str(dataset.schema.field("input_ids").type.value_type)
    # A dropped last row would lose tokens that the source has, and could take all of a small side.
    content = replace(source.content, tail="pad" if source.content.tail == "pad" else "keep")
    recipe = Recipe(content, dtype, (("A", 0),), None, dataset.manifest.tokenizer.pad_id)
    packer = PACKERS[content.pack_mode or "concat"](recipe, tally)
    for batch in pieces:
        yield from packer.add(batch)
    yield from packer.finish()


def _ended(ids: Ragged, ends: Array, eos_id: int, tally: dict[str, int]) -> Ragged:
    lacking = ends.copy()
    filled = ids.lengths > 0
    lacking[filled] &= ids.values[ids.offsets[1:][filled] - 1] != eos_id
    if not lacking.any():
        return ids
    count_into(tally, {"end_tokens_added": int(lacking.sum())})
    return Ragged(np.insert(ids.values, ids.offsets[1:][lacking], eos_id), ids.offsets + offsets_of(lacking))
