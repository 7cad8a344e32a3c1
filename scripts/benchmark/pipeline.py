"""The pipeline's own costs, with GPT-2. Cases are the functions below."""

from __future__ import annotations

import gzip
import json
import random
import shutil
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import pyarrow.json
import pyarrow.parquet
import zstandard

import streamtok
from scripts.benchmark.harness import Bench, megabytes, row, table
from scripts.benchmark.texts import as_jsonl, fresh_blocks, fresh_file, made, short_lines

PROSE = "corpus/prose*"
# The parent's CPU time and its children's, after start-up has been taken off by the caller.
CPU_PROBE = """
import atexit, resource, sys
from streamtok.cli import main
cpu = lambda who: sum(resource.getrusage(who)[:2])
atexit.register(lambda: print(cpu(resource.RUSAGE_SELF), cpu(resource.RUSAGE_CHILDREN)))
main()
"""


def lines(bench: Bench) -> None:
    long = bench.plain(PROSE)
    text = made(bench, "lines.txt", lambda: (f"{line}\n".encode() for line in short_lines(bench.texts(PROSE))))
    jsonl = made(bench, "lines.jsonl", lambda: as_jsonl(short_lines(bench.texts(PROSE))))
    inputs = [long, [text], [jsonl]]
    times = bench.seconds(*(bench.convert(files, "gpt2") for files in inputs))
    base, *others = (megabytes(files) / seconds for files, seconds in zip(inputs, times, strict=True))
    for kind, speed in zip(("text", "JSONL"), others, strict=True):
        row(f"Lines of 100 bytes ({kind}) against long documents", f"{speed:.0f} and {base:.0f} MB/s", speed / base)


def order(bench: Bench) -> None:
    def samples(*, shuffled: bool) -> list[bytes]:
        first, second = bench.plain(PROSE)[:2]
        short = short_lines(bench.texts(f"corpus/{second.stem}*"), 40)
        records = [*first.read_bytes().splitlines(keepends=True), *as_jsonl(short)]
        return random.Random(0).sample(records, len(records)) if shuffled else records

    ordered = made(bench, "ordered.jsonl", lambda: samples(shuffled=False))
    shuffled = made(bench, "shuffled.jsonl", lambda: samples(shuffled=True))
    times = bench.seconds(bench.convert([ordered], "gpt2"), bench.convert([shuffled], "gpt2"))
    row(
        "Articles and then millions of short lines, against shuffled",
        "{:.2f} and {:.2f} s".format(*times),
        times[0] / times[1],
    )


def workers(bench: Bench) -> None:
    commands = [bench.convert([fresh_file(bench, 2)], "gpt2", "--workers", count) for count in (1, 2)]
    times = bench.seconds(*commands)
    row("Two workers against one, 2 GB", "{1:.1f} and {0:.1f} s".format(*times), times[0] / times[1])


def steady(bench: Bench) -> None:
    source, marks = fresh_file(bench, 5), {}
    shutil.rmtree(bench.out, ignore_errors=True)
    subprocess.run(["cat", source], stdout=subprocess.DEVNULL, check=True)  # so that every tenth is cached alike

    def mark(progress: streamtok.report.Progress) -> None:
        marks.setdefault(10 * progress.done_bytes // (progress.total_bytes or 1), time.perf_counter())

    streamtok.convert(source, bench.out, tokenizer=bench.tokenizer("gpt2"), pack=2048, progress=mark)
    second, last = (megabytes([source]) / 10 / (marks[tenth + 1] - marks[tenth]) for tenth in (1, 9))
    row("The last tenth of 5 GB against the second", f"{last:.0f} and {second:.0f} MB/s", last / second)


def parent(bench: Bench) -> None:
    """CPU seconds for each GB: the difference between a run on 60 files of 32 MB and one on 12 of them."""
    folder = bench.scratch / "many"
    if not folder.exists():
        _write_many(bench, folder)
    for kind in ("jsonl", "zst", "gz", "parquet"):
        files = sorted(folder.glob(f"*.{kind}"))
        small, large = (_cpu_seconds(bench, some) for some in (files[:12], files))
        gigabytes = megabytes(sorted(folder.glob("*.jsonl"))[12:]) / 1000
        own, theirs = ((b - a) / gigabytes for a, b in zip(small, large, strict=True))
        row(f"The parent's CPU against the workers', {kind}", f"{own:.2f} and {theirs:.2f} s/GB", f"{own / theirs:.3f}")


def _write_many(bench: Bench, folder: Path) -> None:
    folder.mkdir()
    blocks = fresh_blocks(bench, "corpus/*")
    for number in range(60):
        path, data = folder / f"{number:02d}.jsonl", b"".join(islice(blocks, 32))
        path.write_bytes(data)
        path.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(data))
        path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(data, 1))
        texts = pyarrow.table({"text": [json.loads(line)["text"] for line in data.split(b"\n") if line]})
        pyarrow.parquet.write_table(texts, path.with_suffix(".parquet"), row_group_size=1000)


def _cpu_seconds(bench: Bench, files: list[Path]) -> list[float]:
    shutil.rmtree(bench.out, ignore_errors=True)
    arguments = bench.convert(files, "gpt2", "--pack", 2048, "--workers", 2)[3:]
    result = subprocess.run([sys.executable, "-c", CPU_PROBE, *map(str, arguments)], capture_output=True, check=True)
    return list(map(float, result.stdout.split()))


def start(bench: Bench) -> None:
    small = made(bench, "small.jsonl", lambda: as_jsonl(islice(short_lines(bench.texts(PROSE), 1000), 10)))
    times = bench.seconds([sys.executable, "-m", "streamtok", "--help"], bench.convert([small], "gpt2"), repeats=5)
    row("`--help`", f"{times[0]:.2f} s", "")
    row("Converting 10 KB", f"{times[1]:.2f} s", "")
    folder = bench.scratch / "hundred"
    folder.mkdir(exist_ok=True)
    for number in range(100):
        shutil.copy(small, folder / f"{number}.jsonl")
    rerun = [*bench.convert([folder], "gpt2"), "-o", bench.scratch / "hundred-out"]
    row("Nothing new in 100 inputs", f"{bench.seconds(rerun, repeats=5)[0]:.2f} s", "")
    shutil.rmtree(bench.scratch / "hundred-out")


def run(bench: Bench) -> None:
    table("Case", "Measured", "Ratio")
    for case in (start, lines, order, workers, steady, parent):
        if bench.wants(case.__name__):
            case(bench)
