"""Load the tokenizer where the budget allows, measure it, and settle on a plan: a pool, or threads in this process."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamtok import machine
from streamtok.encode.memo import costs
from streamtok.encode.spec import TokenizerSpec
from streamtok.errors import BudgetError
from streamtok.options import Content, Run
from streamtok.pipeline.budget import (
    RECORD_COST,
    MemoCost,
    Needs,
    Plan,
    choose_plan,
    first_budget,
    is_parent_bound,
    least_budget,
)
from streamtok.pipeline.pool import Pool
from streamtok.pipeline.threads import Threads
from streamtok.pipeline.workload import Workload
from streamtok.units import MIB, format_budget, format_size

if TYPE_CHECKING:
    import pyarrow as pa

    from streamtok.pipeline.worker import Hello

_ROW_TOKEN_BYTES = 4
_DENSE_TASK_COST = 10  # what a task may newly take for each of its bytes, if each is a token
# Compiling the memo is done once for each installation, so a job need repay only this share of it.
_COMPILING_SHARE = 0.2
_WORTH_COMPILING_BYTES = 40 * MIB  # for each core, however quick the engine
_LIBRARIES = ("streamtok.pipeline.flow", "streamtok.pipeline.worker")  # and with them NumPy and Arrow
_LIBRARY_BYTES = 32 * MIB
_HEAD_START_BYTES = 160 * MIB  # beside the tokenizer: those, LLVM and finding the cuts, all at once


class Crew:
    """Use it in a `with` block. `caller_bytes` is the part of this process that is the caller's, not ours."""

    plan: Plan

    def __init__(self, spec: TokenizerSpec, content: Content, run: Run, caller_bytes: int) -> None:
        self._spec, self._content, self._caller_bytes = spec, content, caller_bytes
        # A daemon, such as a data loader's worker, may not have children.
        self._run = replace(run, workers=0) if multiprocessing.current_process().daemon else run
        here = machine.inspect_machine()
        self._machine = replace(here, cores=run.cores or here.cores)
        self._pace = costs.pace(spec)
        self._hands: Pool | Threads = Pool(spec, content)
        self._tidied_bytes = 0

    def __enter__(self) -> Crew:
        return self

    def __exit__(self, *_: object) -> None:
        self._hands.close()

    def start(self, workload: Workload, kept: pa.Schema | None) -> Hello:
        """Nothing is loaded that surely cannot fit, and no more workers start than surely do."""
        self.workload = workload
        low, high = self._spec.load_bytes
        held = self._resident_bytes()
        self._ample_from = held + high + high // 4 + workload.reader_bytes + _HEAD_START_BYTES
        ample = first_budget(held, self._machine, self._run) >= self._ample_from
        if not ample:  # every MiB counts, so what the libraries take is measured
            self._spec.held.clear()
            _import_libraries()
        self._needs = cautious = self._needs_before_loading(workload)
        hopeful = replace(cautious, load_bytes=low, tokenizer_bytes=low // 3)
        if not self._plan(hopeful):
            raise self._refusal()
        memo_code = self._memo_code(hopeful)
        cautious = replace(cautious, memo=self._memo_cost() if memo_code else None)
        likely = replace(cautious, load_bytes=(low + high) // 2, tokenizer_bytes=(low + high) // 4)
        likely_plan = self._plan(likely)
        if likely_plan and likely_plan.workers:
            sure_plan = self._plan(replace(likely, load_bytes=high, memo=None))
            hello = self._load(max(1, min(likely_plan.workers, sure_plan.workers if sure_plan else 0)))
        elif likely_plan and ample:
            hello = self._load_with_head_start(memo_code if likely_plan.memo_bytes else None, likely)
        else:
            hello = self._load(1 if self._run.workers else 0)
        if ample and isinstance(self._hands, Pool):
            cautious = replace(cautious, parent_bytes=self._resident_bytes())

        self._needs = replace(cautious, load_bytes=hello.load_bytes, tokenizer_bytes=hello.tokenizer_bytes)
        # Once this process has held a tokenizer it never quite gives that memory back, so it keeps the work.
        plan = self._plan(self._needs, replace(self._run, workers=0) if isinstance(self._hands, Threads) else None)
        if plan is None:
            raise self._refusal()
        self.plan = plan
        self._load(plan.workers)
        machine.reuse_buffers(plan.task_bytes)
        self._hands.configure(plan, kept, memo_code if plan.memo_bytes else None)
        return hello

    @property
    def advice(self) -> list[str]:
        workers, cores = self.plan.workers, self._machine.cores
        if self._run.workers is None and 0 < workers < cores - 1 and is_parent_bound(self.plan, self._needs):
            return [f"One process can feed {workers} workers with this input. Pass --ray to use all {cores} cores."]
        return []

    @property
    def replaced_workers(self) -> int:
        return self._hands.replaced

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of `Worker`."""
        return self._hands.submit(method, *arguments)

    def tidy(self, *, always: bool) -> None:
        """The heap keeps freed buffers for the next task. Near this process's share they go, if there are enough."""
        plan = self.plan
        if plan.workers:
            near = self._needs.parent_bytes + plan.reader_bytes + plan.flight_bytes * RECORD_COST // 2
        else:
            near = plan.budget - plan.threads * plan.task_bytes * _DENSE_TASK_COST
        if always or self._resident_bytes() > max(near, self._tidied_bytes + 2 * plan.task_bytes):
            machine.trim_heap()
            self._tidied_bytes = self._resident_bytes()

    def budget_for(self, suffices: Callable[[Plan], bool]) -> str:
        """A larger budget may well spend itself on the memo, and on what a head start leaves behind."""

        def least(needs: Needs) -> int:
            variants = (replace(needs, memo=memo) for memo in (None, self._memo_cost()))
            return max(least_budget(each, self._machine.cores, self._run, suffices) for each in variants)

        needs, left_behind = self._needs, self._spec.load_bytes[1] // 8 + 8 * MIB
        if (budget := least(needs)) + 8 * MIB >= self._ample_from:  # the next run measures a little differently
            budget = least(replace(needs, parent_bytes=needs.parent_bytes + left_behind))
        return format_budget(budget)

    def _plan(self, needs: Needs, run: Run | None = None) -> Plan | None:
        return choose_plan(needs, self._machine, run or self._run)

    def _resident_bytes(self) -> int:
        return machine.resident_bytes() - self._caller_bytes

    def _memo_cost(self) -> MemoCost:
        tables = costs.LEAST_TABLE_BYTES, costs.MOST_TABLE_BYTES
        return MemoCost(costs.PRIVATE_BYTES, costs.SHARED_BYTES, *tables, self._pace.pays_from)

    def _needs_before_loading(self, workload: Workload) -> Needs:
        content, high = self._content, self._spec.load_bytes[1]
        machine.trim_heap()
        needs = Needs(
            parent_bytes=self._resident_bytes() + (0 if _LIBRARIES[0] in sys.modules else _LIBRARY_BYTES),
            load_bytes=high,
            tokenizer_bytes=high,
            input_bytes=workload.text_bytes,
            engine_rate=self._pace.engine_rate,
            costly_bytes=workload.costly_bytes,
            whole_bytes=workload.whole_bytes,
            reader_bytes=workload.reader_bytes,
            row_bytes=(content.pack or content.max_length or 0) * _ROW_TOKEN_BYTES,
        )
        if content.chat or content.offsets or content.answers_field:
            # Much of this work is in Python: it holds the interpreter's lock, and takes more memory.
            return replace(needs, most_rate=30 * MIB, thread_gain=0.1, record_cost=26)
        return needs

    def _memo_code(self, needs: Needs) -> bytes | None:
        """The memo's loops. If they are not cached they are compiled now, with the budget to themselves, or never."""
        if not costs.is_compiled():
            repaid = min(int(needs.engine_rate * costs.COMPILE_SECONDS * _COMPILING_SHARE), _WORTH_COMPILING_BYTES)
            pays_from = max(repaid, self._pace.pays_from)
            plan = self._plan(replace(needs, memo=replace(self._memo_cost(), pays_from=pays_from)))
            if not (plan and plan.memo_bytes and needs.parent_bytes + costs.COMPILE_BYTES <= plan.budget):
                return None
        return costs.machine_code()

    def _load_with_head_start(self, memo_code: bytes | None, needs: Needs) -> Hello:
        from streamtok.encode.head_start import head_start

        literal = self._content.special_text == "literal"
        begun = head_start(self._spec, memo_code, literal=literal, meanwhile=_import_libraries)
        self._hands = Threads(self._spec, self._content, begun)
        # What was loaded side by side cannot be measured apart.
        grown = self._resident_bytes() - needs.parent_bytes - (costs.SHARED_BYTES if memo_code else 0)
        return replace(self._hands.hello(), load_bytes=max(needs.load_bytes, grown), tokenizer_bytes=max(grown, 0))

    def _load(self, workers: int) -> Hello:
        hands = self._hands
        if isinstance(hands, Pool) and (not workers or workers < hands.size):
            hands.close()
            self._hands = hands = (Pool if workers else Threads)(self._spec, self._content)
        if isinstance(hands, Pool):
            hands.grow(workers)
            _import_libraries()  # while they start
        hello: Hello = hands.hello()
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


def _import_libraries() -> None:
    for name in _LIBRARIES:
        import_module(name)
