"""Reading for training, and exports. Cases: `reads`, `open`, `exports`, `shuffle`."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

import streamtok
from scripts.benchmark.harness import Bench, Command, megabytes, row, table

BUDGET = "256M"
SHUFFLED_BYTES = 2e9

# Both readers give each row's ids as an int64 array, in one environment.
READS = """
import random, sys, time
import datasets, streamtok

ours = streamtok.open(sys.argv[1])
theirs = datasets.load_from_disk(sys.argv[1]).with_format("numpy")
indices = random.Random(0).choices(range(len(ours)), k=10_000)
assert all((ours[index]["input_ids"] == theirs[index]["input_ids"]).all() for index in indices[:100])
batches = [indices[start : start + 32] for start in range(0, len(indices), 32)]

def rate(read, keys):
    started = time.perf_counter()
    for key in keys:
        read(key)
    return len(indices) / (time.perf_counter() - started)

for name, keys in (("__getitem__", indices), ("__getitems__", batches)):
    print(*(max(rate(getattr(reader, name), keys) for _ in range(2)) for reader in (ours, theirs)))
"""
OPEN = """
import sys, time, psutil
from streamtok import open

started = time.perf_counter()
dataset = open(sys.argv[1])
dataset[len(dataset) // 2]
opened = time.perf_counter() - started
for shard in dataset.shards:
    dataset[shard.first_row]
print(len(dataset.shards), opened, sum(".arrow" in file.path for file in psutil.Process().open_files()))
"""


def run(bench: Bench) -> None:
    folder = bench.scratch / "training"
    shutil.rmtree(folder, ignore_errors=True)
    packed = _converted(bench, folder / "packed", pack=2048)
    if bench.wants("reads"):
        _reads(bench, {"packed to 2,048": packed, "one a sample": _converted(bench, folder / "plain")})
    if bench.wants("open"):
        _open(bench, folder)
    if bench.wants("exports") or bench.wants("shuffle"):
        copies = int(SHUFFLED_BYTES / 2 / streamtok.open(packed).tokens) + 1
        streamtok.export([packed] * copies, folder / "large", to="arrow")
    if bench.wants("exports"):
        _exports(bench, folder / "large", packed)
    if bench.wants("shuffle"):
        _shuffle(bench, folder / "large")
    shutil.rmtree(folder)
    shutil.rmtree(bench.out, ignore_errors=True)


def _converted(bench: Bench, out: Path, **options: object) -> Path:
    streamtok.convert(bench.plain(), out, tokenizer=bench.tokenizer("gpt2"), layout="datasets", **options)
    return out


def _numbers(*command: object) -> list[list[float]]:
    lines = subprocess.check_output(list(map(str, command)), text=True).splitlines()
    return [list(map(float, line.split())) for line in lines]


def _export(bench: Bench, source: Path, to: str, *options: object) -> Command:
    where = ["-o", bench.out, "--to", to, "--memory", BUDGET, "--quiet"]
    return [sys.executable, "-m", "streamtok", "export", source, *where, *options]


def _reads(bench: Bench, datasets: dict[str, Path]) -> None:
    table("Random reads, rows/s", "streamtok.open", "datasets", "Ratio")
    for name, folder in datasets.items():
        rates = _numbers(bench.python("transformers"), "-c", READS, folder)
        for how, (ours, theirs) in zip(("singly", "32 at a time"), rates, strict=True):
            row(f"{name}, {how}", ours, theirs, ours / theirs)


def _open(bench: Bench, folder: Path) -> None:
    (folder / "lines.txt").write_text("".join(f"line {number}\n" for number in range(10_000)))
    streamtok.convert([folder / "lines.txt"], folder / "many", tokenizer=bench.tokenizer("gpt2"), shard_size=1)
    ((shards, seconds, files),) = _numbers(sys.executable, "-c", OPEN, folder / "many")
    table("Shards", "ms to open and read a row", "Files open after reading each")
    row(shards, seconds * 1000, int(files))


def _exports(bench: Bench, large: Path, small: Path) -> None:
    size = megabytes(list(large.glob("*.arrow")))
    formats = ("megatron", "nanogpt", "llmc", "datatrove", "arrow")
    copy, *times = bench.seconds(["cp", "-r", large, bench.out], *(_export(bench, large, to) for to in formats))
    table(f"Export of {size:,.0f} MB under {BUDGET}", "MB/s", "Against cp", "Peak MiB")
    row("cp, which does not sync", size / copy, 1.0, "")
    for to, seconds in zip(formats, times, strict=True):
        row(to, size / seconds, copy / seconds, bench.peak_mib(_export(bench, large, to)))
    parquet, small_size = _export(bench, small, "parquet"), megabytes(list(small.glob("*.arrow")))
    speed = small_size / bench.seconds(parquet, repeats=1)[0]
    row(f"parquet, of {small_size:,.0f} MB", speed, speed * copy / size, bench.peak_mib(parquet))


def _shuffle(bench: Bench, large: Path) -> None:
    size = 2 * streamtok.open(large).tokens / 1e9
    table(f"Shuffle of {size:.1f} GB of tokens under {BUDGET}", "Plain, s", "Shuffled, s", "Ratio", "Peak MiB")
    for to in ("megatron", "arrow"):
        shuffling = _export(bench, large, to, "--shuffle", 1)
        plain, shuffled = bench.seconds(_export(bench, large, to), shuffling)
        row(to, plain, shuffled, shuffled / plain, bench.peak_mib(shuffling))
