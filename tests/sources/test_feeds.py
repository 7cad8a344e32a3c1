"""Inputs that can be read only once."""

import datetime
import os
import subprocess
import threading

import numpy as np
import pyarrow as pa
import pytest

from streamtok.errors import InputError, MismatchError, TryAgainError, UsageError
from tests.sources.helpers import WRITERS, convert, jsonl, put, read
from tests.support import COMMAND, column, ids_of, shard_bytes, texts, tokenizer

TEXTS = texts(200)
ROWS = [{"text": text, "n": number} for number, text in enumerate(TEXTS)]
OBJECTS = {
    "dicts": iter,
    "list": list,
    "table": pa.Table.from_pylist,
    "reader": lambda rows: pa.Table.from_pylist(rows).to_reader(7),
}


def through_pipe(path, data, action):
    def write():
        with path.open("wb") as pipe:
            pipe.write(data)

    path.unlink(missing_ok=True)
    os.mkfifo(path)
    threading.Thread(target=write, daemon=True).start()
    return action(path)


def test_standard_input_is_converted_once(tmp_path):
    def piped(data):
        arguments = ["convert", "-", "-o", tmp_path / "out", "-t", tokenizer(), "--format", "jsonl", "--keep", "n"]
        return subprocess.run([*COMMAND, *arguments, "--workers", "0"], input=data, capture_output=True)

    assert [piped(jsonl(rows)).returncode for rows in (ROWS[:50], ROWS)] == [0, 0]
    other = piped(jsonl(ROWS[1:]))
    assert (other.returncode, b"<stdin> does not begin with the 200" in b" ".join(other.stderr.split())) == (4, True)
    assert column(tmp_path / "out") == [ids_of(text) for text in TEXTS]
    assert column(tmp_path / "out", "n") == list(range(200))


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "table.parquet"])
def test_a_named_pipe_reads_like_a_file(tmp_path, name):
    data = WRITERS[name](ROWS)
    result = through_pipe(tmp_path / name, data, lambda path: read(path, keep="n", task_bytes=3000))
    assert result.records == TEXTS
    stop = result.stops[2]
    assert (
        through_pipe(tmp_path / name, data, lambda path: read(path, keep="n", source=stop)).records
        == TEXTS[stop.position.records :]
    )


def test_a_last_line_without_a_newline_is_neither_repeated_nor_silently_extended(tmp_path):
    def run(data):
        return through_pipe(tmp_path / "pipe", data, lambda path: convert(path, tmp_path / "out")).new_samples

    assert [run(b"one\ntwo"), run(b"one\ntwo")] == [2, 0]
    for other in (b"one\ntwofold\n", b"one\n", b""):
        with pytest.raises(MismatchError):
            run(other)
    assert [run(b"one\ntwo\r\nthree"), run(b"one\ntwo\r\nthree\n"), run(b"one\ntwo\r\nthree\nfour\n")] == [1, 0, 1]
    assert column(tmp_path / "out") == [ids_of(text) for text in ("one", "two", "three", "four")]


@pytest.mark.parametrize("kind", OBJECTS)
def test_objects_resume_and_extend_and_refuse_other_data(tmp_path, kind):
    make, out, options = OBJECTS[kind], tmp_path / "out", {"keep": "n", "shard_size": "4K"}
    convert(put(tmp_path / "a.jsonl", jsonl(ROWS[:150])), tmp_path / "file", **options)
    with pytest.raises(TryAgainError):
        convert(make(ROWS[:150]), out, max_time=0, task_size=1000, **options)
    convert(make(ROWS[:150]), out, **options)
    assert shard_bytes(out) == shard_bytes(tmp_path / "file")
    for other in (ROWS[:149], ROWS[1:], [{**ROWS[0], "n": 9}, *ROWS[1:]]):
        with pytest.raises(MismatchError, match="new folder"):
            convert(make(other), out, **options)
    assert [convert(make(ROWS), out, **options).new_samples for _ in range(2)] == [50, 0]
    assert column(out, "n") == list(range(200))


def test_each_string_of_an_iterator_is_one_sample(tmp_path):
    result = read(iter(["two\nlines", "", "a\ud800", None, b"bytes", ("a", "b")]), encoding="utf-16")
    assert result.records[:3] == ["two\nlines", "", "a\ufffd"]
    assert [bad.line for bad in result.records[3:]] == [4, 5, 6]
    with pytest.raises(InputError, match='<iterator> item 2: no field "text" \\(it has "body"\\)'):
        convert(iter([{"text": "a"}, {"body": "b"}]), tmp_path / "out")


def test_dicts_may_hold_python_objects():
    result = read(
        iter([{"text": "a", "image": object(), "n": np.int32(3), "day": datetime.date(2027, 1, 2)}]), keep="n,day"
    )
    assert result.kept[0].to_pylist() == [{"n": 3, "day": "2027-01-02"}]


def test_an_iterator_is_read_lazily_and_its_error_is_not_an_end(tmp_path):
    def failing():
        yield from TEXTS * 30
        raise KeyError("the caller's own")

    with pytest.raises(KeyError, match="own"):
        convert(failing(), tmp_path / "out", shard_size="32K", task_size=20_000)
    assert shard_bytes(tmp_path / "out")
    convert(iter(TEXTS * 30), tmp_path / "out", shard_size="32K")
    assert column(tmp_path / "out", "sample_id") == list(range(6000))


def test_what_is_no_input_is_refused(tmp_path):
    for given in ({"train": ROWS}, 7, put(tmp_path / "a.txt", "a").parent.glob("*")):
        with pytest.raises(UsageError):
            read(given)
