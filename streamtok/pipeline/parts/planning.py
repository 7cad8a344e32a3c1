"""The one plan that all parts work from. The first part to arrive makes it, and a merge ends it.

OUT/_streamtok/parts/ holds plan.json, shares.jsonl with what each part converts, and a small dataset for each part.
OUT's own manifest pins the options, the tokenizer and the columns. Whoever changes the plan holds OUT's lock.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace as with_fields
from itertools import accumulate, chain
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from streamtok.encode.spec import locate
from streamtok.errors import InputError, MismatchError, TryAgainError, UsageError
from streamtok.pipeline.convert import list_inputs, note_survey, survey_afresh, survey_dataset
from streamtok.pipeline.job import Job, match_dataset
from streamtok.pipeline.parts.cut import Share, divide
from streamtok.pipeline.survey import Survey
from streamtok.pipeline.workload import measure
from streamtok.records import Input, Reading, Source
from streamtok.report import Report
from streamtok.store import durable
from streamtok.store.lock import locked
from streamtok.store.manifest import (
    META,
    UNNUMBERED,
    Checkpoint,
    find_manifest,
    parts_folder,
    read_log,
    read_manifest,
    tokenizer_folder,
)
from streamtok.store.store import Store


class PartsPlan(Struct, frozen=True):
    runs: int  # of the dataset before the merge, which adds one
    sources: int  # of the dataset after it
    started: float
    given: int  # hash of the inputs as they were named
    budget: int  # that the job was found to fit in
    offsets: list[int]  # where each part's lines of shares.jsonl begin, and where the last end
    weights: list[int]  # roughly each part's bytes of text

    @property
    def count(self) -> int:
        return len(self.weights)


def part_folder(out: Path, index: int) -> Path:
    return parts_folder(out) / str(index)


def part_state(out: Path, index: int) -> Checkpoint:
    manifest = find_manifest(part_folder(out, index))
    return manifest.state if manifest else Checkpoint(samples=UNNUMBERED)


def is_done(state: Checkpoint) -> bool:
    return state.runs > 0 and not state.unfinished


def is_running(out: Path, index: int) -> bool:
    try:
        with suppress(FileNotFoundError), locked(part_folder(out, index) / META / "lock", out):
            pass
    except TryAgainError:
        return True
    return False


def named_inputs(job: Job) -> list[str]:
    """The inputs, named so that another machine finds them."""
    given = [job.inputs] if isinstance(job.inputs, str | os.PathLike) else job.inputs
    if not isinstance(given, Sequence) or not all(
        isinstance(item, str | os.PathLike) and item != "-" for item in given
    ):
        raise _one_shot("standard input, an iterator or an object")
    names = [os.fsdecode(item) for item in given]
    return [name if "://" in name else os.path.abspath(name) for name in names]  # noqa: PTH100


def given_hash(job: Job) -> int:
    return xxh3_64_intdigest(os.fsencode("\0".join(name.partition("?")[0] for name in named_inputs(job))))


def way_out(out: Path) -> str:
    return f"delete {parts_folder(out)} to give up what the parts have converted"


def read_plan(out: Path) -> PartsPlan | None:
    path = parts_folder(out) / "plan.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=PartsPlan)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}. Restore it, or {way_out(out)}.") from None


def read_shares(out: Path, plan: PartsPlan, index: int) -> list[Share]:
    start, end = plan.offsets[index : index + 2]
    with (parts_folder(out) / "shares.jsonl").open("rb") as file:
        file.seek(start)
        return msgspec.json.Decoder(Share).decode_lines(file.read(end - start))


def was_listed(out: Path, now: Input) -> bool:
    """Whether a file of this size and time was planned or converted under another name. A rename keeps both."""
    with (parts_folder(out) / "shares.jsonl").open("rb") as lines:
        planned = (share.reading.input for share in map(msgspec.json.Decoder(Share).decode, lines))
        files: Iterable[Input | Source] = chain(planned, read_log(out, read_manifest(out).state, Source))
        return any((file.size, file.mtime_ns) == (now.size, now.mtime_ns) and file.name != now.name for file in files)


def open_plan(store: Store) -> PartsPlan | None:
    """The plan that awaits a merge. What a merged or half-written one left behind is removed."""
    plan = read_plan(store.folder)
    if plan and store.found and store.manifest.state.runs == plan.runs:
        return plan
    if plan and store.found:
        store.publish()
    remove_plan(store.folder)
    return None


def remove_plan(out: Path) -> None:
    folder = parts_folder(out)
    if folder.exists():
        (folder / "plan.json").unlink(missing_ok=True)
        durable.sync(folder)
        shutil.rmtree(folder)


def refuse_unmerged(store: Store) -> None:
    if plan := open_plan(store):
        raise unmerged(store.folder, plan)


def unmerged(out: Path, plan: PartsPlan) -> MismatchError:
    return MismatchError(
        f"{out} is being converted in {plan.count} parts. Finish them (--part I/{plan.count}, or --ray) and run "
        f"`streamtok merge {out}`; or {way_out(out)}."
    )


def join_plan(job: Job, store: Store) -> PartsPlan | None:
    """The open plan, if there is one. It must be this job's, unless no part has got anywhere with it."""
    plan, out = open_plan(store), store.folder
    if plan is None:
        return None
    if job.run.overwrite:
        raise MismatchError(f"{out} has parts that are not merged. Drop --overwrite to finish them, or {way_out(out)}.")
    try:
        if job.run.part and job.run.part[1] != plan.count:
            raise MismatchError(
                f"{out} is being converted in {plan.count} parts, not {job.run.part[1]}. "
                f"Finish those and merge them, or {way_out(out)}."
            )
        # What parts have converted is not in the dataset's count of samples, and needs protecting too.
        match_dataset(job, out, replace(store.manifest, state=Checkpoint(samples=1)))
    except MismatchError:
        if _is_begun(out, plan):
            raise
        remove_plan(out)
        return None
    return plan


def make_plan(job: Job, store: Store, count_for: Callable[[int], int], report: Report) -> PartsPlan | None:
    """Settle what is new, and divide it. None if nothing is."""
    out = store.folder
    spec, continues = match_dataset(job, out, store.found)
    listing = list_inputs(job, out, store.found if continues else None)
    if once := next((found for found in listing.inputs if found.once), None):
        raise _one_shot(once.name)
    if continues:
        if store.manifest.state.carry:
            raise MismatchError(f"a run into {out} was interrupted. Finish it first: drop --part and --ray.")
        store.tidy()
    work = survey_dataset(job, store, listing, report) if continues else survey_afresh(job, out, store.found, listing)
    note_survey(report, work, listing)

    needs_writing = bool(work.todo) or not continues or store.manifest.state.unfinished
    if needs_writing:
        from streamtok.pipeline.launch import write_dataset

        # This tries the options, the tokenizer and the budget, and starts the dataset. With no input left to
        # divide, it also ends it.
        trial = with_fields(job, run=with_fields(job.run, cores=job.run.cores or 1, max_time=None))
        if job.run.part:
            trial = with_fields(trial, run=with_fields(trial.run, workers=None))
        spec = spec or locate(str(tokenizer_folder(out)))
        write_dataset(trial, store, spec, work, [] if work.todo else [[]], {}, report, create=not continues)
    else:
        for source in work.notes:
            store.log(source)
    if work.todo or (work.notes and not needs_writing):
        state = deepcopy(store.manifest.state)
        state.unfinished = bool(work.todo)
        store.commit(state)
    report.newly_skipped = sorted(set(report.skipped).difference(store.read_list("skipped")))
    if report.newly_skipped:
        store.write_list("skipped", report.skipped)
    if not work.todo:
        return None
    assert report.plan
    budget, report.plan = report.plan["budget"], None
    return _write_plan(job, store, work, count_for, budget)


def _write_plan(job: Job, store: Store, work: Survey, count_for: Callable[[int], int], budget: int) -> PartsPlan:
    state, content = store.manifest.state, job.content
    readings, sources = [], state.sources
    for reading in work.readings(work.todo):
        if reading.source.index < 0:
            reading, sources = replace(reading, source=replace(reading.source, index=sources)), sources + 1
        readings.append(reading)

    def weigh(reading: Reading) -> int:
        return max(1, measure([reading], content).text_bytes)

    weights = list(map(weigh, readings))
    parts = divide(readings, weights, count_for(sum(weights)), content)
    if not job.run.part:
        parts = [shares for shares in parts if shares]
    whole = {reading.source.index: weight for reading, weight in zip(readings, weights, strict=True)}
    weights = [
        sum(whole[s.reading.source.index] if s.reading.stop is None else weigh(s.reading) for s in shares)
        for shares in parts
    ]
    texts = [msgspec.json.Encoder().encode_lines(map(_portable, shares)) for shares in parts]
    offsets = [0, *accumulate(map(len, texts))]
    plan = PartsPlan(state.runs, sources, time.time(), given_hash(job), budget, offsets, weights)

    folder = parts_folder(store.folder)
    remove_plan(store.folder)
    folder.mkdir()
    durable.sync(folder.parent)
    durable.replace(folder / "shares.jsonl", texts)
    durable.replace(folder / "plan.json", [msgspec.json.encode(plan)])
    return plan


def _portable(share: Share) -> Share:
    """A path that is not the name may hold credentials: the part finds it again among its own inputs.

    An inode need not mean anything on another machine.
    """
    found = share.reading.input
    found = replace(found, path=found.path if found.path == found.name else "", inode=0)
    return replace(share, reading=replace(share.reading, input=found))


def _is_begun(out: Path, plan: PartsPlan) -> bool:
    states = (part_state(out, index) for index in range(plan.count))
    return any(
        state.samples > UNNUMBERED or is_done(state) or is_running(out, index) for index, state in enumerate(states)
    )


def _one_shot(what: str) -> UsageError:
    return UsageError(f"--part and --ray need files, and {what} can be read only once. Save it to a file first.")
