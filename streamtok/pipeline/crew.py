"""Load the tokenizer where the budget allows, measure it, and settle on a plan: a pool, or this process alone."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streamtok import machine
from streamtok.encode import footprint
from streamtok.encode.memo import costs
from streamtok.encode.spec import TokenizerSpec
from streamtok.errors import BudgetError
from streamtok.options import Content, Run
from streamtok.pipeline.budget import MemoCost, Needs, Plan, choose_plan, is_parent_bound, least_budget
from streamtok.pipeline.pool import Pool
from streamtok.pipeline.worker import Hello, Worker
from streamtok.pipeline.workload import Workload
from streamtok.units import MIB, format_budget, format_size

if TYPE_CHECKING:
    import pyarrow as pa

_ROW_TOKEN_BYTES = 4


class Crew:
    """Use it in a `with` block. `caller_bytes` is the part of this process that is the caller's, not ours."""

    plan: Plan

    def __init__(self, spec: TokenizerSpec, content: Content, run: Run, caller_bytes: int) -> None:
        self._spec, self._content, self._caller_bytes = spec, content, caller_bytes
        # A daemon, such as a data loader's worker, may not have children.
        self._run = replace(run, workers=0) if multiprocessing.current_process().daemon else run
        here = machine.inspect_machine()
        self._machine = replace(here, cores=run.cores or here.cores)
        self._pool = Pool(spec, content)
        self._local: Worker | None = None

    def __enter__(self) -> Crew:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        self._local = None

    def start(self, workload: Workload, kept: pa.Schema | None) -> Hello:
        self.workload = workload
        low, high = self._spec.load_bytes
        machine.trim_heap()
        self._needs = Needs(
            parent_bytes=machine.resident_bytes() - self._caller_bytes,
            load_bytes=high,
            tokenizer_bytes=high,
            input_bytes=workload.text_bytes,
            engine_rate=(40 if footprint.is_v1() else 3) * MIB,
            costly_bytes=workload.costly_bytes,
            whole_bytes=workload.whole_bytes,
            reader_bytes=workload.reader_bytes,
            row_bytes=(self._content.pack or self._content.max_length or 0) * _ROW_TOKEN_BYTES,
        )
        # Nothing is loaded that surely cannot fit, and no more workers start than surely do.
        hopeful = replace(self._needs, load_bytes=low, tokenizer_bytes=low // 3)
        if not choose_plan(hopeful, self._machine, self._run):
            raise self._refusal()
        has_memo = self._compile_memo(hopeful)
        cautious = choose_plan(self._needs, self._machine, self._run)
        hello = self._load(cautious.workers if cautious else min(self._run.workers or 0, 1))

        memo = _memo_cost(pays_from) if has_memo and (pays_from := hello.traits.memo_pays_from) else None
        self._needs = replace(
            self._needs, load_bytes=hello.load_bytes, tokenizer_bytes=hello.tokenizer_bytes, memo=memo
        )
        plan = choose_plan(self._needs, self._machine, self._run)
        if plan is None:
            raise self._refusal()
        self.plan = plan
        self._load(plan.workers)
        (self._local or self._pool).configure(plan, kept)
        return hello

    @property
    def advice(self) -> list[str]:
        plan, cores = self.plan, self._machine.cores
        if self._run.workers is None and plan.workers < cores - 1 and is_parent_bound(plan, self._needs):
            return [
                f"One process can feed {plan.workers} workers with this input. Pass --ray to use all {cores} cores."
            ]
        return []

    @property
    def replaced_workers(self) -> int:
        return self._pool.replaced

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of `Worker`."""
        if self._local is None:
            return self._pool.submit(method, *arguments)
        future: Future[Any] = Future()
        future.set_result(getattr(self._local, method)(*arguments))
        return future

    def budget_for(self, suffices: Callable[[Plan], bool]) -> str:
        return format_budget(least_budget(self._needs, self._machine.cores, self._run, suffices))

    def _compile_memo(self, needs: Needs) -> bool:
        """Whether the memo's loops are at hand. They are compiled now, with the budget to themselves, or not at all."""
        if costs.is_compiled():
            return True
        # Compiling is done once for each installation, so a job need not repay all of it.
        worthwhile = _memo_cost(int(needs.engine_rate * costs.COMPILE_SECONDS / 8))
        plan = choose_plan(replace(needs, memo=replace(worthwhile, gain=10)), self._machine, self._run)
        if not (plan and plan.memo_bytes and needs.parent_bytes + costs.COMPILE_BYTES <= plan.budget):
            return False
        costs.machine_code()
        return True

    def _load(self, workers: int) -> Hello:
        if workers < self._pool.size:
            self._pool.close()
            self._pool = Pool(self._spec, self._content)
        if not workers:
            self._local = self._local or Worker(self._spec, self._content)
            return self._local.hello()
        if self._local:
            self._local = None
            machine.trim_heap()
        self._pool.grow(workers)
        hello: Hello = self._pool.hello()
        return hello

    def _refusal(self) -> BudgetError:
        run, needed = self._run, self.budget_for(lambda _: True)
        job = f"tokenizer {self._spec.name}" + (f" in {run.workers} workers" if run.workers else "")
        if self._needs.reader_bytes > 16 * MIB:
            job += f" and {format_size(self._needs.reader_bytes)} for reading the input"
        available = self._machine.available_bytes + self._needs.parent_bytes
        if run.memory is not None and run.memory <= available:
            fewer = ", or fewer --workers" if run.workers else ""
            return BudgetError(f"--memory {format_size(run.memory)} cannot hold {job}. Pass --memory {needed}{fewer}.")
        return BudgetError(f"{job} needs --memory {needed}, and only {format_size(available)} is available here.")


def _memo_cost(pays_from: int) -> MemoCost:
    gain = max(1.5, min(60.0, 90 * MIB / pays_from))
    return MemoCost(
        costs.PRIVATE_BYTES, costs.SHARED_BYTES, costs.LEAST_TABLE_BYTES, costs.MOST_TABLE_BYTES, pays_from, gain
    )
