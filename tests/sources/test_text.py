import codecs
import random
import re

import pytest

from streamtok.errors import InputError, UsageError
from streamtok.sources import delimited
from tests.sources.helpers import COMPRESSORS, Bad, convert, parquet, put, read, texts_in
from tests.support import column, ids_of, shard_bytes, texts, tokenizer


@pytest.mark.parametrize(
    "data",
    [
        b"one\ntwo\n",
        b"one\r\ntwo\r\n",
        b"one\ntwo",
        codecs.BOM_UTF8 + b"one\ntwo\n",
        b"\n \none\n\t\r\n\xc2\xa0\ntwo\n\n",
    ],
)
def test_ordinary_files_read_like_the_clean_one(tmp_path, data):
    assert texts_in(tmp_path / "a.txt", data) == ["one", "two"]


def test_lines_that_end_in_carriage_returns_are_not_taken_for_one(tmp_path):
    with pytest.raises(InputError, match="carriage return alone"):
        texts_in(tmp_path / "a.txt", "one\rtwo\r")
    assert texts_in(tmp_path / "a.txt", separator="\r") == ["one", "two"]


def test_only_a_newline_ends_a_line(tmp_path):
    assert texts_in(tmp_path / "a.txt", "a\u2028b\x85c\fd\ve\n") == ["a\u2028b\x85c\fd\ve"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"unit": "paragraph"}, ["a\n b", "c<>d<> <>"]),
        ({"unit": "file"}, ["\r\na\r\n b\r\n \r\n\r\nc<>d<> <>\r\n"]),
        ({"separator": "<>"}, ["\na\n b\n \n\nc", "d"]),
    ],
)
def test_units_and_separators(tmp_path, options, expected):
    assert texts_in(tmp_path / "a.txt", "\ufeff\r\na\r\n b\r\n \r\n\r\nc<>d<> <>\r\n", **options) == expected


def plainly_split(text, options):
    text = text.replace("\r\n", "\n")
    if options.get("unit") == "paragraph":
        marked = "\n".join(line if line.strip(" \t") else "\0" for line in text.split("\n"))
        parts = re.split("\n?\0\n?", marked)
    else:
        parts = text.split(options.get("separator", "\n"))
    return [part for part in parts if part.strip()]


@pytest.mark.parametrize(
    "options", [{}, {"unit": "paragraph"}, {"separator": "aa"}, {"separator": "a\nb"}, {"separator": "\n\n"}], ids=str
)
def test_random_text_splits_as_plain_python_does_wherever_it_is_cut(tmp_path, options):
    rng = random.Random(1)
    for _ in range(150):
        text = "".join(rng.choices(["a", "a", "b", "é", " ", "\t", "\n", "\n", "\r\n", "\u2028"], k=rng.randrange(60)))
        path = put(tmp_path / "a.txt", text)
        whole, cut = read(path, **options), read(path, task_bytes=rng.randrange(1, 12), **options)
        assert whole.records == plainly_split(text, options), repr(text)
        assert (cut.records, cut.lines) == (whole.records, whole.lines), repr(text)


@pytest.mark.parametrize("family", ["roberta", "sentencepiece", "wordpiece", "unigram"])
def test_long_samples_that_are_cut_equal_the_whole(tmp_path, monkeypatch, family):
    monkeypatch.setattr(delimited, "LONG_SAMPLE_BYTES", 2000)
    samples = ["short", "\n".join(texts(90)), "\n".join(texts(60, seed=1)), "end"]
    text = "\n\n".join(samples).replace("\n", "\r\n")
    path = put(tmp_path / "a.txt", "\ufeff" + text)
    for unit, expected in (("paragraph", samples), ("file", [text])):
        convert(path, tmp_path / unit, tokenizer=tokenizer(family), unit=unit, task_size=900)
        assert column(tmp_path / unit) == [ids_of(sample, family) for sample in expected]


@pytest.mark.parametrize("text", ["word " * 2000, ("word " * 80 + "l" * 1600) * 5], ids=["words", "stretches"])
def test_a_long_sample_is_cut_into_few_pieces(tmp_path, monkeypatch, text):
    monkeypatch.setattr(delimited, "LONG_SAMPLE_BYTES", 2000)
    sizes, piece = [], delimited.Cutter._piece

    def watched(*arguments, **options):
        stretch = piece(*arguments, **options)
        sizes.append(stretch.end - stretch.start)
        return stretch

    monkeypatch.setattr(delimited.Cutter, "_piece", watched)
    convert(put(tmp_path / "a.txt", text), tmp_path / "out", tokenizer=tokenizer("wordpiece"), task_size=1000)
    assert sum(sizes) == 10_000
    assert len(sizes) < 25


def test_a_long_sample_shared_among_workers_gives_the_shards_of_the_whole(tmp_path, monkeypatch):
    path = put(tmp_path / "a.txt.gz", COMPRESSORS["gz"](" ".join(texts(600)).encode()))
    options = {"tokenizer": tokenizer("roberta"), "unit": "file", "pack": 64, "shard_size": "16K"}
    convert(path, tmp_path / "whole", **options)
    monkeypatch.setattr(delimited, "LONG_SAMPLE_BYTES", 3000)
    convert(path, tmp_path / "cut", workers=2, task_size=2000, **options)
    assert shard_bytes(tmp_path / "cut") == shard_bytes(tmp_path / "whole")


def test_latin_1_is_a_bad_record_with_its_position(tmp_path):
    first, bad, last = texts_in(tmp_path / "a.txt", "ok\ncafé\nfine".encode("latin-1"))
    assert (first, last) == ("ok", "fine")
    assert bad == Bad(2, bad.reason)
    assert re.search("0xe9 at column 4 .* --encoding", bad.reason)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_wide_text_is_refused_naming_its_encoding(tmp_path, encoding):
    with pytest.raises(InputError, match=f"line 1.* --encoding {encoding}\\."):
        texts_in(tmp_path / "a.txt", "plain words\nand more\n".encode(encoding))


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "utf-16", "utf-16-be", "gb18030"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_the_encoding_option_reads_such_text(tmp_path, encoding, suffix):
    lines = [f"café número {number}" for number in range(20_000)]
    data = "\r\n".join(lines).encode(encoding)
    assert (
        texts_in(tmp_path / f"a.txt{suffix}", COMPRESSORS["gz"](data, 1) if suffix else data, encoding=encoding)
        == lines
    )


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (b"ok\nab\x81", "cp1252", "line 2: byte 5 is not cp1252"),
        ("a\nb".encode("utf-16") + b"c", "utf-16", "line 2: byte 8 is not utf-16"),
        (codecs.BOM_UTF8 + "é".encode(), "latin-1", "Leave --encoding out"),
    ],
)
def test_a_wrong_encoding_option_is_an_error(tmp_path, data, encoding, message):
    with pytest.raises(InputError, match=message):
        texts_in(tmp_path / "a.txt", data, encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        *((pack(b"some text\n"), f"archive. End its name in .{suffix}") for suffix, pack in COMPRESSORS.items()),
        (parquet([{"text": "a"}]), "--format parquet"),
        (b"PK\x03\x04 and so on", "zip archive"),
        (random.Random(0).randbytes(5000), "binary data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_text_is_named(tmp_path, data, cause, encoding):
    with pytest.raises(InputError, match=cause):
        texts_in(tmp_path / "a.txt", data, encoding=encoding)


def test_nul_is_text_where_it_is_the_separator(tmp_path):
    assert texts_in(tmp_path / "a.txt", "a\0b\0" * 20, separator="\0") == ["a", "b"] * 20


def test_json_is_not_read_as_text_by_default_alone(tmp_path):
    with pytest.raises(UsageError, match="--format jsonl"):
        texts_in(tmp_path / "dump", '{"text": "a"}\n')
    assert texts_in(tmp_path / "dump", format="text") == ['{"text": "a"}']
    assert texts_in(tmp_path / "dump", format="jsonl") == ["a"]


@pytest.mark.parametrize("data", ['[{"text": "a"}]', '[\n {\n  "text": "a"\n }\n]\n', '{\n "text": "a"\n}\n'])
def test_arrays_and_indented_json_are_not_read_as_text_by_default_alone(tmp_path, data):
    with pytest.raises(UsageError, match="--format jsonl"):
        texts_in(tmp_path / "dump", data)
    assert texts_in(tmp_path / "dump", format="jsonl") == ["a"]
    assert texts_in(tmp_path / "log", "[info] a\n") == ["[info] a"]
