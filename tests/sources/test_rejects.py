"""Bad records: stop, mend, skip and resume."""

import json

import pytest

from streamtok.errors import InputError, TryAgainError
from tests.sources.helpers import WRITERS, convert, jsonl, put
from tests.support import column, ids_of, run, shard_bytes, texts, tokenizer

GOOD = [{"text": text} for text in texts(200)]
PLACES = (90, 91, 170)
BAD = [{"text": None} if number in PLACES else record for number, record in enumerate(GOOD)]
SMALL = {"shard_size": "4K", "task_size": 1200}
each_reader = pytest.mark.parametrize("name", ["lines.jsonl", "lines.jsonl.zst", "pretty.json", "table.parquet"])


def rejects(out):
    return [json.loads(line) for line in (out / "_streamtok/rejects.jsonl").read_text().splitlines()]


@each_reader
def test_a_mended_file_ends_like_one_that_was_always_good(tmp_path, name):
    with pytest.raises(InputError, match=rf'{name} (line|row) \d+: .*"text" is null.*--on-error skip'):
        convert(put(tmp_path / name, WRITERS[name](BAD)), tmp_path / "out", **SMALL)
    report = convert(put(tmp_path / name, WRITERS[name](GOOD)), tmp_path / "out", **SMALL)
    assert report.new_samples < 200 or name == "table.parquet"
    convert(tmp_path / name, tmp_path / "clean", **SMALL)
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "clean")


@each_reader
def test_each_skipped_record_is_logged_once_across_resumes(tmp_path, name):
    path, out = put(tmp_path / name, WRITERS[name](BAD)), tmp_path / "out"
    with pytest.raises(InputError):
        convert(path, out, **SMALL)
    for _ in range(2):
        with pytest.raises(TryAgainError):
            convert(path, out, on_error="skip", max_time=0, **SMALL)
    report = convert(path, out, on_error="skip", **SMALL)
    assert (report.samples, report.rejected) == (200, 3)
    lines = [2 + 3 * place if name == "pretty.json" else place + 1 for place in PLACES]
    assert [(entry["source"], entry["line"], entry["sample_id"]) for entry in rejects(out)] == [
        (str(path), line, place) for line, place in zip(lines, PLACES, strict=True)
    ]
    assert column(out, "sample_id") == [number for number in range(200) if number not in PLACES]
    assert column(out) == [ids_of(record["text"]) for record in BAD if record["text"]]
    convert(path, tmp_path / "whole", on_error="skip", shard_size="4K")
    assert (shard_bytes(out), rejects(out)) == (shard_bytes(tmp_path / "whole"), rejects(tmp_path / "whole"))


def test_a_file_of_only_bad_records_is_an_error_even_when_skipping(tmp_path):
    with pytest.raises(InputError, match=r"all 200 records are bad.*--field text"):
        convert(put(tmp_path / "a.jsonl", jsonl(GOOD)), tmp_path / "out", field="body", on_error="skip")


def test_the_command_exits_3_and_prints_the_users_text_as_text(tmp_path):
    path = put(tmp_path / "a.jsonl", jsonl([{"text": "a"}, {"\x1b[2J[bold]x": "b"}]))
    result = run("convert", path, "-o", tmp_path / "out", "-t", tokenizer())
    assert result.returncode == 3
    assert "a.jsonl line 2" in result.stderr
    assert "[bold]x" in result.stderr
    assert "\x1b" not in result.stderr
    assert "Traceback" not in result.stderr
