"""Convert one part: the usual pipeline over its shares of the input, into a small dataset of its own."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from streamtok import digest
from streamtok.encode.spec import locate
from streamtok.errors import InputChangedError, InputError, MismatchError, TryAgainError, UsageError
from streamtok.options import Content
from streamtok.pipeline.convert import describe, list_inputs
from streamtok.pipeline.job import Job
from streamtok.pipeline.parts import planning
from streamtok.pipeline.parts.cut import Share, seal_of
from streamtok.pipeline.parts.planning import PartsPlan, is_done, part_folder, way_out
from streamtok.pipeline.survey import Survey
from streamtok.records import Input, Reading, Source
from streamtok.report import Report
from streamtok.sources import formats
from streamtok.sources.find import stat_input
from streamtok.sources.identity import prefix_digests
from streamtok.sources.stored import has_changed
from streamtok.sources.windows import open_window
from streamtok.store import durable
from streamtok.store.lock import locked
from streamtok.store.manifest import META, UNNUMBERED, Checkpoint, read_manifest, read_sources, tokenizer_folder
from streamtok.store.store import Store, open_store, refuse_foreign


def convert_in_parts(job: Job, out: Path, report: Report) -> None:
    planning.named_inputs(job)
    if job.run.part is None:
        from streamtok.pipeline.parts.cluster import convert_on_ray

        convert_on_ray(job, out, report)
    elif job.run.ray or job.run.ray_address:
        raise UsageError("--part does not go with --ray, which makes parts of its own. Give one.")
    elif job.run.overwrite:
        raise UsageError(f"--part does not go with --overwrite: one part would undo the others. Delete {out} first.")
    else:
        _convert_given_part(job, out, *job.run.part, report)


def _convert_given_part(job: Job, out: Path, index: int, count: int, report: Report) -> None:
    refuse_foreign(out)
    (out / META).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # Parts queue for the dataset's lock, which anything else is refused at once.
        with locked(out / META / "queue", out, wait=True), open_store(out) as store:
            plan = planning.join_plan(job, store) or planning.make_plan(job, store, lambda _: count, report)
            if plan is None:
                describe(report, store.manifest.state, store.manifest.state)
                return
            part = stack.enter_context(open_part(out, index))
        convert_part(job, out, plan, index, part, report)
    report.advice = [f"Part {index}/{count} is done. When all {count} are, run `streamtok merge {out}`."]


@contextmanager
def open_part(out: Path, index: int, *, wait: bool = False) -> Iterator[Store]:
    folder = part_folder(out, index)
    for path in (folder, folder / META):
        path.mkdir(exist_ok=True)
    with locked(folder / META / "lock", f"part {index} of {out}", wait=wait), closing(Store(folder)) as store:
        yield store


def convert_part(job: Job, out: Path, plan: PartsPlan, index: int, store: Store, report: Report) -> None:
    """Fills `report`, on failure too, with the part's own counts."""
    report.out = str(store.folder)
    if store.found is None:
        store.create(replace(read_manifest(out), state=Checkpoint(samples=UNNUMBERED)), lambda _: None)
        durable.sync(store.folder.parent)
    before = store.manifest.state
    try:
        shares = _located(planning.read_shares(out, plan, index), job, out, plan)
        if not is_done(before):
            _write(job, out, shares, store, report)
    except InputChangedError as error:
        raise MismatchError(
            f"{error} is gone, or is not the file that the parts were planned on. Put that back, or {way_out(out)}."
        ) from None
    except TryAgainError:
        raise TryAgainError(f"part {index} stopped before its end. The same command continues.") from None
    finally:
        describe(report, store.manifest.state, before)
        report.samples -= UNNUMBERED
        report.seconds = time.time() - job.started


@dataclass
class _Rest(Survey):
    """What a part has left to do."""

    by_name: dict[str, Reading] = field(default_factory=dict)

    def readings(self, inputs: Iterable[Input]) -> Iterator[Reading]:
        return (self.by_name[found.name] for found in inputs)


def _write(job: Job, out: Path, shares: list[Share], store: Store, report: Report) -> None:
    if not shares:
        store.commit(Checkpoint(samples=UNNUMBERED, runs=1))
        return
    from streamtok.pipeline.launch import write_dataset

    store.tidy()
    state = store.manifest.state
    logged = read_sources(store.folder, state)
    rest = _Rest()
    for share in shares:
        source = logged.get(share.reading.source.index)
        if source is None or source.index == state.current:
            reading = _checked(share, source or share.reading.source, job.content, out)
            rest.todo.append(reading.input)
            rest.by_name[reading.input.name] = reading
    report.files = len(rest.todo)
    write_dataset(job, store, locate(str(tokenizer_folder(out))), rest, [rest.todo], {}, report, create=False)


def _located(shares: list[Share], job: Job, out: Path, plan: PartsPlan) -> list[Share]:
    """The shares, with their paths. Inputs are listed only if need be: there may be many, and many parts."""
    if plan.given == planning.given_hash(job) and all(share.reading.input.path for share in shares):
        return shares
    paths = {found.name: found.path for found in list_inputs(job, out, read_manifest(out)).inputs}
    located = []
    for share in shares:
        found = share.reading.input
        if found.name not in paths:
            raise MismatchError(
                f"the parts of {out} were planned on {found.name}, which is not among these inputs. "
                f"Give every part the same inputs, or {way_out(out)}."
            )
        located.append(replace(share, reading=replace(share.reading, input=replace(found, path=paths[found.name]))))
    return located


def _checked(share: Share, source: Source, content: Content, out: Path) -> Reading:
    """Where to go on from. A file that has changed since the plan must still hold what was, or is, shared out."""
    reading = replace(share.reading, source=source)
    found, position = reading.input, source.position
    if not has_changed(found):
        return reading
    if reading.stop is None and not (position.offset or position.records):
        # Nothing rests on this file yet. If it has not just grown, it is taken as it is now.
        now = stat_input(found.path)
        if now is None or planning.was_listed(out, now):  # gone, or rotated
            raise InputChangedError(found.name)
        grown = now.size > found.size and formats.can_read_while_written(found, content)
        return reading if grown else replace(reading, input=replace(now, young=found.young))
    with suppress(InputError), open_window(found, content) as window:
        sealed = reading.stop is None or seal_of(window, reading) == share.seal
        if sealed and position.offset == reading.origin:
            return reading
        digests = dict(prefix_digests(window, (reading.origin, position.offset))) if sealed else {}
        if digests and digests.get(position.offset) == digest.add(digests[reading.origin], position.digest):
            return reading
    raise InputChangedError(found.name)
