"""Each input format on the same text: its speed against plain JSONL, and its peak memory on ten times as much."""

from __future__ import annotations

import csv
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet
import zstandard
from isal import igzip

from scripts.benchmark.harness import Bench, row, table

Records = Iterable[dict[str, Any]]

BUDGET = "256M"
_SCHEMA = pa.schema([("id", pa.int64()), ("text", pa.string())])
_GROUP_ROWS = 10_000  # as large as the budget, on prose


def _json(opener: Callable[..., Any] = open, **extra: Any) -> Callable[[Path, Records], None]:
    def write(path: Path, records: Records) -> None:
        with opener(path, "wt", encoding="utf-8") as file:
            file.writelines(json.dumps(record | extra, ensure_ascii=False) + "\n" for record in records)

    return write


def _array(path: Path, records: Records) -> None:
    with path.open("w", encoding="utf-8") as file:
        for record in records:
            file.write((",\n" if record["id"] else "[\n") + json.dumps(record, indent=2, ensure_ascii=False))
        file.write("\n]\n")


def _csv(path: Path, records: Records) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, _SCHEMA.names)
        writer.writeheader()
        writer.writerows(records)


def _table(start: Callable[[Path, pa.Schema], Any]) -> Callable[[Path, Records], None]:
    def write(path: Path, records: Records) -> None:
        records = iter(records)
        with start(path, _SCHEMA) as writer:
            while group := list(islice(records, _GROUP_ROWS)):
                writer.write_table(pa.Table.from_pylist(group, _SCHEMA))

    return write


# File name, writer, and the least share of plain JSONL's speed that is the target.
FORMATS = {
    "jsonl": ("a.jsonl", _json(), 1.0),
    "parquet": ("a.parquet", _table(pyarrow.parquet.ParquetWriter), 0.8),
    "arrow": ("a.arrow", _table(pa.ipc.new_file), 0.8),
    "zstd": ("a.jsonl.zst", _json(zstandard.open), 0.8),
    "gzip": ("a.jsonl.gz", _json(igzip.open), 0.5),
    "csv": ("a.csv", _csv, 0.5),
    "array": ("a.json", _array, 0.5),
    "nan": ("nan.jsonl", _json(score=float("nan")), 0.5),
}


def run(bench: Bench) -> None:
    """Name the cases to run: formats, and `speed` or `memory` for one half alone."""
    names = [name for name in FORMATS if name in bench.only] or list(FORMATS)
    halves = [half for half in ("speed", "memory") if half in bench.only] or ["speed", "memory"]
    folder = bench.scratch / "formats"
    try:
        if "speed" in halves:
            _speed(bench, folder, list(dict.fromkeys(["jsonl", *names])))
        if "memory" in halves:
            _memory(bench, folder, names)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _speed(bench: Bench, folder: Path, names: list[str]) -> None:
    megabytes = sum(len(text.encode()) for text in bench.texts("corpus/prose-*")) / 1e6
    paths = [_written(folder, name, _records(bench, "corpus/prose-*", 1)) for name in names]
    seconds = bench.seconds(*(bench.convert([path], "gpt2") for path in paths))
    table(f"Format ({megabytes:.0f} MB of prose, GPT-2)", "MB/s of text", "Against JSONL", "Target")
    for name, taken in zip(names, seconds, strict=True):
        row(name, megabytes / taken, seconds[0] / taken, FORMATS[name][2])


def _memory(bench: Bench, folder: Path, names: list[str]) -> None:
    table(f"Format (--memory {BUDGET})", "Peak MiB, one prose file", "Peak MiB, ten times that")
    for name in names:
        peaks = []
        for times in (1, 10):
            path = _written(folder, name, _records(bench, "corpus/prose-1*", times))
            peaks.append(bench.peak_mib(bench.convert([path], "gpt2", "--memory", BUDGET)))
            path.unlink()
        row(name, *peaks)


def _records(bench: Bench, pattern: str, times: int) -> Iterator[dict[str, Any]]:
    texts = chain.from_iterable([list(bench.texts(pattern))] * times)
    # Numbered, or Parquet would store each repeated text once.
    return ({"id": number, "text": f"{number} {text}"} for number, text in enumerate(texts))


def _written(folder: Path, name: str, records: Records) -> Path:
    file_name, write, _ = FORMATS[name]
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / file_name, records)
    return folder / file_name
