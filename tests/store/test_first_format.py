"""tests/store/format-1 was written by streamtok 0.1.0, and is never written again: every version must take it.

`finished` is a complete run over the inputs below. `interrupted` stopped at its first commit, with tokens carried.
"""

import json
import shutil
from itertools import chain
from pathlib import Path

import pytest

import streamtok
from tests.support import column, ids_of, run, shard_bytes, write_jsonl

FIXTURE = Path(__file__).parent / "format-1"
SAMPLES = [f"Sample {number} of the first format." for number in range(40)]
RECORDS = [*SAMPLES[:7], {"text": None}, *SAMPLES[7:]]
OPTIONS = {"pack": 16, "shard_size": "1K", "on_error": "skip"}


@pytest.fixture(params=["finished", "interrupted"])
def old(request, tmp_path):
    return shutil.copytree(FIXTURE / request.param, tmp_path / "out")


def stream_of(samples):
    own = FIXTURE / "finished/_streamtok/tokenizer"
    return list(chain.from_iterable(ids_of(f"{text}<|endoftext|>", own) for text in samples))


def test_it_opens_whole(old):
    streamtok.verify(old)
    dataset = streamtok.open(old)
    tokens = [int(token) for index in range(len(dataset)) for token in dataset[index]["input_ids"]]
    assert len(tokens) > 100
    assert tokens == stream_of(SAMPLES)[: dataset.tokens]
    assert tuple(dataset.source(8)) == ("/data/incoming/first.jsonl", 8)


def test_it_is_finished_and_extended(old, tmp_path):
    before = shard_bytes(old)
    write_jsonl(tmp_path / "in/moved.jsonl", [*RECORDS, "A line more."])
    write_jsonl(tmp_path / "in/new.jsonl", ["A file more."])
    report = streamtok.convert(tmp_path / "in", old, tokenizer=old / "_streamtok/tokenizer", **OPTIONS)
    assert (report.samples, report.rejected, report.finished) == (43, 1, True)
    assert list(chain(*column(old))) == stream_of([*SAMPLES, "A line more.", "A file more."])
    assert before.items() < shard_bytes(old).items()
    streamtok.verify(old, against_source=5)


def test_a_newer_format_is_refused(old):
    manifest = old / "_streamtok/manifest.json"
    manifest.write_text(json.dumps({"format_version": 2}))
    for command in (["info", old], ["convert", manifest, "-o", old, "-t", old / "_streamtok/tokenizer", "--overwrite"]):
        result = run(*command)
        assert (result.returncode, "Upgrade streamtok" in result.stderr) == (4, True)
