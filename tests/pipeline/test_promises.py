"""The four promises, end to end, over every tokenizer family."""

import gzip
import json
import random
import subprocess
import sys
import time
from itertools import chain

import psutil
import pyarrow as pa
import pyarrow.dataset
import pytest
import zstandard

import streamtok
from streamtok.sources import delimited
from tests.support import COMMAND, FAMILIES, column, ids_of, shard_bytes, table_of, texts, tokenizer, write_jsonl

AWKWARD = [
    " ",
    "  ",
    "\n",
    "\n\n ",
    "\t",
    "\u00a0",
    "\u3000",
    "\u0301",
    "e\u0301",
    "</s>",
    "<mask>",
    "<|endoftext|>",
    "'s",
]
AWKWARD += ["word", "Word", "1234", "数据", "。", "слово", "!", "🙂"]


def awkward_text(seed, pieces):
    return "".join(random.Random(seed).choices(AWKWARD, k=pieces))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_a_sample_cut_among_tasks_has_the_ids_of_the_whole(family, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "LONG_SAMPLE_BYTES", 512)
    text = awkward_text(seed, 6000)
    (tmp_path / "one.txt").write_bytes(text.encode())
    tasks = []
    streamtok.convert(
        tmp_path / "one.txt", tmp_path / "out", tokenizer=tokenizer(family), unit="file", progress=tasks.append
    )
    assert len(tasks) > 10
    assert column(tmp_path / "out") == [ids_of(text, family)]


@pytest.mark.parametrize("family", FAMILIES)
def test_workers_give_the_ids_of_plain_tokenizers_and_lose_no_sample(family, tmp_path):
    samples = [awkward_text(seed, seed % 50) for seed in range(400)]
    source = write_jsonl(tmp_path / "in.jsonl", samples)
    report = streamtok.convert(source, tmp_path / "out", tokenizer=tokenizer(family), workers=2, task_size=2000)
    expected = [ids_of(text, family) for text in samples]
    assert column(tmp_path / "out") == expected
    assert column(tmp_path / "out", "sample_id") == list(range(400))
    assert (report.samples, report.rows, report.tokens) == (400, 400, sum(map(len, expected)))


@pytest.mark.parametrize("rows", [{}, {"pack": 64}, {"max_length": 24, "stride": 5, "pad": True}], ids=str)
def test_workers_budget_and_task_size_never_change_a_byte(rows, tmp_path):
    for number in range(3):
        write_jsonl(tmp_path / "in" / f"{number}.jsonl", texts(300, number))
    settings = [{}, {"workers": 1, "task_size": 300}, {"workers": 3, "task_size": 7000, "memory": "1G"}]
    outputs = []
    for number, running in enumerate(settings):
        out = tmp_path / f"out{number}"
        streamtok.convert(tmp_path / "in", out, tokenizer=tokenizer("roberta"), shard_size="20K", **rows, **running)
        outputs.append(shard_bytes(out))
    assert len(outputs[0]) > 3
    assert outputs[0] == outputs[1] == outputs[2]


def test_stream_gives_the_rows_that_convert_writes(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", texts(500))
    streamtok.convert(source, tmp_path / "out", tokenizer=tokenizer(), pack=50)
    streamed = pa.Table.from_batches(streamtok.stream(source, tokenizer=tokenizer(), pack=50, task_size=999))
    assert streamed.to_pylist() == table_of(tmp_path / "out").to_pylist()
    assert streamed.to_pylist() == pyarrow.dataset.dataset(tmp_path / "out", format="arrow").to_table().to_pylist()


@pytest.mark.parametrize("family", ["sentencepiece", "sentencepiece-legacy"])
@pytest.mark.parametrize("workers", [0, 1, 3])
def test_end_token_text_is_the_end_token_in_every_worker(family, workers, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", ["random text</s>"] * 60)
    report = streamtok.convert(source, tmp_path / "out", tokenizer=tokenizer(family), workers=workers, task_size=64)
    added = json.loads((tmp_path / "out/_streamtok/tokenizer/tokenizer.json").read_text())["added_tokens"]
    end = next(token["id"] for token in added if token["content"] == "</s>")
    assert column(tmp_path / "out") == [[*ids_of("random text", family), end]] * 60
    assert report.counts["special_text_samples"] == 60


def test_tasks_are_sized_in_bytes_so_short_lines_after_long_articles_are_shared_out(tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(["long article " * 300] * 50 + ["short"] * 30_000))
    steps = []
    streamtok.convert(
        tmp_path / "in.txt", tmp_path / "o", tokenizer=tokenizer(), task_size="16K", progress=steps.append
    )
    sizes = [b.done_bytes - a.done_bytes for a, b in zip(steps, steps[1:], strict=False)]  # noqa: RUF007
    assert max(sizes) <= 16 << 10
    assert sum(size > 8 << 10 for size in sizes) >= (tmp_path / "in.txt").stat().st_size // (16 << 10)


def test_what_a_commit_writes_does_not_grow_towards_the_end_of_a_job(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", texts(6000))
    meta, sizes = tmp_path / "out/_streamtok", []

    def measure(_):
        sizes.append(sum(path.stat().st_size for path in chain(meta.glob("manifest.json"), meta.glob("carry-*"))))

    options = {"pack": 128, "shard_size": "8K", "task_size": "4K", "progress": measure}
    assert streamtok.convert(source, tmp_path / "out", tokenizer=tokenizer(), **options).shards > 50
    tenth = len(sizes) // 10
    assert max(sizes[-tenth:]) < 1.5 * max(sizes[tenth : 2 * tenth])


@pytest.mark.skipif(sys.platform != "linux", reason="needs PSS")
def test_a_sample_without_a_newline_needs_no_memory_for_its_size(tmp_path):
    """Encoding these 12 MB whole takes several times this budget."""
    (tmp_path / "one.txt").write_text(" ".join(texts(2000)) * 48)
    options = ["-t", tokenizer("roberta"), "--unit", "file", "--pack", "512", "--memory", "256M", "--workers", "2"]
    peak = 0
    with psutil.Popen([*COMMAND, "convert", tmp_path / "one.txt", "-o", tmp_path / "out", *options]) as process:
        while process.poll() is None:
            try:
                peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children()]))
            except psutil.Error:
                continue
            time.sleep(0.02)
    assert process.returncode == 0
    assert 0 < peak < 256 << 20


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_archives_read_side_by_side_give_the_same_bytes(suffix, tmp_path):
    compress = {"gz": lambda data: gzip.compress(data, 1), "zst": zstandard.compress}[suffix]
    (tmp_path / "packed").mkdir()
    for number in range(8):
        noise = random.Random(number)
        records = [{"text": text, "noise": noise.randbytes(1200).hex()} for text in texts(150, number)]
        records[70] = {"other": 1}
        plain = write_jsonl(tmp_path / "plain" / f"{number}.jsonl", records)
        (tmp_path / "packed" / f"{number}.jsonl.{suffix}").write_bytes(compress(plain.read_bytes()))
    options = {"tokenizer": tokenizer(), "pack": 100, "shard_size": "16K", "on_error": "skip", "task_size": "32K"}
    streamtok.convert(tmp_path / "plain", tmp_path / "expected", **options)
    spools = set()
    options |= {"workers": 2, "progress": lambda _: spools.update((tmp_path / "out").glob("_streamtok/work/spool-*"))}
    with pytest.raises(streamtok.TryAgainError):
        streamtok.convert(tmp_path / "packed", tmp_path / "out", max_time=0, **options)
    report = streamtok.convert(tmp_path / "packed", tmp_path / "out", **options)
    assert len(spools) >= 5
    assert not list((tmp_path / "out/_streamtok/work").iterdir())
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "expected")
    assert report.rejected == 8


def test_a_script_with_no_main_guard_runs_once_and_keeps_its_tokenizer_settings(tmp_path):
    write_jsonl(tmp_path / "in.jsonl", texts(50))
    (tmp_path / "script.py").write_text(f"""
import os, tokenizers, streamtok
settings = lambda: (dict(os.environ), getattr(tokenizers, "get_max_threads", int)())
getattr(tokenizers, "set_max_threads", int)(5)
before = settings()
for workers in (0, 2):
    print(streamtok.convert("in.jsonl", f"out{{workers}}", tokenizer={tokenizer()!r}, workers=workers).samples)
assert settings() == before
""")
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("50\n50\n", "")
