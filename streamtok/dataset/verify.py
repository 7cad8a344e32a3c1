"""Check a dataset against its manifest, a batch at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import pyarrow as pa

from streamtok.dataset.origins import Origins, read_dataset_manifest, read_provenance, sample_count
from streamtok.dataset.shardfile import check_checksum, open_shard, read_batches, read_index
from streamtok.encode.spec import TokenizerSpec, locate
from streamtok.errors import InputError, UsageError
from streamtok.records import Reject, Source
from streamtok.report import Progress, Watcher
from streamtok.store.layout import INDEX_FILES
from streamtok.store.manifest import (
    Manifest,
    RunEntry,
    Shard,
    damaged,
    log_path,
    manifest_path,
    read_log,
    read_manifest,
    shard_path,
    tokenizer_folder,
)
from streamtok.store.shards import sample_ids_in, shard_metadata


@dataclass
class Verified:
    out: str
    samples: int
    rows: int
    tokens: int
    rejected: int
    shards: int
    finished: bool
    compared: int = 0  # samples that were encoded again, and found equal
    not_compared: dict[str, int] = field(default_factory=dict)  # drawn but passed over, by reason


def verify(out: str | os.PathLike[str], against_source: int = 0, *, progress: Watcher | None = None) -> Verified:
    """Raise `InputError` unless every shard, log and the tokenizer's copy are as the manifest says.

    `against_source` random samples are also read from their files, encoded by plain `tokenizers`, and compared.
    """
    if against_source < 0:
        raise UsageError(f"--against-source: {against_source} is not a number of samples.")
    folder = Path(out)
    manifest = read_dataset_manifest(folder)
    state = manifest.state
    try:
        schema = manifest.arrow_schema
    except (ValueError, OSError, pa.ArrowException) as error:
        raise damaged(manifest_path(folder), f"it has a damaged schema ({error})") from None
    shards = _check_shard_log(folder, manifest)
    origins = _check_other_logs(folder, manifest)
    spec = _check_tokenizer(folder, manifest)
    _check_listing(folder, manifest)
    provenance = read_provenance(folder)
    check = None
    if against_source:
        from streamtok.dataset.spotcheck import SpotCheck

        check = SpotCheck(folder, manifest, provenance, against_source)
    done, total = 0, sum(shard.size for shard in shards)
    for shard in shards:
        for rows in _checked_batches(folder, manifest, schema, shard):
            if check:
                check.collect(rows)
        done += shard.size
        if progress:
            progress(Progress(done, total, done, shard.first_token + shard.tokens, 0))
    counts = state.samples, state.rows, state.tokens, state.rejected, state.shards
    verified = Verified(os.fspath(out), *counts, finished=not state.unfinished)
    if check:
        verified.compared, verified.not_compared = check.compare(spec, origins)
    return verified


def _check_shard_log(folder: Path, manifest: Manifest) -> list[Shard]:
    shards, state = list(read_log(folder, manifest.state, Shard)), manifest.state
    reached = (0, 0, 0)
    for shard in shards:
        if (shard.index, shard.first_row, shard.first_token) != reached:
            raise damaged(log_path(folder, Shard), f"it has counters that do not add up at line {reached[0] + 1}")
        reached = (shard.index + 1, shard.first_row + shard.rows, shard.first_token + shard.tokens)
    if reached != (state.shards, state.rows, state.tokens):
        raise damaged(manifest_path(folder), "it counts other shards, rows or tokens than the log of shards")
    return shards


def _check_other_logs(folder: Path, manifest: Manifest) -> Origins:
    state = manifest.state
    origins = Origins(folder, state)
    reached = 0
    for entry in origins.stretches:
        if entry.first_sample <= reached:
            reached = max(reached, entry.first_sample + sample_count(entry))
    if reached != state.samples or set(origins.present) != set(range(state.sources)):
        raise damaged(log_path(folder, Source), "it does not account for the manifest's samples and sources")
    if sum(0 <= reject.sample_id < state.samples for reject in read_log(folder, state, Reject)) != state.rejected:
        raise damaged(log_path(folder, Reject), f"it does not list the manifest's {state.rejected:,} bad records")
    if max((run.index for run in read_log(folder, state, RunEntry)), default=-1) >= state.runs:
        raise damaged(log_path(folder, RunEntry), "it lists a run that the manifest does not count")
    return origins


def _check_tokenizer(folder: Path, manifest: Manifest) -> TokenizerSpec:
    from streamtok.pipeline.job import settings_hash

    copy = tokenizer_folder(folder).absolute()
    try:
        spec = locate(str(copy / "tokenizer.json"))
    except UsageError as error:
        raise InputError(f"the dataset's copy of its tokenizer is damaged: {error}") from None
    if (spec.digest, settings_hash(spec, manifest.content)) != (manifest.tokenizer.digest, manifest.tokenizer.settings):
        raise damaged(copy, "it is not the tokenizer that the manifest names")
    return spec


def _check_listing(folder: Path, manifest: Manifest) -> None:
    """Other readers go by the folder's files, or by `state.json`. Both may be out of step only during a run."""
    names = [shard_path(folder, index).name for index in range(manifest.state.shards)]
    problem = None
    if extra := sorted({path.name for path in folder.glob("shard-*.arrow")}.difference(names)):
        problem = InputError(f"{folder / extra[0]} is not in the manifest, but other readers would take it. Remove it.")
    elif manifest.content.layout == "datasets":
        try:
            _, listing = (msgspec.json.decode((folder / name).read_bytes()) for name in INDEX_FILES)
            listed = [entry["filename"] for entry in listing["_data_files"]]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            listed = None
        if listed != names:
            problem = InputError(
                f"{folder}: {' and '.join(INDEX_FILES)} do not list its shards. Run the command that made it again."
            )
    if problem and not manifest.state.unfinished and read_manifest(folder).state == manifest.state:
        raise problem


def _checked_batches(folder: Path, manifest: Manifest, schema: pa.Schema, shard: Shard) -> Iterator[pa.RecordBatch]:
    path = shard_path(folder, shard.index)
    with open_shard(folder, shard) as file:
        check_checksum(file, shard)
        opener = pa.ipc.open_stream if manifest.content.layout == "datasets" else pa.ipc.open_file
        stored = opener(file).schema
        if not stored.equals(schema):
            raise damaged(path, "it has other columns than the manifest")
        first = None
        ends: list[int] = []
        for rows in read_batches(file, read_index(file, shard), schema):
            rows.validate(full=True)
            ids = sample_ids_in(rows)
            first = int(ids[0]) if first is None else first
            ends = [min([int(ids.min()), *ends]), max([int(ids.max()), *ends])]
            yield rows
    if (ends or [-1, -1]) != [shard.least_sample, shard.greatest_sample]:
        raise damaged(path, "it holds other samples than the manifest says")
    if shard.greatest_sample >= manifest.state.samples:
        raise damaged(manifest_path(folder), f"it counts fewer samples than {path.name} holds")
    metadata = {key.decode(): value.decode() for key, value in (stored.metadata or {}).items()}
    for key, value in shard_metadata(manifest, shard.first_row, shard.first_token, first or 0).items():
        if metadata.get(key) != value and shard.rows:
            raise damaged(path, f"it has {key} {metadata.get(key)}, where the manifest gives {value}")
