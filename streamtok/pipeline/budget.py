"""Divide the memory budget. Pure: what the machine has and the tokenizer costs is measured elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from streamtok.machine import Machine
from streamtok.options import Run
from streamtok.units import KIB, MIB

# Memory while a record is parsed, encoded, shaped and written, for each of its bytes.
RECORD_COST = 6
_LARGE_RECORD_COST = 9  # Python may hold its text at 4 bytes a character; the heap's idle buffers cover a roomy one
# A plan keeps room for a record of a 32nd of the budget, up to this, if any plan can.
_ROOMY_RECORD_BYTES = 8 * MIB
_LEAST_RECORD_BYTES = MIB + 64 * KIB

_PARENT_WORK_BYTES = 16 * MIB  # write buffers, batches, and library code that is not yet paged in
_POOL_BYTES = 12 * MIB  # multiprocessing's resource tracker, and the libraries that only workers map
_WORKER_BYTES = 26 * MIB  # Python, NumPy and Arrow
_THREAD_BYTES = 4 * MIB  # the engine's cache for each thread
_LEAST_WORK_BYTES = 8 * MIB
_TASKS_KEPT = 4  # freed buffers that stay for the next task, in task sizes
_MOST_TASKS_KEPT = 8  # charged to workers whose tables would otherwise take all that is spare
_MOST_THREADS = 4  # more would only wait for the interpreter's lock
_BYTES_A_CORE = 512 * MIB

# Bytes of text a second, roughly. Only their ratios matter, and those carry over between machines.
_MEMO_RATE = 400 * MIB
_WRITING_RATE = 4000 * MIB  # for a parent that only orders and writes
_READING_RATE = 2000 * MIB  # for one that decompresses too
_POOL_START_SECONDS = 0.15
_TASK_SECONDS = 0.0005


@dataclass(frozen=True)
class MemoCost:
    private_bytes: int  # for each worker or thread, apart from its table
    shared_bytes: int
    least_table_bytes: int
    most_table_bytes: int
    pays_from: int  # bytes of input for each of them


@dataclass(frozen=True)
class Needs:
    parent_bytes: int  # held already, without a tokenizer
    load_bytes: int  # the tokenizer's peak while it loads
    tokenizer_bytes: int  # and afterwards
    input_bytes: int
    engine_rate: int  # bytes a second on one core, without the memo
    most_rate: int = _MEMO_RATE  # with it; lower where the work is mostly not encoding
    thread_gain: float = 0.85  # what each further thread adds, as a share of what the one before did
    record_cost: int = RECORD_COST
    costly_bytes: int = 0  # of the input, what must be decompressed
    whole_bytes: int = 0  # of that, what workers could decompress side by side
    reader_bytes: int = 0
    row_bytes: int = 0
    memo: MemoCost | None = None


@dataclass(frozen=True)
class Plan:
    budget: int
    workers: int  # 0: no pool
    threads: int  # that convert tasks in each worker, or in the parent if there is none
    task_bytes: int
    record_bytes: int  # the largest record
    flight_bytes: int  # input in flight, when it is ordinary tasks
    reader_bytes: int  # for a decompressor or table reader
    worker_reader_bytes: int  # the same in each worker; 0: only the parent reads
    work_bytes: int  # for one thread's calls into the tokenizer
    memo_bytes: int  # one thread's share of the table; 0: no memo
    growth_bytes: int  # beyond its size with the tokenizer loaded, at which a worker is replaced

    @property
    def encoders(self) -> int:
        return self.workers or self.threads

    @property
    def table_bytes(self) -> int:
        """The memo's table in one process, whose threads share it."""
        return self.memo_bytes * self.threads

    @property
    def stretch_bytes(self) -> int:
        """`work_bytes` for a task that is converted alone, while the others in flight hold only their results."""
        return self.work_bytes * self.threads + self.flight_bytes * (RECORD_COST - 2)


class _Shape(NamedTuple):
    workers: int
    threads: int
    memo: MemoCost | None
    task_bytes: int


def plan_within(budget: int, needs: Needs, cores: int, run: Run) -> Plan | None:
    """The fastest plan that fits, preferring those that leave room for large records."""
    shapes = [
        _Shape(workers, threads, memo, task_bytes)
        for workers, threads in _crews(needs, cores, run)
        for memo in dict.fromkeys((needs.memo, None))
        for task_bytes in ([run.task_size] if run.task_size else _task_sizes(budget, needs, workers or threads))
    ]
    roomy = min(budget // 32, _ROOMY_RECORD_BYTES)
    # A job whose records are costly has small ones, and needs the cores more than the room.
    for flight_bytes in (roomy, roomy // 2, 0)[needs.record_cost > RECORD_COST :]:
        least = max(flight_bytes, _LEAST_RECORD_BYTES, needs.row_bytes)
        if plans := [plan for shape in shapes if (plan := _divide(budget, needs, shape, least))]:
            return min(plans, key=lambda plan: _rank(plan, needs, cores))
    return None


def first_budget(parent_bytes: int, machine: Machine, run: Run) -> int:
    """The budget that was given, or the default one before it rises to what the job needs."""
    available = machine.available_bytes + parent_bytes
    return min(available // 2, _BYTES_A_CORE * machine.cores) if run.memory is None else min(run.memory, available)


def choose_plan(needs: Needs, machine: Machine, run: Run) -> Plan | None:
    """The plan for the budget that was given, or for the default one."""
    available, budget = machine.available_bytes + needs.parent_bytes, first_budget(needs.parent_bytes, machine, run)
    plan = plan_within(budget, needs, machine.cores, run)
    if run.memory is not None or (plan and plan.flight_bytes >= _ROOMY_RECORD_BYTES):
        return plan
    needed = least_budget(needs, machine.cores, run, lambda plan: plan.flight_bytes >= _ROOMY_RECORD_BYTES)
    return plan_within(max(budget, min(needed, int(available * 0.85))), needs, machine.cores, run)


def least_budget(needs: Needs, cores: int, run: Run, suffices: Callable[[Plan], bool] = lambda _: True) -> int:
    """A budget whose plan suffices, with a margin for the next run measuring a little differently."""
    budget = 64 * MIB
    while not all(
        (plan := plan_within(budget + step * budget // 64, needs, cores, run)) and suffices(plan)
        for step in (0, -2, -1, 1, 2)
    ):
        budget += max(1, budget // (256 * MIB)) * 16 * MIB
    return budget


def is_parent_bound(plan: Plan, needs: Needs) -> bool:
    """Whether more workers would only wait for the parent."""
    return _encoding_rate(plan, needs) >= _parent_rate(plan, needs)


def _crews(needs: Needs, cores: int, run: Run) -> list[tuple[int, int]]:
    """The numbers of workers and threads to consider."""
    if run.workers:
        return [(run.workers, 1)]
    threads = min(cores, _MOST_THREADS, 1 + needs.input_bytes // MIB)
    alone = [(0, count) for count in range(1, threads + 1)]
    return alone if run.workers == 0 else alone + [(count, 1) for count in range(2, cores + 1)]


def _parent_rate(plan: Plan, needs: Needs) -> float:
    costly = needs.costly_bytes - (needs.whole_bytes if plan.worker_reader_bytes else 0)
    reading = costly / max(needs.input_bytes, 1) / _READING_RATE
    return 1 / (1 / _WRITING_RATE + reading + _TASK_SECONDS / 4 / plan.task_bytes)


def _encoding_rate(plan: Plan, needs: Needs) -> float:
    threads: float = sum(needs.thread_gain**index for index in range(plan.threads))
    cores = plan.workers or threads
    rate = needs.most_rate if plan.memo_bytes else min(needs.engine_rate, 0.8 * needs.most_rate)
    return cores / (1 / rate + _TASK_SECONDS / plan.task_bytes)


def _rank(plan: Plan, needs: Needs, cores: int) -> tuple[float, int, int, int]:
    """The seconds that it takes, and then how lean it is."""
    start = _POOL_START_SECONDS * (1 + plan.workers / 16) if plan.workers else 0
    seconds = needs.input_bytes / min(_parent_rate(plan, needs), _encoding_rate(plan, needs))
    if plan.workers >= cores:  # the parent takes from their cores
        seconds += needs.input_bytes / _WRITING_RATE / cores
    return start + seconds, plan.encoders, plan.workers, plan.memo_bytes


def _task_sizes(budget: int, needs: Needs, encoders: int) -> set[int]:
    """Large, for a task has a fixed cost; but short enough to end promptly, and to share out evenly."""
    affordable = (budget - 96 * MIB) // (8 * (needs.record_cost + 2) * encoders)
    largest = min(4 * MIB, affordable, needs.engine_rate // 4, needs.input_bytes // (16 * encoders))
    return {max(128 * KIB, largest >> halvings) for halvings in range(3)}


def _divide(budget: int, needs: Needs, shape: _Shape, flight_bytes: int) -> Plan | None:
    workers, threads, memo, task_bytes = shape
    encoders, copies = workers or threads, workers or 1
    if memo and needs.input_bytes < memo.pays_from * encoders:
        return None
    processes = needs.parent_bytes + (_POOL_BYTES + workers * _WORKER_BYTES if workers else 0)
    if processes + copies * needs.load_bytes > budget:
        return None
    flight_bytes = max(flight_bytes, 2 * encoders * task_bytes)
    each = _THREAD_BYTES + _LEAST_WORK_BYTES + (_MOST_TASKS_KEPT if workers and memo else _TASKS_KEPT) * task_bytes
    spare = budget - processes - _PARENT_WORK_BYTES - needs.reader_bytes - flight_bytes * RECORD_COST
    spare -= copies * needs.tokenizer_bytes + encoders * each
    memo_bytes = memo_total = 0
    if memo:
        memo_bytes = memo.least_table_bytes
        spare -= memo.shared_bytes + encoders * (memo.private_bytes + memo_bytes)
    if spare < 0:
        return None
    worker_reader = needs.reader_bytes + 4 * task_bytes
    if not (workers and needs.whole_bytes and workers * worker_reader <= spare):
        worker_reader = 0
    spare -= workers * worker_reader
    if memo:
        # Fresh pages take time too, so the table is no larger than the text and the vocabulary call for.
        useful = min(memo.most_table_bytes, max(needs.input_bytes // encoders // 4, needs.load_bytes // 3 // threads))
        more = min(max(useful - memo_bytes, 0), spare * 7 // 8 // encoders)
        memo_bytes, spare = memo_bytes + more, spare - encoders * more
        memo_total = memo.private_bytes + memo_bytes
    flight_bytes += spare // 2 // RECORD_COST
    largest_record = max(flight_bytes * RECORD_COST // _LARGE_RECORD_COST, _ROOMY_RECORD_BYTES)
    return Plan(
        budget=budget,
        workers=workers,
        threads=threads,
        task_bytes=task_bytes,
        record_bytes=min(flight_bytes * RECORD_COST // needs.record_cost, largest_record),
        flight_bytes=flight_bytes,
        reader_bytes=needs.reader_bytes + spare // 6,
        worker_reader_bytes=worker_reader,
        work_bytes=_LEAST_WORK_BYTES + spare // 3 // encoders,
        memo_bytes=memo_bytes,
        growth_bytes=each + spare // 3 // encoders + memo_total + worker_reader + 8 * MIB,
    )
