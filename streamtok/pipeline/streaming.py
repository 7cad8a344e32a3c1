"""The pipeline with nothing written: rows go to the caller."""

from __future__ import annotations

import logging
from collections.abc import Iterator

import pyarrow as pa

from streamtok.encode.spec import locate
from streamtok.errors import InputChangedError, MachineError, UsageError
from streamtok.pipeline.convert import would_not_hold_still
from streamtok.pipeline.crew import Crew
from streamtok.pipeline.flow import Flow
from streamtok.pipeline.job import Job
from streamtok.pipeline.ledger import Ledger
from streamtok.pipeline.survey import survey
from streamtok.pipeline.workload import measure
from streamtok.records import Reject
from streamtok.sources import formats
from streamtok.sources.find import find_inputs
from streamtok.store.manifest import Checkpoint

_log = logging.getLogger("streamtok")


def stream(job: Job) -> Iterator[pa.RecordBatch]:
    try:
        yield from _rows(job)
    except InputChangedError as error:
        raise would_not_hold_still(error) from None
    except OSError as error:
        raise MachineError.from_os_error(error, "the input") from error


def _rows(job: Job) -> Iterator[pa.RecordBatch]:
    content = job.content
    spec = locate(job.tokenizer, hold=True)
    listing = find_inputs(job.inputs, content, None, job.run.min_age)
    if listing.fruitless:
        raise UsageError(" ".join(listing.fruitless))
    for name in listing.skipped:
        _log.warning("skipped %r: it has no data extension", name)
    work = survey(listing.inputs, {}, None, content)
    for name in work.waiting:
        _log.warning("skipped %r: it is still being written", name)
    load = measure(work.readings(work.todo), content)
    kept = formats.kept_schema(work.readings(work.todo), content, listing.feeds)
    with Crew(spec, content, job.run, job.caller_bytes) as crew:
        recipe = crew.start(load._replace(whole_bytes=0), kept).recipe
        recipe.schema(kept)
        flow = Flow(crew, recipe, Ledger(Checkpoint(), content, job.run, _warn_of_rejects), listing.feeds)
        yield from flow.rows(work.readings(work.todo))


def _warn_of_rejects(entry: object) -> None:
    if isinstance(entry, Reject):
        _log.warning("skipped sample %d, %r line %d: %r", entry.sample_id, entry.source, entry.line, entry.reason)
