import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamtok
from streamtok.encode import footprint
from streamtok.machine import Machine, inspect_machine
from streamtok.options import Run
from streamtok.pipeline.budget import RECORD_COST, MemoCost, Needs, choose_plan, least_budget, plan_within
from streamtok.units import GIB, MIB
from tests.support import column, ids_of, run, texts, tokenizer, write_jsonl

MEMO = MemoCost(30 * MIB, 60 * MIB, 4 * MIB, 64 * MIB, pays_from=20 * MIB)
NEEDS = Needs(60 * MIB, 40 * MIB, 20 * MIB, 100 * GIB, engine_rate=40 * MIB, memo=MEMO)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(64, 9000), st.integers(1, 96), st.integers(1, 400), st.integers(0, 300), st.booleans())
def test_the_shares_of_a_plan_never_exceed_its_budget(budget, cores, tokenizer_mib, reader_mib, archives):
    needs = replace(NEEDS, load_bytes=tokenizer_mib * MIB, tokenizer_bytes=tokenizer_mib * MIB // 2)
    needs = replace(needs, reader_bytes=reader_mib * MIB, costly_bytes=archives * GIB, whole_bytes=archives * GIB)
    plan = plan_within(budget * MIB, needs, cores, Run()) or plan_within(
        least_budget(needs, cores, Run()), needs, cores, Run()
    )
    memo = plan.memo_bytes and plan.memo_bytes + MEMO.private_bytes
    each = plan.work_bytes + plan.worker_reader_bytes + memo
    shared = needs.parent_bytes + plan.reader_bytes + plan.record_bytes * RECORD_COST + (memo and MEMO.shared_bytes)
    assert shared + max(plan.workers, 1) * needs.tokenizer_bytes + plan.encoders * each <= plan.budget
    assert max(plan.workers, 1) * plan.threads <= cores


def test_a_small_input_gets_neither_pool_nor_memo():
    plan = plan_within(4 * GIB, replace(NEEDS, input_bytes=MIB), 8, Run())
    assert (plan.workers, plan.memo_bytes) == (0, 0)


def test_two_cores_share_one_table_and_many_get_a_pool():
    few, many = (plan_within(4 * GIB, NEEDS, cores, Run()) for cores in (2, 8))
    assert (few.workers, few.threads, few.table_bytes) == (0, 2, 2 * few.memo_bytes)
    assert (many.workers, many.table_bytes) == (8, many.memo_bytes)


def test_no_more_workers_start_than_the_parent_can_feed():
    one_archive = replace(NEEDS, costly_bytes=NEEDS.input_bytes)
    many_archives = replace(one_archive, whole_bytes=NEEDS.input_bytes)
    one, many, plain = (
        plan_within(48 * GIB, needs, 96, Run()).workers for needs in (one_archive, many_archives, NEEDS)
    )
    assert one < 10 <= many == plain < 96


def test_explicit_workers_are_honoured_or_refused():
    assert plan_within(2 * GIB, NEEDS, 2, Run(workers=8)).workers == 8
    assert plan_within(256 * MIB, NEEDS, 2, Run(workers=8)) is None


def test_the_default_budget_is_half_of_what_is_free_and_rises_for_a_large_tokenizer():
    assert choose_plan(NEEDS, Machine(2, 64 * GIB), Run()).budget == GIB
    assert choose_plan(NEEDS, Machine(16, 2 * GIB - NEEDS.parent_bytes), Run()).budget == GIB
    large = replace(NEEDS, load_bytes=600 * MIB, tokenizer_bytes=500 * MIB)
    assert 660 * MIB < choose_plan(large, Machine(1, GIB), Run()).budget < 0.85 * (GIB + large.parent_bytes)
    assert choose_plan(large, Machine(1, 600 * MIB), Run()) is None


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": str(300 * MIB),
            "sys/fs/cgroup/job/memory.current": str(200 * MIB),
            "sys/fs/cgroup/job/memory.stat": f"active_file {20 * MIB}\ninactive_file {30 * MIB}\n",
            "sys/fs/cgroup/job/cpu.max": "50000 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": str(300 * MIB),
            "sys/fs/cgroup/memory/memory.usage_in_bytes": str(200 * MIB),
            "sys/fs/cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {50 * MIB}\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["v2", "v1"],
)
def test_container_limits_count_and_cache_is_available(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert inspect_machine(tmp_path) == Machine(1, 150 * MIB)


def test_a_refused_budget_names_one_that_works_and_leaves_no_folder(tmp_path):
    arguments = ["convert", write_jsonl(tmp_path / "in.jsonl", texts(5)), "-o", tmp_path / "out", "-t", tokenizer()]
    refusal = run(*arguments, "--memory", "32M")
    assert refusal.returncode == 2
    assert not (tmp_path / "out").exists()
    assert run(*arguments, "--memory", re.search(r"Pass --memory (\w+)", refusal.stderr)[1]).returncode == 0


def test_a_record_above_the_limit_is_never_skipped_and_names_a_budget_that_takes_it(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", ["one", {"text": "two", "blob": "x" * (30 * MIB)}])
    arguments = ["convert", source, "-o", tmp_path / "out", "-t", tokenizer(), "--on-error", "skip"]
    refusal = run(*arguments, "--memory", "192M")
    assert (refusal.returncode, "in.jsonl line 2: a record of 30M" in refusal.stderr) == (2, True)
    assert run(*arguments, "--memory", re.search(r"Pass --memory (\w+)", refusal.stderr)[1]).returncode == 0
    assert len(streamtok.open(tmp_path / "out")) == 2


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_stretch_with_no_safe_cut_borrows_the_memory_of_idle_workers(workers, tmp_path):
    """One word that the tokenizer cannot cut, too large for one worker's share."""
    arguments = ["convert", tmp_path / "in.jsonl", "-o", tmp_path / "out", "-t", tokenizer("wordpiece")]
    arguments += ["--workers", workers, "--memory", "320M", "--json"]
    write_jsonl(tmp_path / "in.jsonl", texts(3000))
    share = json.loads(run(*arguments, "--dry-run").stdout)["plan"]["work_bytes"]
    samples = [*texts(1500), "a" * (3 * share // 2 // footprint.work_per_byte("WordPiece")), *texts(1500, 1)]
    write_jsonl(tmp_path / "in.jsonl", samples)
    assert run(*arguments).returncode == 0
    assert column(tmp_path / "out") == [ids_of(text, "wordpiece") for text in samples]


def test_the_tokenizer_can_begin_to_load_before_numpy_and_arrow_do():
    code = "import sys, streamtok.api, streamtok.pipeline.launch, streamtok.encode.head_start; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pyarrow"}.intersection(loaded)


def test_a_process_measures_its_own_peak_and_not_that_of_its_starter():
    ballast = b"x" * (200 * MIB)
    script = "from streamtok import machine; b'x' * (40 << 20); print(machine.peak_resident_bytes())"
    peak = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert 40 * MIB < peak < len(ballast) // 2
