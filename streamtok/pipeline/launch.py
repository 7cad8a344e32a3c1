"""Start a crew and the dataset, and hand both to the run loop. The crew chooses when NumPy and Arrow are imported."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from streamtok import machine
from streamtok.encode.spec import TokenizerSpec
from streamtok.pipeline.crew import Crew
from streamtok.pipeline.job import Job, settings_hash
from streamtok.pipeline.survey import Survey
from streamtok.pipeline.workload import measure
from streamtok.records import Input
from streamtok.report import Report
from streamtok.sources import formats
from streamtok.store.manifest import FORMAT_VERSION, Checkpoint, Manifest, TokenizerRecord, encode_schema
from streamtok.store.store import Store

if TYPE_CHECKING:
    import pyarrow as pa

    from streamtok.rows.recipe import Recipe


def write_dataset(
    job: Job,
    store: Store,
    spec: TokenizerSpec,
    work: Survey,
    plans: Sequence[Sequence[Input]],
    feeds: Mapping[str, Any],
    report: Report,
    *,
    create: bool,
) -> None:
    """Nothing in the folder changes until the options, the tokenizer and the budget are known to be good."""
    content = job.content
    load = measure(work.readings(work.todo), content)
    kept = formats.kept_schema(work.readings(work.todo), content, feeds) if create else store.manifest.kept_schema
    with Crew(spec, content, job.run, job.caller_bytes) as crew:
        recipe = crew.start(load, kept).recipe
        report.plan, report.advice = asdict(crew.plan), crew.advice
        from streamtok.pipeline.writing import Writing

        if create:
            store.create(new_manifest(spec, recipe, kept), spec.save)
        for source in work.notes:
            store.log(source)
        writing = Writing(job, store, crew, recipe, feeds, load.stored_bytes)
        try:
            for plan in plans:
                writing.run(work.readings(plan), (found.name for found in plan), last=plan is plans[-1])
        finally:
            report.text_bytes += writing.ledger.text_bytes
            report.replaced_workers += crew.replaced_workers
        if not (job.run.part or job.run.ray or job.run.ray_address):  # after those, more work follows
            machine.never_free(crew)


def new_manifest(spec: TokenizerSpec, recipe: Recipe, kept: pa.Schema | None) -> Manifest:
    settings = settings_hash(spec, recipe.content)
    name = os.fsencode(spec.name).decode(errors="backslashreplace")
    return Manifest(
        format_version=FORMAT_VERSION,
        content=recipe.content,
        tokenizer=TokenizerRecord(name, spec.digest, settings, recipe.end_id, recipe.pad_id),
        schema=encode_schema(recipe.schema(kept)),
        state=Checkpoint(),
    )
