"""Convert on Ray: a task for each of many small parts, then the merge. Ray schedules and retries.

Tasks read the inputs and write their parts on the shared file system. Only counts come back to the driver.
"""

from __future__ import annotations

import gc
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from streamtok import machine
from streamtok.errors import BudgetError, MachineError, StreamtokError, TryAgainError
from streamtok.options import Content, Run
from streamtok.pipeline.convert import describe
from streamtok.pipeline.job import Job
from streamtok.pipeline.parts import cluster_session, planning
from streamtok.pipeline.parts.convert import convert_part, open_part
from streamtok.pipeline.parts.merge import merge_parts
from streamtok.pipeline.parts.planning import PartsPlan, is_done, part_state
from streamtok.report import Progress, Report
from streamtok.store.manifest import Checkpoint
from streamtok.store.renumber import Move, renumber
from streamtok.store.store import Store, open_store
from streamtok.units import GIB, MIB, format_size

# Parts depend on the input alone. There are enough that none lags on a thousand cores, but each is large enough
# to repay loading the tokenizer, and small enough to end within minutes.
_WANTED_PARTS = 4096
_LEAST_PART_BYTES = 128 * MIB
_MOST_PART_BYTES = 4 * GIB

_RETRIES = 5  # of a task whose process or node dies
_SHARDS_A_TASK = 16
_POLL_SECONDS = 0.25


def count_parts(text_bytes: int) -> int:
    size = min(max(text_bytes // _WANTED_PARTS, _LEAST_PART_BYTES), _MOST_PART_BYTES)
    return -(-text_bytes // size)


def convert_on_ray(job: Job, out: Path, report: Report) -> None:
    """Fills `report`, on failure too. With nothing new, Ray is not started."""
    cluster_session.require_ray()
    job = replace(job, run=replace(job.run, cores=job.run.workers or 1))
    with open_store(out) as store, ExitStack() as stack:
        before = store.found.state if store.found and not job.run.overwrite else Checkpoint()
        session = cluster_session.Session(job.run.ray_address, stack)
        try:
            if interrupted := planning.join_plan(job, store):
                _finish(job, store, interrupted, session.ray, report)
            if job.run.overwrite:
                session.ray  # noqa: B018  (nothing is deleted for a cluster that cannot be reached)
            if plan := planning.make_plan(job, store, count_parts, report):
                _finish(job, store, plan, session.ray, report)
        finally:
            if store.found:
                describe(report, store.manifest.state, before)
            report.seconds = time.time() - job.started


def _finish(job: Job, store: Store, plan: PartsPlan, ray: Any, report: Report) -> None:
    try:
        _convert_parts(job, store.folder.absolute(), plan, ray, report)
        merge_parts(store, plan, partial(_renumber_on, ray))
    except ray.exceptions.RayError as error:
        raise MachineError(f"Ray gave up: {error}. The same command continues.") from None


def _convert_parts(job: Job, out: Path, plan: PartsPlan, ray: Any, report: Report) -> None:
    run = replace(job.run, memory=job.run.memory or plan.budget)
    _refuse_too_large(run, ray)
    todo = [index for index in range(plan.count) if not is_done(part_state(out, index))]
    task = ray.remote(num_cpus=run.cores, memory=run.memory, max_retries=_RETRIES)(_convert_one)
    shared = ray.put((planning.named_inputs(job), job.content, run, job.started, out))
    waiting = {task.remote(shared, index, index == todo[0]): index for index in todo}
    at_once = min(len(todo), int(ray.cluster_resources().get("CPU", 0)) // (run.cores or 1))
    report.plan = {"budget": run.memory or 0, "workers": at_once * (run.cores or 1), "parts": plan.count}
    total = sum(plan.weights)
    done, tokens, late = total - sum(plan.weights[index] for index in todo), 0, 0
    try:
        while waiting:
            for finished in ray.wait(list(waiting), num_returns=len(waiting), timeout=_POLL_SECONDS)[0]:
                index, outcome = waiting.pop(finished), ray.get(finished)
                if isinstance(outcome, TryAgainError):
                    late += 1
                elif isinstance(outcome, StreamtokError):
                    raise outcome
                else:
                    done, tokens = done + plan.weights[index], tokens + outcome.new_tokens
                    report.text_bytes += outcome.text_bytes
            job.watch(Progress(done, total, report.text_bytes, tokens, 0))
    finally:
        for unfinished in waiting:
            ray.cancel(unfinished, force=True)
    if late:
        raise TryAgainError(
            f"--max-time ran out with {late:,} of {plan.count:,} parts to go. The same command continues."
        )


def _refuse_too_large(run: Run, ray: Any) -> None:
    """Ray would wait for ever. A cluster may yet grow a larger node; this machine will not."""
    offered = ray.cluster_resources()
    cores, memory = int(offered.get("CPU", 0)), int(offered.get("memory", 0))
    if not run.ray_address and ((run.cores or 1) > cores or (run.memory or 0) > memory):
        raise BudgetError(
            f"each task needs {run.cores} cores and {format_size(run.memory or 0)}, but Ray has {cores} and "
            f"{format_size(memory >> 20 << 20)} here. Lower --workers or --memory, which hold for each task."
        )


def _convert_one(shared: tuple[list[str], Content, Run, float, Path], index: int, first: bool) -> Report | Exception:
    """A task. Our own errors are returned, since Ray would wrap them, and another try would not help."""
    inputs, content, run, started, out = shared
    # The first part goes ahead however late it is, so that each run makes progress.
    if run.max_time is not None and time.time() - started >= run.max_time and not first:
        return TryAgainError()
    machine.claim_process()
    report = Report(str(out))
    try:
        plan = planning.read_plan(out)
        if plan is None:
            return MachineError(f"a Ray node does not see {out}. Put it, and the inputs, on a shared file system.")
        # After a node is given up for lost, its task may linger for a moment.
        with open_part(out, index, wait=True) as store:
            convert_part(Job(inputs, "", content, run, started=started), out, plan, index, store, report)
    except StreamtokError as error:
        return error
    except OSError as error:
        return MachineError.from_os_error(error, out)
    finally:
        gc.collect()  # Ray uses this process again
        machine.trim_heap()
    return report


def _renumber_on(ray: Any, moves: Sequence[Move]) -> list[int]:
    task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_renumber_some)
    groups = [task.remote(moves[at : at + _SHARDS_A_TASK]) for at in range(0, len(moves), _SHARDS_A_TASK)]
    checksums: list[int] = []
    for outcome in ray.get(groups):
        if isinstance(outcome, Exception):
            raise outcome
        checksums += outcome
    return checksums


def _renumber_some(moves: Sequence[Move]) -> list[int] | Exception:
    try:
        return list(map(renumber, moves))
    except (StreamtokError, OSError) as error:
        return error
