"""Stream 20 GB that never repeats under --memory 256M, and plot speed and memory. A case is a tokenizer."""

from __future__ import annotations

import shutil
import subprocess
import threading
import time

from scripts.benchmark.harness import MIB, Bench, row, summed_pss, table
from scripts.benchmark.texts import fresh_blocks

GIGABYTES = 20
STEP_BYTES = 250e6


def run(bench: Bench) -> None:
    shutil.rmtree(bench.out, ignore_errors=True)
    name = bench.only[0] if bench.only else "gpt2"
    command = bench.convert(["-"], name, "--format", "jsonl", "--pack", 2048, "--memory", "256M")
    points, peaks, sent = [], [0], 0
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE) as process:

        def watch() -> None:
            while process.poll() is None:
                peaks.append(summed_pss(process.pid))
                time.sleep(0.2)

        threading.Thread(target=watch).start()
        marked = time.perf_counter()
        for block in fresh_blocks(bench):
            sent += process.stdin.write(block)
            if sent >= STEP_BYTES * (len(points) + 1):
                seconds, marked = time.perf_counter() - marked, time.perf_counter()
                points.append((sent / 1e9, STEP_BYTES / 1e6 / seconds, max(peaks) / MIB))
                del peaks[:-1]
            if sent >= GIGABYTES * 1e9:
                break
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    shutil.rmtree(bench.out)
    table("Tenth", "MB/s", "Peak MiB")
    size = len(points) // 10
    for tenth in range(10):
        _, speeds, memory = zip(*points[tenth * size : (tenth + 1) * size], strict=True)
        row(tenth + 1, size / sum(1 / speed for speed in speeds), max(memory))
    bench.chart("soak", points)
