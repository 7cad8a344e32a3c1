"""What the suites share: inputs, tokenizers, the peers' environments, and how a command is measured."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import time
import venv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import zstandard

ROOT = Path(__file__).parents[2]
MIB = 1 << 20

HUB_TOKENIZERS = {
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "xlmr": "FacebookAI/xlm-roberta-base",
    "smollm": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
ENVIRONMENTS = {
    "charts": ["matplotlib"],
    "engines": ["tokenizers>=1", "gigatoken", "tokie", "msgspec", "numpy"],
    "transformers": ["transformers", "datasets", "--editable", str(ROOT)],  # tokenizers 0.23, with streamtok beside it
}

Command = Sequence[object]


@dataclass(frozen=True)
class Bench:
    """`data` holds corpus/*.jsonl[.zst], and perhaps tasks/ and tokenizers/NAME.tokenizer.json.zst."""

    data: Path
    scratch: Path
    repeats: int
    only: Sequence[str] = ()  # if not empty, the cases to run

    @property
    def out(self) -> Path:
        """Where commands write. It is removed before each run."""
        return self.scratch / "out"

    def wants(self, case: str) -> bool:
        return not self.only or case in self.only

    def plain(self, pattern: str = "corpus/*") -> list[Path]:
        """The data files that match, decompressed."""
        return [self._decompressed(path) for path in sorted(self.data.glob(pattern))]

    def texts(self, pattern: str = "corpus/*") -> Iterator[str]:
        for path in self.plain(pattern):
            with path.open("rb") as lines:
                yield from (json.loads(line)["text"] for line in lines)

    def tokenizer(self, name: str) -> Path:
        """A local tokenizer.json with its side files, so that no timing includes a download."""
        if name not in HUB_TOKENIZERS:
            return self._decompressed(self.data / "tokenizers" / f"{name}.tokenizer.json.zst")
        folder = self.scratch / "hub" / name
        if not folder.exists():
            from streamtok.encode.spec import locate

            shutil.copytree(locate(HUB_TOKENIZERS[name]).path.parent, folder)
        return folder / "tokenizer.json"

    def python(self, environment: str) -> Path:
        """The interpreter of one of `ENVIRONMENTS`, installed on first use."""
        folder = self.scratch / "environments" / environment
        if not folder.exists():
            venv.create(folder, with_pip=True)
            subprocess.run(
                [folder / "bin/python", "-m", "pip", "install", "-q", *ENVIRONMENTS[environment]], check=True
            )
        return folder / "bin/python"

    def convert(
        self, inputs: Sequence[object], tokenizer: str, *options: object, python: Path | None = None
    ) -> Command:
        where = ["-o", self.out, "-t", self.tokenizer(tokenizer), "--quiet"]
        return [python or sys.executable, "-m", "streamtok", "convert", *inputs, *where, *options]

    def seconds(self, *commands: Command, repeats: int | None = None) -> list[float]:
        """Whole-process time of each command: the best of its runs, taken in turns so that noise hits all alike."""
        rounds = [[self._run(command)[0] for command in commands] for _ in range(repeats or self.repeats)]
        return [min(times) for times in zip(*rounds, strict=True)]

    def peak_mib(self, command: Command) -> float:
        """Peak summed PSS of the process tree. Sampling slows the command, so this is a run of its own."""
        return self._run(command, sample=True)[1] / MIB

    def chart(self, name: str, points: object) -> None:
        """Draw NAME.png in the scratch folder."""
        (path := self.scratch / f"{name}.json").write_text(json.dumps(points))
        subprocess.run([self.python("charts"), "-P", ROOT / "scripts/benchmark/chart.py", path], check=True)

    def _run(self, command: Command, *, sample: bool = False) -> tuple[float, int]:
        shutil.rmtree(self.out, ignore_errors=True)
        peak, started = 0, time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, cwd=ROOT) as process:
            while sample and process.poll() is None:
                peak = max(peak, summed_pss(process.pid))
                time.sleep(0.01)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return time.perf_counter() - started, peak

    def _decompressed(self, path: Path) -> Path:
        if path.suffix != ".zst":
            return path
        target = self.scratch / path.parent.name / path.stem
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with zstandard.open(path) as source, target.open("wb") as plain:
                shutil.copyfileobj(source, plain)
        return target


def summed_pss(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def megabytes(paths: Sequence[Path]) -> float:
    return sum(path.stat().st_size for path in paths) / 1e6


def table(*headings: str) -> None:
    """Start a Markdown table."""
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)


def row(*cells: object) -> None:
    shown = [f"{cell:,.{0 if cell >= 30 else 2}f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(shown)} |", flush=True)
