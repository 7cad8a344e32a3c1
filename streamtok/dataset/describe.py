"""What `info` says of a dataset. The time it takes does not grow with the rows."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamtok.dataset.origins import read_provenance
from streamtok.dataset.pieces import piece_lengths
from streamtok.dataset.reader import Dataset
from streamtok.dataset.shardfile import open_shard, read_batch, read_index
from streamtok.ragged import Array
from streamtok.store.manifest import RunEntry, read_log, read_sources
from streamtok.store.shards import sample_ids_in

_PROBES = 48  # batches that stand for a large dataset
_SMALL_TOKENS = 1 << 24  # below this, with a row counted as six, every batch is read


def describe(dataset: Dataset) -> dict[str, Any]:
    folder, manifest = dataset.path, dataset.manifest
    state = manifest.state
    runs = {run.index: run for run in read_log(folder, state, RunEntry)}
    return {
        "out": str(folder),
        **{name: getattr(state, name) for name in ("samples", "rows", "tokens", "rejected", "shards")},
        "bytes": sum(shard.size for shard in dataset.shards),
        "finished": not state.unfinished,
        "counts": state.tally,
        "format_version": manifest.format_version,
        "tokenizer": msgspec.to_builtins(manifest.tokenizer),
        "settings": asdict(manifest.content),
        "columns": {field.name: str(field.type).replace("item: ", "") for field in dataset.schema},
        "sources": [
            {
                "name": source.name,
                "records": source.position.records,
                "rejected": source.position.rejected,
                "complete": source.complete,
            }
            for source in read_sources(folder, state).values()
        ],
        "runs": msgspec.to_builtins(list(runs.values())),
        "export": msgspec.to_builtins(read_provenance(folder)),
        "lengths": _lengths(dataset),
    }


def _lengths(dataset: Dataset) -> dict[str, Any] | None:
    """Of rows without their padding; but of samples where rows are packed, and so all alike."""
    packed = bool(dataset.manifest.content.pack)
    parts, samples = [], []
    rows = 0
    for batch in _probes(dataset):
        rows += batch.num_rows
        parts.append(piece_lengths(batch).astype(np.int32))
        samples += [sample_ids_in(batch).copy()] if packed else []
    if not rows:
        return None
    lengths: Array = np.concatenate(parts)
    if packed:
        lengths = np.bincount(np.unique(np.concatenate(samples), return_inverse=True)[1], lengths).astype(np.int64)
    powers = np.bincount(np.frexp(np.maximum(lengths - 1, 0))[1])  # bin p has lengths up to 2**p
    return {
        "of": "samples" if packed else "rows",
        "measured": len(lengths),
        "estimated": rows < len(dataset),
        "min": int(lengths.min()),
        "median": int(np.median(lengths)),
        "mean": round(float(lengths.mean()), 1),
        "max": int(lengths.max()),
        "histogram": [
            {"from": (1 << power >> 1) + (power > 0), "to": 1 << power, "count": int(powers[power])}
            for power in range(int(np.flatnonzero(powers)[0]), len(powers))
        ],
    }


def _probes(dataset: Dataset) -> Iterator[pa.RecordBatch]:
    """Every batch of a small dataset; of a large one, those at evenly spaced tokens."""
    shards = dataset.shards
    marks = [dataset.tokens * (2 * step + 1) // (2 * _PROBES) for step in range(_PROBES)]
    small = dataset.tokens + 6 * len(dataset) < _SMALL_TOKENS and len(shards) < 1000
    owners = groupby(marks, lambda mark: bisect_right(shards, mark, key=lambda shard: shard.first_token) - 1)
    chosen = {number: list(tokens) for number, tokens in owners}
    for shard in shards if small else (shards[number] for number in chosen):
        with open_shard(dataset.path, shard) as file:
            index = read_index(file, shard)
            numbers = np.arange(len(index.offsets) - 1)
            if not small and len(numbers):
                numbers = np.unique(index.tokens[:-1].searchsorted(chosen[shard.index], "right") - 1)
            for number in numbers:
                yield read_batch(file, index.offsets[number], index.offsets[number + 1], dataset.schema)
