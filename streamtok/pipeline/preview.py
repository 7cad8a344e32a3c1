"""A dry run: what would be converted, and estimates from converting a little of it in memory."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from streamtok.columns import row_bytes
from streamtok.encode.spec import locate
from streamtok.pipeline.convert import describe, list_inputs, note_survey, survey_afresh, survey_known
from streamtok.pipeline.crew import Crew
from streamtok.pipeline.flow import Flow
from streamtok.pipeline.job import Job, match_dataset
from streamtok.pipeline.ledger import Ledger
from streamtok.pipeline.parts.planning import read_plan, unmerged
from streamtok.pipeline.workload import measure
from streamtok.records import Reading
from streamtok.report import Report
from streamtok.rows.recipe import Recipe
from streamtok.sources import formats
from streamtok.store.manifest import Checkpoint, find_manifest, tokenizer_folder
from streamtok.store.shards import token_count
from streamtok.store.store import refuse_foreign
from streamtok.units import MIB

_TRIAL_FILES = 8
_TRIAL_BYTES = 64 * MIB
_TRIAL_SECONDS = 4
_ROWS_SHOWN = 3
_TOKENS_SHOWN = 64


def preview(job: Job, out: Path, report: Report) -> None:
    content = job.content
    refuse_foreign(out)
    manifest = find_manifest(out)
    in_parts = job.run.part or job.run.ray or job.run.ray_address
    if manifest and not in_parts and (plan := read_plan(out)) and plan.runs == manifest.state.runs:
        raise unmerged(out, plan)
    spec, continues = match_dataset(job, out, manifest)
    listing = list_inputs(job, out, manifest if continues else None)
    if manifest and continues:
        describe(report, manifest.state, manifest.state)
        work, _ = survey_known(job, out, manifest, listing, report)
    else:
        work = survey_afresh(job, out, manifest, listing)
    note_survey(report, work, listing)
    report.preview = {"take": [found.name for found in work.todo], "unchanged": work.unchanged}
    if not work.todo:
        return
    load = measure(work.readings(work.todo), content)
    if manifest and continues:
        kept = manifest.kept_schema
    else:
        kept = formats.kept_schema(work.readings(work.todo), content, listing.feeds)
    with Crew(spec or locate(str(tokenizer_folder(out))), content, job.run, job.caller_bytes) as crew:
        recipe = crew.start(load, kept).recipe
        recipe.schema(kept)
        report.plan, report.advice = asdict(crew.plan), crew.advice
        spread = work.todo[:: -(-len(work.todo) // _TRIAL_FILES)]
        report.preview |= _trial(job, crew, recipe, list(work.readings(spread)), listing.feeds, load.stored_bytes)


def _trial(
    job: Job, crew: Crew, recipe: Recipe, readings: Sequence[Reading], feeds: Mapping[str, Any], total: int | None
) -> dict[str, Any]:
    """Convert the start of each file, and scale what that gave to the file's size, and then to all files."""
    rows: list[list[int]] = []
    sums = dict.fromkeys(("tokens", "disk_bytes", "seconds"), 0.0)
    covered = 0
    crew.submit("hello").result()  # start-up is not part of the rate
    for reading in readings:
        ledger = Ledger(Checkpoint(), job.content, job.run, lambda _: None)
        flow = Flow(crew, recipe, ledger, feeds)
        tokens = size = 0
        started = time.monotonic()
        for batch in flow.rows([reading], partial(_has_had_its_share, ledger, started, len(readings))):
            tokens, size = tokens + token_count(batch), size + int(row_bytes(batch).sum())
            rows += [
                ids.values[:_TOKENS_SHOWN].to_pylist() for ids in batch.column("input_ids")[: _ROWS_SHOWN - len(rows)]
            ]
        stored = formats.estimate(reading, job.content)[0] or 0
        covered += stored
        for name, amount in zip(sums, (tokens, size, time.monotonic() - started), strict=True):
            sums[name] += amount * (stored / max(ledger.stored_bytes, 1) if ledger.source else 1)
    estimates = {name: total and round(amount * total / max(covered, 1)) for name, amount in sums.items()}
    return {"rows": [crew.submit("decode", ids).result() for ids in rows], **estimates}


def _has_had_its_share(ledger: Ledger, started: float, files: int) -> bool:
    return ledger.text_bytes > _TRIAL_BYTES / files or time.monotonic() - started > _TRIAL_SECONDS / files
