"""Peak summed PSS against the budget. Cases are the functions below."""

from __future__ import annotations

import os
import re
import shutil
import string
import subprocess
import tempfile
from itertools import chain, islice
from pathlib import Path

from scripts.benchmark.harness import Bench, Command, megabytes, row, table
from scripts.benchmark.speed import PEERS
from scripts.benchmark.texts import as_jsonl, fresh_file, made, random_words, short_lines

PROSE = "corpus/prose*"


def _report(bench: Bench, case: str, budget: str, command: Command, input_mb: float) -> None:
    command = [*command, "--memory", budget]
    row(case, budget, bench.peak_mib(command), input_mb / bench.seconds(command, repeats=1)[0])


def _big_records(bench: Bench) -> Path:
    return made(
        bench, "big-records.jsonl", lambda: as_jsonl(islice(short_lines([" ".join(bench.texts(PROSE))], 8_000_000), 12))
    )


def budgets(bench: Bench) -> None:
    stored, size = sorted(bench.data.glob("corpus/*")), megabytes(bench.plain())
    for name, budget in (("gpt2", "128M"), ("gpt2", "256M"), ("llama3", "384M"), ("xlmr", "640M"), ("mistral", "256M")):
        _report(
            bench,
            f"{name}, the corpus as stored",
            budget,
            bench.convert(stored, name, "--pack", 2048, "--no-eos"),
            size,
        )


def tenfold(bench: Bench) -> None:
    corpus = bench.plain()
    for name, budget in (("gpt2", "128M"), ("gpt2", "256M"), ("llama3", "384M"), ("xlmr", "640M")):
        commands = [
            bench.convert(files, name, "--pack", 2048, "--no-eos", "--memory", budget)
            for files in (corpus, [fresh_file(bench, 5)])
        ]
        row(f"{name}, 0.5 GB and 5 GB", budget, "{:.0f} and {:.0f}".format(*map(bench.peak_mib, commands)), "")


def cold(bench: Bench) -> None:
    for name, budget in (("mistral", "256M"), ("mistral", "384M"), ("gpt2", "512M")):
        with tempfile.TemporaryDirectory() as cache:
            command = ["env", f"NUMBA_CACHE_DIR={cache}", *bench.convert(bench.plain(), name, "--memory", budget)]
            row(f"{name}, compiling the memo", budget, bench.peak_mib(command), "")


def giants(bench: Bench) -> None:
    one = made(
        bench,
        "one-line.txt",
        lambda: (text.replace("\n", " ").encode() for text in chain(bench.texts(), bench.texts(PROSE + "1*"))),
    )
    command = bench.convert([one], "roberta", "--unit", "file", "--pack", 512)
    _report(bench, f"roberta, one line of {megabytes([one]):.0f} MB", "256M", command, megabytes([one]))
    big = _big_records(bench)
    _report(bench, "gpt2, JSON records of 8 MB", "256M", bench.convert([big], "gpt2"), megabytes([big]))


def worst(bench: Bench) -> None:
    """With the memo full: text of nearly a token a byte that never repeats, and then the largest records."""
    dense = made(bench, "dense.jsonl", lambda: as_jsonl(random_words(string.punctuation + string.digits, 5)))
    inputs = [*bench.plain(), dense, _big_records(bench)]
    for name, budget, *options in (
        ("t5", "256M"),
        ("llama3", "384M"),
        ("xlmr", "640M"),
        ("llama3", "640M", "--workers", "2"),
    ):
        peak = bench.peak_mib(bench.convert(inputs, name, "--memory", budget, *options))
        row(" ".join([f"{name}, the worst input", *options]), budget, peak, "")


def files(bench: Bench) -> None:
    folder = bench.scratch / "tiny"
    if not folder.exists():
        for number, text in enumerate(islice(short_lines(bench.texts(PROSE), 1000), 200_000)):
            (folder / f"{number // 1000}").mkdir(parents=True, exist_ok=True)
            (folder / f"{number // 1000}/{number}.txt").write_text(text + "\n")
    command = bench.convert([folder], "gpt2")
    _report(bench, "gpt2, 200,000 files of 1 KB", "256M", command, 200)
    kept = bench.out.rename(bench.scratch / "tiny-out")
    os.utime(folder / "0/0.txt")
    row("and again, with nothing new", "256M", bench.peak_mib([*command, "-o", kept, "--memory", "256M"]), "")
    shutil.rmtree(kept)


def smallest(bench: Bench) -> None:
    """The least budget, in steps of 16M, at which a file converts."""
    source = made(bench, "small-prose.jsonl", lambda: as_jsonl(islice(bench.texts(PROSE), 200)))
    table("Tokenizer", "Smallest budget on 1.x", "Peak MiB", "On 0.23", "Peak MiB")
    for name in PEERS:
        cells: list[object] = []
        for python in (None, bench.python("transformers")):
            command = list(map(str, bench.convert([source], name, python=python)))
            refusal = subprocess.run([*command, "--memory", "1M"], capture_output=True, text=True).stderr
            budget = int(re.findall(r"Pass --memory (\d+)M", refusal)[0])
            while not subprocess.run(
                [*command, "--overwrite", "--memory", f"{budget - 16}M"], capture_output=True
            ).returncode:
                budget -= 16
            cells += [f"{budget}M", bench.peak_mib([*command, "--memory", f"{budget}M"])]
            shutil.rmtree(bench.out)
        row(name, *cells)


def run(bench: Bench) -> None:
    table("Case", "Budget", "Peak MiB", "MB/s")
    for case in (budgets, tenfold, cold, giants, worst, files, smallest):
        if bench.wants(case.__name__):
            case(bench)
