"""The same command again adds what is new, and nothing twice."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import time

import pytest

import streamtok
from streamtok.pipeline.decide import Verdict, decide
from streamtok.records import Position, Source
from streamtok.sources.find import find_inputs
from tests.support import column, ids_of, run, shard_bytes, texts, tokenizer


class Cron:
    """An input folder and its dataset."""

    def __init__(self, folder):
        self.inputs, self.out = folder / "in", folder / "out"
        self.inputs.mkdir()

    def write(self, name, text, mode="a"):
        with (self.inputs / name).open(mode, newline="") as file:
            file.write(text)

    def move(self, old, new):
        data = (self.inputs / old).read_bytes()
        (self.inputs / old).unlink()
        (self.inputs / new).write_bytes(gzip.compress(data) if new.endswith("gz") and not old.endswith("gz") else data)

    def run(self, **options):
        return streamtok.convert(self.inputs, self.out, **{"tokenizer": tokenizer(), **options})

    def command(self, *options):
        return run("convert", self.inputs, "-o", self.out, "-t", tokenizer(), *options)

    def holds(self, *samples):
        assert column(self.out) == [ids_of(text) for text in samples]
        assert column(self.out, "sample_id") == list(range(len(samples)))


@pytest.fixture
def cron(tmp_path):
    return Cron(tmp_path)


def known(index, name, offset=10):
    return Source(index, name, position=Position(offset=offset, records=offset))


A, B, LONGER, EMPTY = known(0, "a"), known(1, "b"), known(2, "c", 20), known(3, "e", 0)


@pytest.mark.parametrize(
    ("holds", "in_place", "verdicts"),
    [
        ({"a": [A]}, [], {"a": Verdict("same", A)}),
        ({"x": [A]}, [], {"x": Verdict("same", A)}),
        ({"x": [A]}, [0], {"x": Verdict("copy", A)}),
        ({"x": [A], "a": [A]}, [], {"a": Verdict("same", A), "x": Verdict("copy", A)}),
        ({"x": [A], "y": [A]}, [], {"x": Verdict("same", A), "y": Verdict("copy", A)}),
        ({"a": [], "x": [A]}, [], {"a": Verdict("new"), "x": Verdict("same", A)}),
        ({"a": []}, [], {"a": Verdict("conflict", A)}),
        ({"a": [B], "b": [A]}, [], {"a": Verdict("same", B), "b": Verdict("same", A)}),
        ({"x": [A, LONGER]}, [], {"x": Verdict("same", LONGER)}),
        ({"e": [EMPTY, A]}, [], {"e": Verdict("same", A)}),
        ({"e": [EMPTY]}, [], {"e": Verdict("same", EMPTY)}),
        ({}, [], {}),
    ],
)
def test_each_finding_has_its_verdict(holds, in_place, verdicts):
    assert decide(holds, {source.name: source for source in (A, B, LONGER, EMPTY)}, in_place) == verdicts


def test_with_nothing_new_no_tokenizer_is_loaded_and_nothing_is_written(cron):
    cron.write("a.txt", "one\ntwo\n")
    cron.run()
    before = {path: path.stat().st_mtime_ns for path in cron.out.rglob("*") if path.is_file()}
    code = (
        f"import sys, streamtok; streamtok.convert({str(cron.inputs)!r}, {str(cron.out)!r}, tokenizer={tokenizer()!r})"
    )
    code += "; print({'tokenizers', 'numpy', 'pyarrow', 'huggingface_hub'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
    assert before == {path: path.stat().st_mtime_ns for path in cron.out.rglob("*") if path.is_file()}


def test_new_and_grown_files_are_appended_and_old_shards_stay(cron):
    cron.write("m.txt", "one\n")
    (cron.inputs / "z.txt.gz").write_bytes(gzip.compress(b"two\n"))
    cron.run()
    first = shard_bytes(cron.out)
    cron.write("a.txt", "three\n")
    cron.write("m.txt", "four\n")
    with (cron.inputs / "z.txt.gz").open("ab") as archive:
        archive.write(gzip.compress(b"five\n"))
    report = cron.run()
    cron.holds("one", "two", "three", "four", "five")
    assert (report.samples, report.new_samples) == (5, 3)
    assert first.items() < shard_bytes(cron.out).items()


def test_touched_and_vanished_files_and_an_empty_folder_add_nothing(cron):
    cron.write("a.txt", "one\n")
    cron.write("b.txt", "two\n")
    cron.run()
    os.utime(cron.inputs / "a.txt", (1, 1))
    assert cron.run().plan is None
    for path in cron.inputs.iterdir():
        path.unlink()
        assert cron.run().new_samples == 0
    cron.holds("one", "two")


def test_log_rotation_with_compression_and_expiry_converts_each_line_once(cron):
    lines = []
    for day in range(6):
        for hour in range(2):
            new = texts(700 if day == 2 else 3, 10 * day + hour)
            cron.write("app.txt", "".join(line + "\n" for line in new))
            lines += new
            if hour == 0:
                assert not cron.run().copies
        for old, new_name in (
            ("app.txt.2.gz", "app.txt.3.gz"),
            ("app.txt.1", "app.txt.2.gz"),
            ("app.txt", "app.txt.1"),
        ):
            if (cron.inputs / old).exists():
                cron.move(old, new_name)
        cron.write("app.txt", "")
        if day % 2:
            cron.run()
    assert sorted(column(cron.out)) == sorted(ids_of(line) for line in lines)


def test_a_copy_is_converted_and_reported(cron):
    cron.write("a.txt", "one\n")
    cron.run()
    shutil.copy(cron.inputs / "a.txt", cron.inputs / "b.txt")
    report = streamtok.convert(cron.inputs / "b.txt", cron.out, tokenizer=tokenizer())
    assert report.copies == {str(cron.inputs / "b.txt"): str(cron.inputs / "a.txt")}
    assert cron.run().new_samples == 0
    cron.holds("one", "one")


@pytest.mark.parametrize("text", ["one\ntwx\n", "one\n", "", "zero\none\ntwo\n"])
def test_other_content_under_a_known_name_is_exit_4(text, cron):
    cron.write("a.txt", "one\ntwo\n")
    cron.run()
    cron.write("a.txt", text, "w")
    os.utime(cron.inputs / "a.txt", (1, 1))
    with pytest.raises(streamtok.MismatchError, match=r"a\.txt no longer holds.*new folder"):
        cron.run()
    cron.holds("one", "two")


def test_a_young_file_gives_its_complete_lines_and_a_young_archive_waits(cron):
    cron.write("a.txt", "one\ntw")
    (cron.inputs / "b.txt.gz").write_bytes(gzip.compress(b"three\n")[:-4])
    assert cron.run(min_age="1h").waiting == [str(cron.inputs / "b.txt.gz")]
    cron.holds("one")
    cron.write("a.txt", "o")
    (cron.inputs / "b.txt.gz").write_bytes(gzip.compress(b"three\n"))
    for path in cron.inputs.iterdir():
        os.utime(path, (time.time() - 7200,) * 2)
    assert not cron.run(min_age="1h").extended
    cron.holds("one", "two", "three")


def test_a_file_that_grows_during_the_run_gives_only_complete_lines(cron):
    lines = texts(50)
    cron.write("a.txt", "\n".join([*lines, "half"]))
    cron.run(task_size=500, progress=lambda step: step.tokens and cron.write("a.txt", "x"))
    cron.holds(*lines)


def test_a_file_that_is_rotated_during_the_run_is_converted_once(cron):
    first, second = texts(50), texts(50, 1)
    cron.write("a.txt", "\n".join([*first, ""]))
    cron.write("b.txt", "\n".join([*second, ""]))

    def rotate(_):
        if not (cron.inputs / "b.txt.1").exists():
            cron.move("b.txt", "b.txt.1")
            cron.write("b.txt", "\n".join([*texts(90, 2), ""]))

    cron.run(task_size=500, progress=rotate)
    cron.run()
    assert sorted(column(cron.out)) == sorted(ids_of(text) for text in first + second + texts(90, 2))


@pytest.mark.parametrize(("suffix", "stored"), [("", bytes), (".gz", gzip.compress)])
def test_a_rotation_before_a_files_turn_does_not_convert_another_in_its_place(suffix, stored, cron):
    first, second = texts(300, 1), texts(200, 2)
    one, two, three = (cron.inputs / f"a.txt.{number}{suffix}" for number in (1, 2, 3))
    one.write_bytes(stored("\n".join([*first, ""]).encode()))
    two.write_bytes(stored("\n".join([*second, ""]).encode()))

    def rotate(step):
        if step.tokens and not three.exists():
            two.rename(three)
            one.rename(two)

    cron.run(task_size=500, progress=rotate)
    cron.run()
    assert sorted(column(cron.out)) == sorted(ids_of(text) for text in first + second)


@pytest.mark.parametrize(
    ("options", "old", "more", "samples", "fragment"),
    [
        ({}, "one\ntw", "o\nthree\n", ["one", "tw", "two", "three"], 1),
        ({}, "one\ntwo", "\r\nthree\n", ["one", "two", "three"], None),
        ({}, "one\n  ", "two\n", ["one", "  two"], None),
        ({"unit": "paragraph"}, "one\n", "two\n\nthree", ["one", "one\ntwo", "three"], 0),
        ({"unit": "paragraph"}, "one\n", "\ntwo\n", ["one", "two"], None),
        ({"unit": "paragraph"}, "one\r", "\n\r\ntwo", ["one\r", "one", "two"], 0),
        ({"unit": "paragraph"}, "one\r\n\r", "\ntwo", ["one\n\r", "one", "two"], 0),
        ({"unit": "paragraph"}, "one\r\n", "\r\ntwo", ["one", "two"], None),
        ({}, "one\r", "\ntwo", ["one\r", "one", "two"], 0),
        ({"separator": "<>"}, "one<", ">two", ["one<", "one", "two"], 0),
        ({"unit": "file"}, "one\n", "two\n", ["one\n", "one\ntwo\n"], 0),
    ],
)
def test_an_extended_last_record_is_a_new_sample_and_its_fragment_is_reported(
    options, old, more, samples, fragment, cron
):
    cron.write("a.txt", old)
    cron.run(**options)
    cron.write("a.txt", more)
    assert cron.run(**options).extended.get(str(cron.inputs / "a.txt")) == fragment
    assert cron.run(**options).new_samples == 0
    os.utime(cron.inputs / "a.txt", (1, 1))
    assert cron.run(**options).new_samples == 0
    cron.holds(*samples)


def test_another_option_or_tokenizer_is_exit_4_but_a_reformatted_copy_is_the_same(cron, tmp_path):
    cron.write("a.txt", "one\n")
    cron.run(eos=True)
    with pytest.raises(streamtok.MismatchError, match=r"--pack unset \(now 8\)"):
        cron.run(pack=8)
    with pytest.raises(streamtok.MismatchError, match="another tokenizer"):
        cron.run(eos=True, tokenizer=tokenizer("roberta"))
    copy = shutil.copytree(tokenizer(), tmp_path / "copy")
    document = json.loads((copy / "tokenizer.json").read_text())
    (copy / "tokenizer.json").write_text(json.dumps(document, indent=4))
    assert cron.run(eos=True, tokenizer=copy).plan is None
    (copy / "tokenizer_config.json").write_text('{"eos_token": "a"}')
    with pytest.raises(streamtok.MismatchError, match="another end token"):
        cron.run(eos=True, tokenizer=copy)


def test_a_hub_tokenizer_is_pinned_to_the_datasets_copy(cron):
    cron.write("a.txt", "one\n")
    cron.run()
    manifest = cron.out / "_streamtok/manifest.json"
    manifest.write_text(manifest.read_text().replace(tokenizer(), "example/model"))
    cron.write("a.txt", "two\n")
    arguments = ["convert", cron.inputs, "-o", cron.out, "-t", "example/model"]
    assert run(*arguments, env=os.environ | {"HF_HUB_OFFLINE": "1"}).returncode == 0
    cron.holds("one", "two")


def test_a_failed_first_try_does_not_bind_the_options(cron):
    cron.write("a.jsonl", '{"body": "one"}\n')
    result = cron.command()
    assert result.returncode == 3
    assert 'a.jsonl line 1: no field "text"' in result.stderr
    assert "--field body" in result.stderr
    cron.run(field="body")
    cron.holds("one")


def test_overwrite_deletes_only_our_files_and_only_when_all_is_well(cron):
    cron.write("a.txt", "one\n" * 2000)
    cron.write("b.txt", "two\n")
    cron.run(shard_size="4K")
    (cron.out / "notes.txt").write_text("mine")
    before = shard_bytes(cron.out)
    for wrong in ({"tokenizer": "no/such/folder"}, {"max_length": 4, "stride": 4}, {"memory": "8M"}):
        with pytest.raises(streamtok.UsageError):
            cron.run(overwrite=True, **wrong)
    cron.move("b.txt", "../elsewhere.txt")
    with pytest.raises(streamtok.MismatchError, match=r"b\.txt went into"):
        cron.run(overwrite=True)
    assert shard_bytes(cron.out) == before
    cron.move("../elsewhere.txt", "c.txt")
    cron.write("a.txt", "three\n", "w")
    cron.run(overwrite=True)
    cron.holds("three", "two")
    assert (cron.out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_foreign_folder_is_refused_untouched(overwrite, cron):
    cron.write("a.txt", "one\n")
    cron.out.mkdir()
    (cron.out / "shard-000000.arrow").write_text("mine")
    with pytest.raises(streamtok.MismatchError, match="not a streamtok dataset"):
        cron.run(overwrite=overwrite)
    assert [path.name for path in cron.out.iterdir()] == ["shard-000000.arrow"]


def test_out_inside_an_input_folder_is_never_read(cron):
    cron.write("a.txt", "one\n")
    cron.out = cron.inputs / "tokens"
    cron.run()
    assert (cron.run().new_samples, cron.run().skipped) == (0, [])


def test_quiet_prints_only_new_trouble(cron):
    cron.write("a.jsonl", '{"text": "one"}\n')
    quiet = ("--quiet", "--on-error", "skip")
    assert (cron.command(*quiet).stderr, cron.command(*quiet).stdout) == ("", "")
    cron.write("README.md", "notes")
    cron.write("a.jsonl", "broken\n")
    trouble = cron.command(*quiet)
    assert (trouble.returncode, "README.md" in trouble.stderr, "1 bad record" in trouble.stderr) == (0, True, True)
    assert cron.command(*quiet).stderr == ""


def test_a_dry_run_writes_nothing_and_estimates_the_run(cron):
    cron.write("a.txt", "\n".join(texts(300)))
    cron.write("README.md", "notes")
    result = cron.command("--dry-run", "--json")
    assert not cron.out.exists()
    preview = json.loads(result.stdout)["preview"]
    assert preview["take"] == [str(cron.inputs / "a.txt")]
    assert preview["rows"][0].startswith("n0x0")
    assert all(word in result.stderr for word in ("README.md", "Plan for", "Estimate"))
    assert preview["tokens"] == cron.run().tokens


def test_a_log_that_starts_with_the_whole_of_an_older_one_can_be_rotated(cron):
    cron.write("a.txt", "start\nmore\n")
    cron.write("a.txt.1", "start\n")
    cron.run()
    cron.move("a.txt.1", "a.txt.2")
    cron.move("a.txt", "a.txt.1")
    cron.write("a.txt", "next\n")
    assert not cron.run().copies
    cron.holds("start", "more", "start", "next")


def test_a_converted_file_may_be_gone_though_it_is_named_but_no_other(cron):
    cron.write("a.txt", "one\n")
    cron.write("b.txt", "two\n")
    folder, cron.inputs = cron.inputs, sorted(cron.inputs.iterdir())
    cron.run()
    (folder / "a.txt").unlink()
    (folder / "b.txt").write_text("two\nthree\n")
    assert cron.run(dry_run=True).preview["take"] == [str(folder / "b.txt")]
    cron.run()
    cron.holds("one", "two", "three")
    cron.inputs.append(folder / "c.txt")
    with pytest.raises(streamtok.UsageError, match=r"c\.txt: no such file"):
        cron.run()


def test_a_file_that_vanishes_while_the_inputs_are_compared_is_passed_over(cron, monkeypatch):
    cron.write("a.txt", "one\n")
    cron.run()
    cron.write("b.txt", "two\n")
    cron.write("c.txt", "three\n")

    def find_and_delete(*arguments):
        listing = find_inputs(*arguments)
        (cron.inputs / "b.txt").unlink(missing_ok=True)
        return listing

    monkeypatch.setattr("streamtok.pipeline.convert.find_inputs", find_and_delete)
    cron.run()
    cron.holds("one", "three")


def test_a_stream_says_which_file_vanished_under_it(cron):
    cron.write("a.txt", "\n".join(texts(300)))
    cron.write("b.txt", "two\n")
    batches = streamtok.stream(cron.inputs, tokenizer=tokenizer(), task_size=300)
    next(batches)
    (cron.inputs / "b.txt").unlink()
    with pytest.raises(streamtok.TryAgainError, match=r"b\.txt changed while it was read"):
        list(batches)


def test_a_first_run_that_saw_no_record_does_not_bind_the_kept_types(cron):
    (cron.inputs / "a.jsonl.gz").write_bytes(gzip.compress(b'{"text": "one", "id": 7}\n'))
    assert cron.run(keep="id", min_age="1h").waiting
    cron.run(keep="id")
    assert column(cron.out, "id") == [7]


def stop_within_an_archive(cron):
    cron.write("a.txt", "one\n")
    (cron.inputs / "b.txt.gz").write_bytes(gzip.compress("\n".join(texts(5000)).encode()))
    with pytest.raises(streamtok.TryAgainError):
        cron.run(shard_size="8K", task_size=3000, max_time=0)


def test_files_that_are_gone_when_their_shards_are_withdrawn_are_reported(cron):
    stop_within_an_archive(cron)
    paths = sorted(cron.inputs.iterdir())
    for path in paths:
        path.unlink()
    report = cron.run(shard_size="8K")
    assert (report.samples, report.abandoned) == (0, [str(path) for path in paths])


def test_a_dry_run_foresees_a_withdrawal_and_does_not_make_it(cron):
    stop_within_an_archive(cron)
    before = shard_bytes(cron.out)
    (cron.inputs / "b.txt.gz").write_bytes(gzip.compress(b"two\n"))
    assert len(cron.run(shard_size="8K", dry_run=True).preview["take"]) == 2
    assert shard_bytes(cron.out) == before


def test_a_damaged_carry_is_named(cron):
    stop_within_an_archive(cron)
    (carry,) = cron.out.glob("_streamtok/carry-*.rows")
    carry.write_bytes(carry.read_bytes()[:100])
    with pytest.raises(streamtok.InputError, match=r"carry-1\.rows is damaged"):
        cron.run(shard_size="8K")


def test_running_out_of_time_between_two_plans_is_not_reported_as_finished(cron):
    cron.write("b.txt", "\n".join([*texts(100), ""]))
    with pytest.raises(streamtok.TryAgainError, match="Without --overwrite, the same command"):
        cron.run(shard_size="4K", max_time=0, overwrite=True)
    cron.write("a.txt", "one\n")
    with pytest.raises(streamtok.TryAgainError) as stopped:
        cron.run(shard_size="4K", max_time=0)
    assert (stopped.value.report.samples, stopped.value.report.finished) == (100, False)


def test_a_refused_iterator_leaves_the_dataset_finished(cron):
    streamtok.convert(iter(["one"]), cron.out, tokenizer=tokenizer())
    with pytest.raises(streamtok.MismatchError) as refused:
        streamtok.convert(iter(["two"]), cron.out, tokenizer=tokenizer())
    assert refused.value.report.finished


def test_paths_need_not_be_utf8_but_options_must(cron, tmp_path):
    cron.write("a.txt", "one\n")
    for option in ("separator", "field", "keep"):
        with pytest.raises(streamtok.UsageError, match=f"--{option}: .* is not UTF-8"):
            cron.run(**{option: "\udcff"})
    cron.run(tokenizer=shutil.copytree(tokenizer(), tmp_path / "\udcff"))
    cron.holds("one")


@pytest.mark.parametrize("added", [True, False], ids=["a frame is being added", "it is being fetched again"])
def test_a_known_archive_waits_while_it_is_young_and_cut_short(added, cron):
    path, first, second = cron.inputs / "a.txt.gz", gzip.compress(b"one"), gzip.compress(b"\ntwo\n")
    path.write_bytes(first)
    cron.run()
    path.write_bytes(first + second[:12] if added else first[:12])
    assert cron.run(min_age="1h").waiting == [str(path)]
    path.write_bytes(first + second)
    cron.run()
    cron.holds("one", "two")
