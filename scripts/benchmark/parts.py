"""Parts: how much of a job's CPU time cannot be spread over machines, and what memory a merge takes.

Serial is all that one process does while the others wait: making the plan, each part's turn at the plan's lock, and
the merge apart from renumbering shards. The job is run at two sizes, to tell the fixed cost from the cost of a GB.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from scripts.benchmark.harness import MIB, ROOT, Bench, Command, megabytes, row, summed_pss, table

PARTS_A_COPY = 2
COPIES = (1, 8)  # of the corpus
CORES = (16, 96, 1000)
CASES = {
    "gpt2": ("gpt2", {}),
    "gpt2-packed": ("gpt2", {"pack": 2048}),
}

# What the first part does under the lock, and then what each of the others does.
_PLANNING = """
import sys, json
from pathlib import Path
from streamtok import machine
machine.claim_process()
from streamtok.api import _job
from streamtok.pipeline.parts.planning import join_plan, make_plan
from streamtok.report import Report
from streamtok.store.store import open_store
inputs, out, tokenizer, options = json.loads(sys.argv[1])
job = _job(inputs, tokenizer, options, None)
for _ in range(job.run.part[1]):
    with open_store(Path(out)) as store:
        join_plan(job, store) or make_plan(job, store, lambda _: job.run.part[1], Report(out))
"""


class Cost(NamedTuple):
    """CPU seconds."""

    planning: float
    converting: float
    renumbering: float
    merging: float

    @property
    def serial(self) -> float:
        return self.planning + self.merging


def run(bench: Bench) -> None:
    costs = {}
    table("Case", "GB", "Parts", "Plan, s", "Parts, s", "Renumbering, s", "Rest of merge, s", "Serial, %")
    for case, (tokenizer, options) in CASES.items():
        for copies in COPIES if bench.wants(case) else ():
            inputs = _copies(bench, copies)
            size = megabytes(inputs) / 1e3
            cost = _job_cost(bench, inputs, PARTS_A_COPY * copies, tokenizer, options)
            costs.setdefault(case, []).append((size, cost))
            row(case, size, PARTS_A_COPY * copies, *cost, 100 * cost.serial / sum(cost))

    table("Case", "Serial: fixed, s", "Serial, ms a GB", "Parallel, s a GB", "Serial share of each further GB, %")
    models = {}
    for case, ((small, less), (large, more)) in costs.items():
        serial = (more.serial - less.serial) / (large - small)
        whole = (sum(more) - sum(less)) / (large - small)
        fixed = less.serial - serial * small
        row(case, fixed, 1e3 * serial, whole - serial, 100 * serial / whole)
        models[case] = fixed, max(serial, 0), whole - serial  # noise can outweigh the serial cost of a few GB

    table("Projection, minutes", *(f"{cores:,} cores" for cores in CORES))
    for case, (fixed, serial, parallel) in models.items():
        for size in (1_000, 100_000):
            row(f"{case}, {size // 1000} TB", *((fixed + size * (serial + parallel / cores)) / 60 for cores in CORES))

    if bench.wants("memory"):
        _merge_memory(bench)
    shutil.rmtree(bench.scratch / "copies", ignore_errors=True)
    shutil.rmtree(bench.out, ignore_errors=True)


def _job_cost(bench: Bench, inputs: list[Path], count: int, tokenizer: str, options: dict[str, int]) -> Cost:
    shutil.rmtree(bench.out, ignore_errors=True)
    job = [list(map(str, inputs)), str(bench.out), str(bench.tokenizer(tokenizer)), {**options, "part": f"0/{count}"}]
    planning = sum(_cpu_seconds([sys.executable, "-c", _PLANNING, json.dumps(job)]))
    flags = [f"--{name}={value}" for name, value in options.items()]
    converting = sum(
        sum(_cpu_seconds(bench.convert(inputs, tokenizer, *flags, "--cores=1", f"--part={index}/{count}")))
        for index in range(count)
    )
    merging, renumbering = _cpu_seconds(_merge(bench, "--workers=1"))
    return Cost(planning, converting, renumbering, merging)


def _merge_memory(bench: Bench) -> None:
    table("Merge of", "Peak MiB")
    for copies in COPIES:
        shutil.rmtree(bench.out, ignore_errors=True)
        inputs = _copies(bench, copies)
        for index in range(2):
            _cpu_seconds(bench.convert(inputs, "gpt2", f"--part={index}/2"))
        peak = 0
        with subprocess.Popen(list(map(str, _merge(bench, "--workers=0")))) as process:
            while process.poll() is None:
                peak = max(peak, summed_pss(process.pid))
                time.sleep(0.005)
        row(f"{megabytes(inputs) / 1e3:.1f} GB of text", peak / MIB)


def _merge(bench: Bench, *options: str) -> Command:
    return [sys.executable, "-m", "streamtok", "merge", bench.out, "--quiet", *options]


def _copies(bench: Bench, count: int) -> list[Path]:
    folder = bench.scratch / "copies"
    folder.mkdir(exist_ok=True)
    paths = {folder / f"{copy}-{path.name}": path for copy in range(count) for path in bench.plain()}
    return [copy if copy.exists() else shutil.copyfile(path, copy) for copy, path in paths.items()]


def _cpu_seconds(command: Command) -> tuple[float, float]:
    """Of the command's own process, and of its children."""
    with subprocess.Popen(list(map(str, command)), cwd=ROOT) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        times = psutil.Process(process.pid).cpu_times()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return times.user + times.system, times.children_user + times.children_system
