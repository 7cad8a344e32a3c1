import json
import os

import pytest

from streamtok.errors import InputError, UsageError
from streamtok.options import Content
from streamtok.sources.find import find_inputs
from streamtok.sources.names import format_of
from tests.sources.helpers import convert, put


def found_in(folder, *given, out=None, **options):
    listing = find_inputs([folder / item for item in given or [""]], Content(**options), out)
    names = [[found.name for found in listing.inputs], listing.skipped]
    return [[os.path.relpath(name, folder) for name in each] for each in names]


def fill(folder, *names):
    for name in names:
        put(folder / name, f"{name}\n")
    return folder


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("A.TXT", "text"),
        ("a.jsonl.1", "jsonl"),
        ("a.ndjson-20270101.gz", "jsonl"),
        ("a.jsonl.zst.2", "jsonl"),
        ("part-0.gz.parquet", "parquet"),
        ("2027.01.csv.Bz2", "csv"),
        ("README.md", None),
        ("a.txt/1", None),
        ("a.gz", None),
    ],
)
def test_the_extension_counts_before_rotation_and_compression(name, format):
    assert format_of(name) == format


def test_a_folder_gives_its_data_in_path_order_and_names_the_rest(tmp_path):
    fill(
        tmp_path, "b.TXT", "a/z.csv", "a.txt", "README", ".hidden.txt", ".git/x.txt", "_SUCCESS", "c.txt.tmp", "d.PART"
    )
    os.mkfifo(tmp_path / "pipe.txt")
    (tmp_path / "lost.txt").symlink_to("nowhere")
    assert found_in(tmp_path) == [["a/z.csv", "a.txt", "b.TXT"], ["README", "lost.txt", "pipe.txt"]]
    assert found_in(tmp_path, "**") == found_in(tmp_path, "*") == found_in(tmp_path)
    assert found_in(tmp_path, format="text")[0] == ["README", "a/z.csv", "a.txt", "b.TXT"]
    assert found_in(tmp_path, "README", ".hidden.txt", "*.tmp")[0] == ["README", ".hidden.txt", "c.txt.tmp"]


def test_a_file_given_twice_is_read_once_and_links_do_not_loop(tmp_path):
    fill(tmp_path, "a/x.txt", "b.txt", "odd[1].txt")
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "a/self").symlink_to("self")
    (tmp_path / "link.txt").symlink_to("b.txt")
    assert found_in(tmp_path, "odd[1].txt", "b.txt", "", "**/*.txt", "b.txt")[0] == ["odd[1].txt", "b.txt", "a/x.txt"]


@pytest.mark.parametrize("given", ["", "*", "**/*", "**"])
def test_datasets_among_the_inputs_are_never_read(tmp_path, given):
    fill(tmp_path, "a.txt")
    convert(tmp_path / "a.txt", tmp_path / "other")
    for new_samples in (1, 0):
        report = convert(tmp_path / given, tmp_path / "out", format="text")
        assert (report.samples, report.new_samples) == (1, new_samples)


def test_a_saved_dataset_gives_only_the_files_that_it_lists(tmp_path):
    fill(tmp_path, "dataset_dict.json", "train/dataset_info.json", "train/data-0.arrow", "train/cache-1f.arrow")
    put(tmp_path / "train/state.json", json.dumps({"_data_files": [{"filename": "data-0.arrow"}]}))
    assert found_in(tmp_path) == [["train/data-0.arrow"], []]
    (tmp_path / "train/data-0.arrow").unlink()
    with pytest.raises(InputError, match="missing"):
        found_in(tmp_path)


@pytest.mark.parametrize(("given", "message"), [("no.txt", "no such file"), ("*.txt", "no data file"), ("", "README")])
def test_nothing_to_read_is_a_usage_error_for_a_new_dataset(tmp_path, given, message):
    with pytest.raises(UsageError, match=message):
        convert(fill(tmp_path / "in", "README") / given, tmp_path / "out")


def test_a_relative_pattern_works_in_a_folder_whose_name_looks_like_one(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path / "run[1]", "a.txt"))
    assert [found.name for found in find_inputs("*.txt", Content()).inputs] == [str(tmp_path / "run[1]/a.txt")]


def test_a_name_that_is_not_utf_8_is_converted_once(tmp_path):
    put(tmp_path / "in" / os.fsdecode(b"caf\xe9.txt"), "words\n")
    assert [convert(tmp_path / "in", tmp_path / "out").new_samples for _ in range(2)] == [1, 0]
