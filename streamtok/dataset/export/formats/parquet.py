"""`part-000000.parquet` and so on, with every column, compressed with zstd."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamtok.columns import POOL, row_bytes
from streamtok.dataset.export.formats import written
from streamtok.dataset.export.plan import Target
from streamtok.ragged import offsets_of
from streamtok.units import MIB

_GROUP_BYTES = 4 * MIB  # the writer holds a row group, and takes several times its size


def write(batches: Iterable[pa.RecordBatch], target: Target) -> None:
    plan = target.plan
    schema = plan.schema.with_metadata({"streamtok.tokenizer": plan.sources[0].dataset.manifest.tokenizer.digest})
    group_bytes = min(_GROUP_BYTES, plan.shard_size)
    groups = _row_groups(batches, group_bytes)
    no_rows = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    first = next(groups, (0, no_rows))  # no rows still make a file, for the schema
    files = groupby(chain([first], groups), lambda group: group[0] * group_bytes // plan.shard_size)
    del first
    for number, (_, members) in enumerate(files):
        with (
            written(target.folder / f"part-{number:06d}.parquet") as file,
            pq.ParquetWriter(
                pa.PythonFile(file, "w"), schema, compression="zstd", use_dictionary=False, memory_pool=POOL
            ) as writer,
        ):
            for _, rows in members:
                writer.write_batch(rows)


def _row_groups(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    """A row belongs to the group in which its first byte falls."""

    def slices() -> Iterator[tuple[int, pa.RecordBatch]]:
        passed = 0
        for batch in batches:
            running = offsets_of(row_bytes(batch)) + passed
            groups, starts, counts = np.unique(running[:-1] // size, return_index=True, return_counts=True)
            yield from zip(groups.tolist(), map(batch.slice, starts.tolist(), counts.tolist()), strict=True)
            passed = int(running[-1])

    for group, members in groupby(slices(), lambda member: member[0]):
        yield group, pa.concat_batches([rows for _, rows in members], memory_pool=POOL)
