"""Every row kind, layout and command, through both interfaces, on 10 KB and on the whole corpus. Cases are labels."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from scripts.benchmark.harness import Bench, Command, megabytes, row, table
from scripts.benchmark.texts import as_jsonl, made, short_lines
from streamtok.options import flag

CONVERSIONS = {
    "rows": {},
    "pack": {"pack": 2048},
    "fit": {"pack": 2048, "pack_mode": "fit"},
    "windows": {"max_length": 512, "stride": 128},
    "padded": {"max_length": 512, "pad": True},
    "truncated": {"max_length": 512, "truncate": True},
    "literal": {"special_text": "literal"},
    "offsets": {"offsets": True},
    "datasets": {"layout": "datasets"},
    "zstd": {"compress": "zstd"},
}
EXPORTS = ("arrow", "datasets", "parquet", "megatron", "nanogpt", "llmc", "datatrove")
TOKENIZER = "roberta"


def _python(code: str) -> Command:
    return [sys.executable, "-c", f"import streamtok\n{code}"]


def _command(*arguments: object) -> Command:
    return [sys.executable, "-m", "streamtok", *arguments]


def _cases(bench: Bench, files: list[Path]) -> Iterator[tuple[str, Command | None, Command | None]]:
    names, out, tokenizer = list(map(str, files)), str(bench.out), str(bench.tokenizer(TOKENIZER))
    for label, options in CONVERSIONS.items():
        flags = [word for name, value in options.items() for word in (flag(name), value) if word is not True]
        call = f"streamtok.convert({names}, {out!r}, tokenizer={tokenizer!r}, **{options})"
        yield label, bench.convert(files, TOKENIZER, *flags), _python(call)
    yield "stream", None, _python(f"for _ in streamtok.stream({names}, tokenizer={tokenizer!r}): pass")

    kept = str(bench.scratch / "features")
    shutil.rmtree(kept, ignore_errors=True)
    subprocess.run([*map(str, bench.convert(files, TOKENIZER, "--pack", 2048)), "-o", kept], check=True)
    for to in EXPORTS:
        call = f"streamtok.export([{kept!r}], {out!r}, to={to!r})"
        yield f"to-{to}", _command("export", kept, "-o", out, "--to", to, "--quiet"), _python(call)
    yield "verify", _command("verify", kept, "--quiet"), _python(f"streamtok.verify({kept!r})")
    yield "info", _command("info", kept), None
    yield "read", None, _python(f"data = streamtok.open({kept!r})\nfor index in range(len(data)): data[index]")


def run(bench: Bench) -> None:
    corpus = bench.plain()
    small = [made(bench, "small.jsonl", lambda: as_jsonl(islice(short_lines(bench.texts(), 1000), 10)))]
    cells: dict[str, list[object]] = {}
    for files in (small, corpus):
        for label, *commands in _cases(bench, files):
            for command in commands if bench.wants(label) else ():
                seconds = command and bench.seconds(command)[0]
                cells.setdefault(label, []).append(
                    seconds and (seconds if files is small else megabytes(files) / seconds)
                )
    table("Feature", "10 KB, s: command", "Python", f"{megabytes(corpus):.0f} MB, MB/s: command", "Python")
    for label, figures in cells.items():
        row(label, *(figure or "" for figure in figures))
