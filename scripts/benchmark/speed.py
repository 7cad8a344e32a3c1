"""Each tokenizer against the peers that support it, on the whole corpus. Cases: the tokenizers, `0.23`, `datasets`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from scripts.benchmark.harness import ROOT, Bench, Command, megabytes, row, table

# tokie gives other ids than `tokenizers` for Llama 3, and gigatoken reads only BPE.
PEERS = {
    "gpt2": ("gigatoken", "tokenizers"),
    "roberta": ("gigatoken", "tokenizers"),
    "llama3": ("gigatoken", "tokenizers"),
    "deepseek": ("gigatoken", "tokenizers"),
    "mistral": ("gigatoken",),
    "mistral-legacy": ("gigatoken",),
    "bert": ("tokie",),
    "t5": ("tokie",),
    "xlmr": ("tokie",),
}
BUDGET = ("--memory", "768M")


def peer(bench: Bench, engine: str, tokenizer: str, files: Sequence[Path], environment: str = "engines") -> Command:
    script = ROOT / "scripts/benchmark/peer.py"
    return [bench.python(environment), "-P", script, engine, bench.tokenizer(tokenizer), bench.out, *files]


def run(bench: Bench) -> None:
    corpus, prose = bench.plain(), bench.plain("corpus/prose*")
    points = []
    table("Tokenizer", "streamtok MB/s", "MiB", "Peer loop", "MB/s", "MiB", "Ratio")
    for name in filter(bench.wants, PEERS):
        commands = [bench.convert(corpus, name, *BUDGET), *(peer(bench, each, name, corpus) for each in PEERS[name])]
        speeds = [megabytes(corpus) / seconds for seconds in bench.seconds(*commands)]
        peaks = [bench.peak_mib(command) for command in commands]
        for engine, speed, peak in zip(PEERS[name], speeds[1:], peaks[1:], strict=True):
            row(name, speeds[0], peaks[0], engine, speed, peak, speeds[0] / speed)
        points += zip([name] * len(speeds), ("streamtok", *PEERS[name]), speeds, peaks, strict=True)
    if len({name for name, *_ in points}) == len(PEERS):
        bench.chart("speed", points)

    table("Prose", "streamtok MB/s", "Peer", "MB/s", "Ratio")
    for name in ("gpt2", "mistral", "bert", "t5") if bench.wants("0.23") else ():
        ours = bench.convert(prose, name, *BUDGET, python=bench.python("transformers"))
        # The loop has no warm-up to speak of, so one of the files tells its speed.
        (own,) = bench.seconds(ours)
        (theirs,) = bench.seconds(peer(bench, "tokenizers", name, prose[:1], "transformers"), repeats=1)
        speeds = [megabytes(prose) / own, megabytes(prose[:1]) / theirs]
        row(f"{name} on tokenizers 0.23", speeds[0], "its own loop", speeds[1], speeds[0] / speeds[1])
    if bench.wants("datasets"):
        (own,) = bench.seconds(bench.convert(prose, "gpt2"))
        (theirs,) = bench.seconds(peer(bench, "datasets", "gpt2", prose, "transformers"), repeats=1)
        row("gpt2", megabytes(prose) / own, "datasets.map", megabytes(prose) / theirs, theirs / own)
