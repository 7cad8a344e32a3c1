"""Join finished parts into the dataset: renumber their shards in place, move them, and commit once.

Until that commit every step can be taken again, and after it only litter is left.
"""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from copy import deepcopy
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path

from msgspec.structs import replace

from streamtok import __version__, digest, machine
from streamtok.errors import InputError, MachineError, StreamtokError, TryAgainError
from streamtok.options import Run, read_options
from streamtok.pipeline.child import become_worker
from streamtok.pipeline.convert import describe
from streamtok.pipeline.parts.planning import (
    PartsPlan,
    is_done,
    is_running,
    open_plan,
    part_folder,
    part_state,
    remove_plan,
    way_out,
)
from streamtok.pipeline.pool import main_hidden
from streamtok.records import Position, Reject, Source
from streamtok.report import Report
from streamtok.samples import count_into
from streamtok.store.ipc import IdPlace
from streamtok.store.manifest import (
    UNNUMBERED,
    Checkpoint,
    RunEntry,
    Shard,
    read_log,
    read_manifest,
    shard_path,
    work_folder,
)
from streamtok.store.renumber import Move, renumber
from streamtok.store.shards import ShardWriter
from streamtok.store.store import Store, open_store
from streamtok.units import GIB, MIB

Renumbering = Callable[[Sequence[Move]], Iterable[int]]  # the new checksum of each shard

_WORKER_PAYS_FROM = 2 * GIB  # of shards
_WORKER_BYTES = 64 * MIB


def merge(out: str | os.PathLike[str], *, workers: int | None = None) -> Report:
    """Join the parts that `convert(part=...)` wrote into `out`. With none waiting, it changes nothing.

    `workers` is the number of processes that renumber shards; by default, as many as pay.
    """
    started, folder, report = time.time(), Path(out), Report(os.fspath(out))
    try:
        workers = read_options(Run, {"workers": workers}).workers
        read_manifest(folder)
        try:
            with open_store(folder) as store:
                before = store.manifest.state
                try:
                    if plan := open_plan(store):
                        merge_parts(store, plan, partial(_renumber_here, workers))
                    report.advice = [f"Merged {plan.count:,} parts." if plan else "No parts were waiting."]
                finally:
                    describe(report, store.manifest.state, before)
                    report.seconds = time.time() - started
        except OSError as error:
            raise MachineError.from_os_error(error, out) from error
    except StreamtokError as error:
        error.report = report
        raise
    return report


def merge_parts(store: Store, plan: PartsPlan, renumbering: Renumbering) -> None:
    out = store.folder
    parts = _finished_parts(out, plan)
    state = deepcopy(store.manifest.state)
    *firsts, state.samples = accumulate((part.samples - UNNUMBERED for part in parts), initial=state.samples)
    moves = _moves(store, parts, firsts)
    for move in moves:
        _bring_back(out, move)
    store.tidy()
    _log_sources(store, parts, firsts)

    checksums = renumbering(moves)
    shards = [replace(move.new, checksum=checksum) for move, checksum in zip(moves, checksums, strict=True)]
    for move in moves:
        move.path.replace(shard_path(work_folder(out), move.new.index))
    if not shards:
        writer = ShardWriter(out, store.manifest)
        writer.finish()
        shards = writer.closed

    for part in parts:
        state.rejected += part.rejected
        count_into(state.tally, part.tally)
    store.log(
        RunEntry(
            index=state.runs,
            started=round(plan.started, 3),
            seconds=round(time.time() - plan.started, 3),
            first_sample=firsts[0],
            new_samples=state.samples - firsts[0],
            new_tokens=sum(shard.tokens for shard in shards),
            finished=True,
            version=__version__,
        )
    )
    state.runs, state.sources, state.unfinished = state.runs + 1, plan.sources, False
    store.commit(state, shards)
    store.publish()
    remove_plan(out)


def _finished_parts(out: Path, plan: PartsPlan) -> list[Checkpoint]:
    running = [index for index in range(plan.count) if is_running(out, index)]
    parts = [part_state(out, index) for index in range(plan.count)]
    if missing := [index for index, part in enumerate(parts) if not is_done(part) and index not in running]:
        others = f" (and still running: {_ranges(running)})" if running else ""
        raise TryAgainError(
            f"{out} lacks {len(missing)} of its {plan.count} parts: {_ranges(missing)}{others}. "
            f"Run convert with --part I/{plan.count} for each, and merge again."
        )
    if running:
        raise TryAgainError(f"parts of {out} are still running: {_ranges(running)}. Merge when they have ended.")
    return parts


def _ranges(numbers: Sequence[int]) -> str:
    """Like 0-3,7, which `sbatch --array` takes."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _moves(store: Store, parts: Sequence[Checkpoint], firsts: Sequence[int]) -> list[Move]:
    state, ids = store.manifest.state, IdPlace.of(store.manifest.arrow_schema)
    moves: list[Move] = []
    rows, tokens = state.rows, state.tokens
    for index, (part, first) in enumerate(zip(parts, firsts, strict=True)):
        folder = part_folder(store.folder, index)
        for old in read_log(folder, part, Shard):
            if old.rows:
                new = replace(
                    old,
                    index=state.shards + len(moves),
                    first_row=rows + old.first_row,
                    first_token=tokens + old.first_token,
                    least_sample=old.least_sample - UNNUMBERED + first,
                    greatest_sample=old.greatest_sample - UNNUMBERED + first,
                )
                moves.append(Move(shard_path(folder.absolute(), old.index), old, new, ids))
        rows, tokens = rows + part.rows, tokens + part.tokens
    return moves


def _bring_back(out: Path, move: Move) -> None:
    """An interrupted merge may have moved the shard already, to where tidying would remove it."""
    if move.path.exists():
        return
    for folder in (work_folder(out), out):
        if (path := shard_path(folder, move.new.index)).exists():
            path.replace(move.path)
            return
    raise InputError(f"{move.path} is missing. Delete {move.path.parent}, and convert that part again.")


def _log_sources(store: Store, parts: Sequence[Checkpoint], firsts: Sequence[int]) -> None:
    """Log the sources and rejects as one machine would have. Only a part's first file can continue another part's."""
    last: Source | None = None
    for index, (part, first) in enumerate(zip(parts, firsts, strict=True)):
        folder, shift, shared = part_folder(store.folder, index), first - UNNUMBERED, last
        for source in read_log(folder, part, Source):
            if last and last.index != source.index:
                _refuse_all_bad(last, store.folder)
            if shared and shared.index == source.index:
                source = _continued(shared.position, source)
            loose_sample = source.loose_sample + shift if source.loose_sample >= UNNUMBERED else source.loose_sample
            last = replace(source, first_sample=source.first_sample + shift, loose_sample=loose_sample)
            store.log(last)
        for reject in read_log(folder, part, Reject):
            lines = shared.position.lines if shared and shared.name == reject.source else 0
            store.log(replace(reject, line=lines + reject.line, sample_id=reject.sample_id + shift))
    if last:
        _refuse_all_bad(last, store.folder)


def _continued(before: Position, source: Source) -> Source:
    def absolute(position: Position) -> Position:
        return replace(
            position,
            digest=digest.add(before.digest, position.digest),
            lines=before.lines + position.lines,
            records=before.records + position.records,
            rejected=before.rejected + position.rejected,
        )

    return replace(
        source,
        position=absolute(source.position),
        first_record=before.records + source.first_record,
        loose_start=source.loose_start and absolute(source.loose_start),
    )


def _refuse_all_bad(source: Source, out: Path) -> None:
    """No part can tell this of a file that it shares."""
    if 0 < source.position.records == source.position.rejected:
        raise InputError(
            f"{source.name}: all {source.position.records} records are bad; the reasons are in each part's "
            f"rejects.jsonl. Mend the file or the options, and {way_out(out)}."
        )


def _renumber_here(workers: int | None, moves: Sequence[Move]) -> Iterable[int]:
    if workers is None:
        here = machine.inspect_machine()
        worthwhile = sum(move.old.size for move in moves) // _WORKER_PAYS_FROM
        workers = min(here.cores, worthwhile, here.available_bytes // 2 // _WORKER_BYTES)
    if not (workers and moves):
        return map(renumber, moves)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=become_worker)
    try:
        with main_hidden():
            checksums = pool.map(renumber, moves, chunksize=1 + len(moves) // (64 * workers))
        return list(checksums)
    except BrokenProcessPool:
        raise MachineError("a process that renumbers shards was killed. Run the same command again.") from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
