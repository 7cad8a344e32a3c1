"""What holds for every format."""

import subprocess
import sys

import pytest

from streamtok.errors import BudgetError, InputError, MismatchError, TooLargeError, TryAgainError
from streamtok.options import Content
from streamtok.sources import formats, identity
from streamtok.sources.find import stat_input
from streamtok.sources.windows import open_window
from tests.sources.helpers import COMPRESSORS, WRITERS, convert, jsonl, put, read, texts_in
from tests.support import column, ids_of, shard_bytes, texts, tokenizer

AWKWARD = ["", "null", "NA", "007", 'say "hi", \\"ok\\" \\', "two\nlines\r\n", "a\u2028b\x85c\fd", "[{,}]", " pad\t"]
TEXTS = AWKWARD + texts(200)
RECORDS = [{"id": f"r{number}", "text": text} for number, text in enumerate(TEXTS)]
every_format = pytest.mark.parametrize("name", WRITERS)
each_reader = pytest.mark.parametrize(
    "name", ["lines.jsonl", "lines.jsonl.xz", "pretty.json", "rows.csv", "table.parquet", "stream.arrow"]
)


@every_format
def test_each_record_gives_its_exact_text_whatever_the_task_size(tmp_path, name):
    path = put(tmp_path / name, WRITERS[name](RECORDS))
    whole = read(path)
    assert whole.records == TEXTS
    for task_bytes in (61, 3000):
        cut = read(path, task_bytes=task_bytes)
        assert (cut.records, cut.lines, cut.stops[-1]) == (TEXTS, whole.lines, whole.stops[-1])


@every_format
def test_reading_resumes_after_any_chunk(tmp_path, name):
    path = put(tmp_path / name, WRITERS[name](RECORDS))
    whole = read(path, task_bytes=1500)
    assert len(whole.stops) > 10
    for stop in whole.stops:
        rest = read(path, source=stop)
        done = stop.position.records
        assert (rest.records, rest.lines) == (TEXTS[done:], whole.lines[done:])
        assert [stop, *rest.stops][-1] == whole.stops[-1]
        with open_window(stat_input(str(path)), Content()) as window:
            assert (
                dict(identity.prefix_digests(window, [stop.position.offset]))[stop.position.offset]
                == stop.position.digest
            )


@every_format
def test_whole_records_are_given_for_chat(tmp_path, name):
    records = [{"prompt": text, "completion": "yes"} for text in TEXTS]
    assert read(put(tmp_path / name, WRITERS[name](records)), chat=True).values == records


@every_format
def test_a_record_over_the_limit_is_refused_with_its_size(tmp_path, name):
    path = put(tmp_path / name, WRITERS[name]([*RECORDS[:20], {"id": "big", "text": "word " * 60_000}, *RECORDS[:9]]))
    with pytest.raises(TooLargeError) as caught:
        read(path, task_bytes=5000, record_bytes=100_000)
    assert 300_000 <= caught.value.size < 300_100
    assert len(texts_in(path, task_bytes=5000, record_bytes=caught.value.size)) == 30


@every_format
def test_an_empty_file_has_no_samples(tmp_path, name):
    assert texts_in(tmp_path / name, b"") == []


@every_format
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    with pytest.raises(InputError, match="git lfs pull"):
        texts_in(tmp_path / name, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")


def test_all_formats_give_the_same_shards(tmp_path):
    options = {"keep": "id", "shard_size": "8K"}
    convert(put(tmp_path / "clean.jsonl", jsonl(RECORDS)), tmp_path / "clean", **options)
    assert column(tmp_path / "clean") == [ids_of(text) for text in TEXTS]
    for name, write in WRITERS.items():
        convert(put(tmp_path / name, write(RECORDS)), tmp_path / f"{name}.out", task_size=2000, **options)
        assert shard_bytes(tmp_path / f"{name}.out") == shard_bytes(tmp_path / "clean"), name


def test_workers_change_no_byte(tmp_path):
    for name, write in WRITERS.items():
        put(tmp_path / "in" / name, write(RECORDS))
    convert(tmp_path / "in", tmp_path / "alone", keep="id")
    report = convert(tmp_path / "in", tmp_path / "pool", keep="id", workers=2, task_size=3000)
    assert report.samples == len(WRITERS) * len(RECORDS)
    assert shard_bytes(tmp_path / "pool") == shard_bytes(tmp_path / "alone")


@each_reader
def test_a_run_that_is_stopped_and_its_file_renamed_ends_like_any_other(tmp_path, name):
    path = put(tmp_path / "in" / name, WRITERS[name](RECORDS))
    options = {"shard_size": "6K", "task_size": 1500}
    convert(path, tmp_path / "whole", **options)
    for prefix in "ab":
        with pytest.raises(TryAgainError):
            convert(tmp_path / "in", tmp_path / "out", max_time=0, **options)
        path = path.rename(path.with_name(prefix + name))
    convert(tmp_path / "in", tmp_path / "out", **options)
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "whole")
    path = path.rename(path.with_name(name))
    path.touch()
    assert convert(tmp_path / "in", tmp_path / "out", **options).new_samples == 0
    put(path, WRITERS[name](RECORDS[::-1]))
    with pytest.raises(MismatchError):
        convert(tmp_path / "in", tmp_path / "out", **options)


@pytest.mark.parametrize("name", ["lines.jsonl", "pretty.json", "rows.csv"])
def test_a_recompressed_file_is_recognised(tmp_path, name):
    path = put(tmp_path / "in" / name, data := WRITERS[name](RECORDS))
    convert(path.parent, tmp_path / "out")
    for suffix in ("gz", "bz2"):
        path.unlink()
        path = put(path.with_name(f"{name}.1.{suffix}"), COMPRESSORS[suffix](data))
        report = convert(path.parent, tmp_path / "out")
        assert (report.samples, report.new_samples) == (len(RECORDS), 0)


def test_a_record_too_large_for_the_budget_is_not_skipped_and_names_a_budget(tmp_path):
    path = put(tmp_path / "big.jsonl", jsonl([{"text": "a"}, {"text": "word " * 8_000_000}]))
    with pytest.raises(BudgetError, match=r"big.jsonl line 2: a record of .* Pass --memory \d"):
        convert(path, tmp_path / "out", memory="256M", on_error="skip")


def test_only_local_files_that_take_work_to_read_are_costly(tmp_path):
    found = {name: stat_input(str(put(tmp_path / name, write(RECORDS)))) for name, write in WRITERS.items()}
    cheap = {name for name in found if not formats.is_costly_to_read(found[name], Content())}
    assert cheap == {"lines.jsonl", "lines.json", "file.arrow", "stream.arrow", "packed.feather"}
    assert formats.is_costly_to_read(found["lines.jsonl"], Content(encoding="cp1252"))
    assert {name for name in found if formats.can_read_while_written(found[name], Content())} == {
        "lines.jsonl",
        "lines.json",
    }


def test_finding_inputs_loads_no_heavy_library_and_converting_loads_no_pandas(tmp_path):
    for name, write in WRITERS.items():
        put(tmp_path / "in" / name, write(RECORDS))
    script = f"""
import sys
class Spy:
    asked = set()
    def find_spec(self, name, *_):
        self.asked.add(name)
sys.meta_path.insert(0, Spy())
from streamtok.sources import find, formats, identity, windows
assert not {{"numpy", "pyarrow", "fsspec"}} & Spy.asked
import streamtok
streamtok.convert("in", "out", tokenizer={tokenizer()!r}, keep="id", workers=0)
assert "pandas" not in Spy.asked
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
