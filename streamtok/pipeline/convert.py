"""A run of `convert`: find what is new, and have it written. With nothing new, nothing heavy is imported."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from msgspec.structs import replace

from streamtok.encode.spec import locate
from streamtok.errors import InputChangedError, MismatchError, TryAgainError, UsageError
from streamtok.pipeline.job import Job, match_dataset
from streamtok.pipeline.survey import Survey, missing_sources, survey
from streamtok.records import Input, Source
from streamtok.report import Report
from streamtok.sources.find import Listing, find_inputs
from streamtok.store.manifest import (
    Checkpoint,
    Manifest,
    find_manifest,
    parts_folder,
    read_log,
    read_sources,
    tokenizer_folder,
)
from streamtok.store.store import Store, open_store

_TRIES = 4


def convert(job: Job, out: Path, report: Report) -> None:
    """Fills `report`, on failure too."""
    if found := find_manifest(out):
        describe(report, found.state, found.state)  # for a run that is refused
    with open_store(out) as store:
        if parts_folder(out).exists():
            from streamtok.pipeline.parts.planning import refuse_unmerged

            refuse_unmerged(store)
        before = store.found.state if store.found and not job.run.overwrite else Checkpoint()
        try:
            _convert_until_still(job, store, report)
        finally:
            if store.found:
                describe(report, store.found.state, before)
            report.seconds = time.time() - job.started


def describe(report: Report, state: Checkpoint, before: Checkpoint) -> None:
    report.samples, report.rows, report.tokens = state.samples, state.rows, state.tokens
    report.rejected, report.shards, report.counts = state.rejected, state.shards, dict(state.tally)
    report.finished = not state.unfinished
    for name in ("samples", "rows", "tokens", "rejected"):
        setattr(report, f"new_{name}", max(0, getattr(state, name) - getattr(before, name)))


def _convert_until_still(job: Job, store: Store, report: Report) -> None:
    """A file that is rotated or rewritten under the reader sends the run back to its last commit."""
    spec, continues = match_dataset(job, store.folder, store.found)
    if continues:
        store.tidy()
    first_manifest = store.found
    moving: set[str] = set()
    for _ in range(_TRIES):
        listing = list_inputs(job, store.folder, store.found if continues else None)
        if moving:
            listing.inputs = [replace(found, young=True) if found.path in moving else found for found in listing.inputs]
        try:
            if continues:
                work = survey_dataset(job, store, listing, report)
            else:
                work = survey_afresh(job, store.folder, store.found, listing)
            note_survey(report, work, listing)
            if continues and not work.todo and not store.manifest.state.unfinished:
                _commit_notes(store, work)
            else:
                from streamtok.pipeline.launch import write_dataset

                spec = spec or locate(str(tokenizer_folder(store.folder)))
                plans = _plans(store, work) if continues else [work.todo]
                write_dataset(job, store, spec, work, plans, listing.feeds, report, create=not continues)
        except InputChangedError as error:
            moving.add(str(error))
            if any(found.once for found in listing.inputs):
                break
            continues = continues or store.found is not first_manifest
        else:
            report.newly_skipped = sorted(set(report.skipped).difference(store.read_list("skipped")))
            if report.newly_skipped:
                store.write_list("skipped", report.skipped)
            return
    raise would_not_hold_still(", ".join(sorted(moving)))


def would_not_hold_still(names: object) -> TryAgainError:
    return TryAgainError(f"{names} changed while it was read. Run again, perhaps with --min-age.")


def list_inputs(job: Job, folder: Path, manifest: Manifest | None) -> Listing:
    """A name that leads nowhere is a mistake, unless the dataset has converted it: then that file has expired."""
    given = job.inputs if isinstance(job.inputs, list | tuple) else [job.inputs]
    absent = {
        place: os.path.abspath(item)  # noqa: PTH100
        for place, item in enumerate(given if manifest else ())
        if isinstance(item, str | os.PathLike) and not os.path.exists(item)  # noqa: PTH110
    }
    if not (manifest and absent):
        return find_inputs(job.inputs, job.content, folder, job.run.min_age)
    expired = set(absent.values()).intersection(source.name for source in read_log(folder, manifest.state, Source))
    given = [item for place, item in enumerate(given) if absent.get(place) not in expired]
    return find_inputs(given, job.content, folder, job.run.min_age)


def note_survey(report: Report, work: Survey, listing: Listing) -> None:
    report.files, report.skipped, report.waiting = len(work.todo), listing.skipped, work.waiting
    report.copies |= work.copies
    report.extended |= work.extended


def survey_afresh(job: Job, folder: Path, old: Manifest | None, listing: Listing) -> Survey:
    if listing.fruitless or not listing.inputs:
        skipped = f" Skipped: {', '.join(listing.skipped[:3])}; --format takes such files." if listing.skipped else ""
        raise UsageError(" ".join(listing.fruitless or ["no input was given."]) + skipped)
    if old:
        _refuse_loss(folder, old, listing.inputs)
    return survey(listing.inputs, {}, None, job.content)


def _refuse_loss(folder: Path, old: Manifest, inputs: Sequence[Input]) -> None:
    if missing := missing_sources(inputs, read_sources(folder, old.state), old.content):
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise MismatchError(
            f"--overwrite would lose tokens that cannot be made again: {missing[0].name}{more} went into {folder} "
            f"and is gone. Convert into a new folder, or delete {folder} yourself."
        )


def survey_dataset(job: Job, store: Store, listing: Listing, report: Report) -> Survey:
    work, state = survey_known(job, store.folder, store.manifest, listing, report)
    if state is not store.manifest.state:
        store.withdraw()
    return work


def survey_known(
    job: Job, folder: Path, manifest: Manifest, listing: Listing, report: Report
) -> tuple[Survey, Checkpoint]:
    """What is left to do, and the commit to go on from. Nothing is written."""
    state = manifest.state
    known = read_sources(folder, state)
    work = survey(listing.inputs, known, state.current, job.content)
    cut_off = next((source for source in work.gone if source.index == state.current), None)
    if cut_off and manifest.fallback:
        # The last shards came from an archive that was never checked to its end, and now never will be.
        # They may hold the end of earlier files too.
        kept = {source.index: source.position for source in read_log(folder, manifest.fallback, Source)}
        withdrawn = {index: source for index, source in known.items() if source.position != kept.get(index)}
        lost = [source.name for source in missing_sources(listing.inputs, withdrawn, job.content)]
        result = survey_known(job, folder, replace(manifest, state=manifest.fallback, fallback=None), listing, report)
        report.abandoned += [name for name in lost if name not in report.abandoned]
        return result
    work.refuse_conflicts()
    if cut_off and cut_off.position.inside:
        raise MismatchError(
            f"{cut_off.name} is not among the inputs, and the last run stopped within one of its samples. "
            "Convert into a new folder, or put the file back."
        )
    report.abandoned += [cut_off.name] if cut_off and cut_off.name not in report.abandoned else []
    return work, state


def _plans(store: Store, work: Survey) -> list[list[Input]]:
    """An interrupted run's files, in their recorded order, make a plan of their own before any others."""
    state = store.manifest.state
    if not state.unfinished:
        return [work.todo]
    # Files that the interrupted run had done with, and that have grown since, wait for the next plan.
    places = {name: place for place, name in enumerate(store.read_plan()) if place >= state.plan_done}

    def place(found: Input) -> int | None:
        if found.name in work.resumed and work.resumed[found.name].index == state.current:
            return -1
        return places.get(work.former_names.get(found.name, found.name))

    recorded = sorted((found for found in work.todo if place(found) is not None), key=lambda found: place(found) or 0)
    added = [found for found in work.todo if place(found) is None]
    return [recorded, added] if added and (recorded or state.carry) else [recorded + added]


def _commit_notes(store: Store, work: Survey) -> None:
    if work.notes:
        for source in work.notes:
            store.log(source)
        store.commit(deepcopy(store.manifest.state))
