"""Divide the memory budget. Pure: what the machine has and the tokenizer costs is measured elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from streamtok.machine import Machine
from streamtok.options import Run
from streamtok.units import KIB, MIB

# Memory while a record is parsed, encoded, shaped and written, for each of its bytes.
RECORD_COST = 8
# The record limit that a plan keeps if it can: a thirtieth of the budget, up to this.
_ROOMY_RECORD_BYTES = 9 * MIB
_LEAST_RECORD_BYTES = MIB + 64 * KIB

_PARENT_WORK_BYTES = 11 * MIB  # write buffers, batches, and library code that is not yet paged in
_POOL_BYTES = 14 * MIB  # multiprocessing's resource tracker, and the libraries that only workers map
_WORKER_BYTES = 30 * MIB  # Python, NumPy and Arrow
_LEAST_WORK_BYTES = 8 * MIB
_MOST_THREADS = 16
# Bytes of text a second, roughly. Only their ratios matter, and those carry over between machines.
_MEMO_RATE = 400 * MIB
_WRITING_RATE = 5000 * MIB  # for a parent that only orders and writes
_READING_RATE = 800 * MIB  # for one that decompresses too
_POOL_START_SECONDS = 0.3
_BYTES_A_CORE = 512 * MIB


@dataclass(frozen=True)
class MemoCost:
    private_bytes: int  # for each process, apart from its table
    shared_bytes: int
    least_table_bytes: int
    most_table_bytes: int
    pays_from: int  # bytes of input for each process
    gain: float  # its speed against the engine's


@dataclass(frozen=True)
class Needs:
    parent_bytes: int  # held already, without a tokenizer
    load_bytes: int  # the tokenizer's peak while it loads
    tokenizer_bytes: int  # and afterwards
    input_bytes: int
    engine_rate: int  # bytes a second on one core, if the memo does not tell better
    costly_bytes: int = 0  # of the input, what must be decompressed
    whole_bytes: int = 0  # of that, what workers could decompress side by side
    reader_bytes: int = 0
    row_bytes: int = 0
    memo: MemoCost | None = None


@dataclass(frozen=True)
class Plan:
    budget: int
    workers: int  # 0: no pool
    threads: int  # in each process that encodes
    task_bytes: int
    record_bytes: int  # the largest record, and also the most input in flight
    reader_bytes: int  # for a decompressor or table reader
    worker_reader_bytes: int  # the same in each worker; 0: only the parent reads
    work_bytes: int  # for one process's calls into the tokenizer
    memo_bytes: int  # one process's table; 0: no memo
    growth_bytes: int  # beyond its size with the tokenizer loaded, at which a worker is replaced


def plan_within(budget: int, needs: Needs, cores: int, run: Run) -> Plan | None:
    """The fastest plan that fits, preferring those that leave room for large records."""
    worthwhile = min(cores, int(needs.input_bytes / needs.engine_rate / _POOL_START_SECONDS))
    counts = [run.workers] if run.workers is not None else [*range(worthwhile, 1, -1), 0]
    roomy = min(budget // 30, _ROOMY_RECORD_BYTES)
    for record_bytes in (max(roomy, _LEAST_RECORD_BYTES), _LEAST_RECORD_BYTES):
        plans = [
            plan
            for workers in counts
            for memo in dict.fromkeys((needs.memo, None))
            if (plan := _divide(budget, needs, workers, memo, max(record_bytes, needs.row_bytes), cores, run))
        ]
        if plans:
            return min(plans, key=lambda plan: (_seconds(plan, needs), plan.workers, plan.memo_bytes))
    return None


def choose_plan(needs: Needs, machine: Machine, run: Run) -> Plan | None:
    """The plan for the budget that was given, or for the default one."""
    available = machine.available_bytes + needs.parent_bytes
    if run.memory is not None:
        return plan_within(min(run.memory, available), needs, machine.cores, run)
    budget = min(available // 2, _BYTES_A_CORE * machine.cores)
    needed = least_budget(needs, machine.cores, run, lambda plan: plan.record_bytes >= _ROOMY_RECORD_BYTES)
    return plan_within(max(budget, min(needed, int(available * 0.85))), needs, machine.cores, run)


def least_budget(needs: Needs, cores: int, run: Run, suffices: Callable[[Plan], bool] = lambda _: True) -> int:
    """A budget whose plan suffices, with a margin for the next run measuring a little differently."""
    budget = 64 * MIB
    margins = (0, -3 * MIB, 3 * MIB)
    while not all((plan := plan_within(budget + more, needs, cores, run)) and suffices(plan) for more in margins):
        budget += max(1, budget // (256 * MIB)) * 16 * MIB
    return budget


def is_parent_bound(plan: Plan, needs: Needs) -> bool:
    """Whether more workers would only wait for the parent."""
    return bool(plan.workers) and _encoding_rate(plan, needs) >= _parent_rate(plan, needs)


def _parent_rate(plan: Plan, needs: Needs) -> float:
    costly = needs.costly_bytes - (needs.whole_bytes if plan.worker_reader_bytes else 0)
    return 1 / (1 / _WRITING_RATE + costly / max(needs.input_bytes, 1) / _READING_RATE)


def _encoding_rate(plan: Plan, needs: Needs) -> float:
    """Threads share only the calls into the engine."""
    if plan.memo_bytes:
        return max(plan.workers, 1) * _MEMO_RATE
    engine_rate = _MEMO_RATE / needs.memo.gain if needs.memo else needs.engine_rate
    return max(plan.workers, 1) * engine_rate * (1 + 0.5 * (plan.threads - 1))


def _seconds(plan: Plan, needs: Needs) -> float:
    parent, encoding = (needs.input_bytes / rate(plan, needs) for rate in (_parent_rate, _encoding_rate))
    return _POOL_START_SECONDS + max(parent, encoding) if plan.workers else parent + encoding


def _divide(
    budget: int, needs: Needs, workers: int, memo: MemoCost | None, record_bytes: int, cores: int, run: Run
) -> Plan | None:
    encoders = max(workers, 1)
    if memo and needs.input_bytes < memo.pays_from * encoders:
        return None
    processes = needs.parent_bytes + (_POOL_BYTES + workers * _WORKER_BYTES if workers else 0)
    if processes + encoders * needs.load_bytes > budget:
        return None
    task_bytes = run.task_size or max(128 * KIB, min(MIB, budget // (224 * encoders)))
    slack = 8 * task_bytes if workers else 0  # freed buffers that a worker keeps for its next task
    spare = budget - processes - _PARENT_WORK_BYTES - needs.reader_bytes - record_bytes * RECORD_COST
    spare -= encoders * (needs.tokenizer_bytes + _LEAST_WORK_BYTES + slack)
    worker_reader = needs.reader_bytes + 4 * task_bytes if workers and needs.whole_bytes else 0
    memo_bytes = memo_total = 0
    if memo:
        spare -= memo.shared_bytes + encoders * memo.private_bytes
        spare -= encoders * (memo_bytes := memo.least_table_bytes)
    if spare < 0:
        return None
    worker_reader = worker_reader if workers * worker_reader <= spare else 0
    spare -= workers * worker_reader
    if memo:
        more = min(memo.most_table_bytes - memo_bytes, spare * 3 // 4 // encoders)
        memo_bytes, spare = memo_bytes + more, spare - encoders * more
        memo_total = memo.private_bytes + memo_bytes
    work_bytes = _LEAST_WORK_BYTES + spare // 3 // encoders
    alone = run.workers or needs.input_bytes < MIB
    return Plan(
        budget=budget,
        workers=workers,
        threads=1 if alone else max(1, min(cores // encoders, _MOST_THREADS)),
        task_bytes=task_bytes,
        record_bytes=record_bytes + spare // 2 // RECORD_COST,
        reader_bytes=needs.reader_bytes + spare // 6,
        worker_reader_bytes=worker_reader,
        work_bytes=work_bytes,
        memo_bytes=memo_bytes,
        growth_bytes=work_bytes + memo_total + worker_reader + max(slack, 8 * MIB),
    )
