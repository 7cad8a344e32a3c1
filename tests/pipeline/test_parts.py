import gzip
import json
import os
import shutil
import subprocess
from dataclasses import replace as with_fields
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pyarrow as pa
import pyarrow.parquet
import pytest
from msgspec.structs import replace

import streamtok
from streamtok.pipeline.parts import planning
from streamtok.pipeline.parts.cluster import count_parts
from streamtok.records import Reject
from streamtok.store.lock import locked
from streamtok.store.manifest import read_log, read_manifest, read_sources
from tests.support import COMMAND, column, run, shard_bytes, table_of, texts, tokenizer, write_jsonl

convert = partial(streamtok.convert, tokenizer=tokenizer(), shard_size="16K", workers=0)


def in_parts(inputs, out, count, **options):
    for index in reversed(range(count)):
        convert(inputs, out, part=(index, count), **options)
    return streamtok.merge(out)


def sources_of(out):
    """Each file's present state. Where its last logged stretch began depends on the shards."""
    sources = read_sources(out, read_manifest(out).state)
    return {index: replace(source, first_sample=0, first_record=0) for index, source in sources.items()}


def rejects_of(out):
    return list(read_log(out, read_manifest(out).state, Reject))


def assert_same(out, whole):
    assert table_of(out).to_pylist() == table_of(whole).to_pylist()
    assert sources_of(out) == sources_of(whole)
    assert rejects_of(out) == rejects_of(whole)
    ours, theirs = read_manifest(out).state, read_manifest(whole).state
    for name in ("samples", "rows", "tokens", "rejected", "sources", "tally", "unfinished"):
        assert getattr(ours, name) == getattr(theirs, name)
    streamtok.verify(out, against_source=20)


def tokens_by_sample(out):
    samples = {}
    for row in table_of(out).to_pylist():
        at = 0
        for sample, length in zip(row["sample_ids"], row["seq_lengths"], strict=True):
            samples.setdefault(sample, []).extend(row["input_ids"][at : at + length])
            at += length
    return samples


@pytest.fixture
def corpus(tmp_path):
    def records(count, seed):
        return [{"text": text, "title": f"t{n}", "n": n} for n, text in enumerate(texts(count, seed))]

    write_jsonl(tmp_path / "in/a.jsonl", records(40, 1))
    write_jsonl(tmp_path / "in/b.jsonl", records(900, 2))
    packed = write_jsonl(tmp_path / "c.jsonl", records(100, 3)).read_bytes()
    (tmp_path / "in/c.jsonl.gz").write_bytes(gzip.compress(packed))
    (tmp_path / "in/d.jsonl").touch()
    return tmp_path / "in"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "datasets"},
        {"compress": "zstd"},
        {"compress": "zstd", "layout": "datasets", "keep": "title,n"},
        {"max_length": 16, "stride": 4, "pad": True, "pad_token": "<|endoftext|>"},
        {"offsets": True, "compress": "zstd"},
        {"pair_field": "title", "max_length": 24, "truncate": True},
    ],
    ids=str,
)
def test_parts_give_what_one_machine_gives(tmp_path, corpus, options):
    convert(corpus, tmp_path / "whole", **options)
    report = in_parts(corpus, tmp_path / "out", 4, **options)
    assert_same(tmp_path / "out", tmp_path / "whole")
    assert (report.samples, report.new_samples, report.finished) == (1040, 1040, True)
    assert not (tmp_path / "out/_streamtok/parts").exists()


@pytest.mark.parametrize(
    "options", [{}, {"compress": "zstd"}, {"tail": "pad", "pad_token": "<|endoftext|>"}, {"pack_mode": "fit"}], ids=str
)
def test_packed_parts_lose_no_token(tmp_path, corpus, options):
    convert(corpus, tmp_path / "whole", pack=256, **options)
    in_parts(corpus, tmp_path / "out", 4, pack=256, **options)
    assert tokens_by_sample(tmp_path / "out") == tokens_by_sample(tmp_path / "whole")
    streamtok.verify(tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "gaps"),
    [
        ({}, ["\n", "\r\n", "\n\n"]),
        ({"unit": "paragraph"}, ["\n", "\n\n", "\n\n\n", "\r\n \r\n\n\n"]),
        ({"separator": "--"}, ["--", "---", "-----", "\n"]),
        ({"unit": "file"}, ["\n"]),
    ],
    ids=str,
)
def test_a_text_file_is_cut_only_between_samples(tmp_path, options, gaps):
    path = tmp_path / "in.txt"
    path.write_bytes(("\ufeff" + "".join(gaps[n % len(gaps)] + t for n, t in enumerate(texts(200, words=3)))).encode())
    convert(path, tmp_path / "whole", **options)
    in_parts(path, tmp_path / "out", 7, **options)
    assert_same(tmp_path / "out", tmp_path / "whole")


def test_conversations_and_long_samples_survive_the_merge(tmp_path):
    chats = [{"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": t}]} for t in texts(99)]
    (tmp_path / "t.jinja").write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    (tmp_path / "long.txt").write_text("\n".join(["short", "a river " * 140_000, *texts(50), "end"]))
    for path, options in [
        (write_jsonl(tmp_path / "chats.jsonl", chats), {"chat_template": tmp_path / "t.jinja"}),
        (tmp_path / "long.txt", {"max_length": 4096}),
    ]:
        convert(path, tmp_path / f"{path.stem}-whole", **options)
        in_parts(path, tmp_path / path.stem, 3, **options)
        assert_same(tmp_path / path.stem, tmp_path / f"{path.stem}-whole")


def test_a_growing_file_leaves_no_gap_between_parts(tmp_path):
    path, out = tmp_path / "in.txt", tmp_path / "out"
    path.write_text("a\n\n\n" * 101)
    convert(path, out, part="0/8", unit="paragraph")
    with path.open("a") as file:
        file.write("b\n\n")
    assert in_parts(path, out, 8, unit="paragraph").samples == 101
    assert convert(path, out, unit="paragraph").new_samples == 1


def test_a_url_goes_whole_to_one_part_and_its_query_is_not_stored(tmp_path, corpus):
    handler = partial(SimpleHTTPRequestHandler, directory=corpus)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        try:
            urls = [f"http://127.0.0.1:{server.server_port}/{name}?key=secret" for name in ("b.jsonl", "c.jsonl.gz")]
            convert(urls, tmp_path / "out", part="0/3")
            assert not [path for path in tmp_path.glob("out/**/*.json*") if b"secret" in path.read_bytes()]
            in_parts(urls, tmp_path / "out", 3)
            convert(urls, tmp_path / "whole")
        finally:
            server.shutdown()
    assert table_of(tmp_path / "out").equals(table_of(tmp_path / "whole"))
    assert sources_of(tmp_path / "out") == sources_of(tmp_path / "whole")


def test_tables_go_whole_to_one_part(tmp_path):
    (tmp_path / "in").mkdir()
    for seed in range(3):
        pyarrow.parquet.write_table(pa.table({"text": texts(200, seed)}), tmp_path / f"in/{seed}.parquet")
    (tmp_path / "in/a.csv").write_text("text\n" + '"two\nlines"\n' * 4000)
    (tmp_path / "in/b.json").write_text(json.dumps([{"text": text} for text in texts(400)], indent=1))
    convert(tmp_path / "in", tmp_path / "whole")
    in_parts(tmp_path / "in", tmp_path / "out", 5)
    assert_same(tmp_path / "out", tmp_path / "whole")


def test_parts_are_balanced_by_bytes(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", texts(3000))
    sizes = [convert(path, tmp_path / "out", part=(index, 3)).text_bytes for index in range(3)]
    assert sum(sizes) == path.stat().st_size
    assert max(sizes) - min(sizes) < 1000


def test_there_may_be_more_parts_than_records(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", ["one", "two"])
    in_parts(path, tmp_path / "out", 6)
    assert column(tmp_path / "out", "sample_id") == [0, 1]
    streamtok.verify(tmp_path / "out")


def test_an_empty_input_gives_an_empty_dataset(tmp_path):
    (tmp_path / "in.txt").touch()
    convert(tmp_path / "in.txt", tmp_path / "whole")
    in_parts(tmp_path / "in.txt", tmp_path / "out", 2)
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "whole")


def test_bad_records_keep_their_true_lines_and_ids(tmp_path):
    records = texts(300)
    records[5] = records[250] = {"body": "x"}
    records[90:210] = [{"text": 7, "filler": "x" * 200}] * 120  # all that the middle part has
    path = write_jsonl(tmp_path / "in.jsonl", records)
    convert(path, tmp_path / "whole", on_error="skip")
    in_parts(path, tmp_path / "out", 5, on_error="skip")
    assert_same(tmp_path / "out", tmp_path / "whole")
    with pytest.raises(streamtok.InputError, match=r"in\.jsonl line 251:"):
        convert(path, tmp_path / "strict", part="4/5")


def test_a_shared_file_of_bad_records_alone_is_refused(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [{"body": "x"}] * 50)
    with pytest.raises(streamtok.InputError, match="all 50 records are bad"):
        in_parts(path, tmp_path / "out", 2, on_error="skip")


@pytest.mark.parametrize("options", [{}, {"pack": 64, "compress": "zstd"}], ids=str)
def test_an_interrupted_part_resumes_to_the_same_bytes(tmp_path, corpus, options):
    in_parts(corpus, tmp_path / "whole", 2, **options)
    stops = 0
    for index in range(2):
        while True:
            try:
                convert(corpus, tmp_path / "out", part=(index, 2), max_time=0, task_size="8K", **options)
                break
            except streamtok.TryAgainError:
                stops += 1
                os.utime(corpus / "b.jsonl")  # sends the rerun through its check of the content
    streamtok.merge(tmp_path / "out")
    assert stops > 3
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "whole")
    streamtok.verify(tmp_path / "out", against_source=20)


def test_running_a_part_twice_or_after_the_merge_is_harmless(tmp_path, corpus):
    out = tmp_path / "out"
    assert convert(corpus, out, part="0/2").new_samples > 0
    assert convert(corpus, out, part="0/2").new_samples == 0
    in_parts(corpus, out, 2)
    before = shard_bytes(out)
    assert convert(corpus, out, part="1/2").samples == 1040
    assert streamtok.merge(out).new_samples == convert(corpus, out).new_samples == 0
    assert shard_bytes(out) == before


def test_what_arrives_after_the_plan_waits_for_the_next(tmp_path, corpus):
    out, whole = tmp_path / "out", tmp_path / "whole"
    convert(corpus, whole)
    convert(corpus, out, part="0/3")
    write_jsonl(corpus / "0-late.jsonl", texts(300, 8))
    with (corpus / "b.jsonl").open("a") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts(900, 9))
    in_parts(corpus, out, 3)
    assert_same(out, whole)

    shutil.copytree(out, tmp_path / "plain")
    convert(corpus, whole)
    assert convert(corpus, tmp_path / "plain").new_samples == in_parts(corpus, out, 4).new_samples == 1200
    assert_same(out, whole)
    assert_same(tmp_path / "plain", whole)


def test_a_last_line_that_is_extended_after_the_merge_is_reported(tmp_path):
    path = tmp_path / "in.txt"
    path.write_text("\n".join(texts(100)))
    in_parts(path, tmp_path / "out", 3)
    with path.open("a") as file:
        file.write(" and more\n")
    assert convert(path, tmp_path / "out").extended == {str(path): 99}


@pytest.mark.parametrize("replacement", [None, texts(2000, 5)], ids=["gone", "replaced"])
def test_a_shared_file_must_stay_what_it_was(tmp_path, replacement):
    path = write_jsonl(tmp_path / "in.jsonl", texts(500))
    convert(path, tmp_path / "out", part="1/2")
    path.unlink()
    if replacement:
        write_jsonl(path, replacement)
    with pytest.raises(streamtok.MismatchError, match="not the file that the parts were planned on"):
        convert(path, tmp_path / "out", part="0/2")


def test_a_rotation_after_the_plan_gives_no_part_the_file_of_another(tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl.1", texts(90, 1))
    write_jsonl(tmp_path / "in/a.jsonl.2", texts(80, 2))
    for path in list((tmp_path / "in").iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    convert(tmp_path / "in", tmp_path / "out", part=(0, 2))
    for number in (2, 1):
        (tmp_path / f"in/a.jsonl.{number}.gz").rename(tmp_path / f"in/a.jsonl.{number + 1}.gz")
    with pytest.raises(streamtok.MismatchError, match="not the file that the parts were planned on"):
        convert(tmp_path / "in", tmp_path / "out", part=(1, 2))


def test_a_dry_run_is_refused_like_a_run_while_parts_are_out(tmp_path, corpus):
    convert(corpus, tmp_path / "out", part=(0, 2))
    with pytest.raises(streamtok.MismatchError, match="being converted in 2 parts"):
        convert(corpus, tmp_path / "out", dry_run=True)
    assert convert(corpus, tmp_path / "out", dry_run=True, part=(1, 2)).preview


def test_all_parts_must_be_of_one_job(tmp_path, corpus):
    out = tmp_path / "out"
    convert(corpus, out, part="0/2")
    for inputs, options, message in [
        (corpus, {"part": "1/3"}, "in 2 parts, not 3"),
        (corpus, {"part": "1/2", "eos": True}, "--eos off"),
        (corpus, {"part": "1/2", "tokenizer": tokenizer("wordpiece")}, "another tokenizer"),
        (corpus / "a.jsonl", {"part": "1/2"}, "not among these inputs"),
        (corpus, {}, "streamtok merge"),
        (corpus, {"overwrite": True}, "streamtok merge"),
    ]:
        with pytest.raises(streamtok.MismatchError, match=message):
            convert(inputs, out, **options)
    assert in_parts(sorted(corpus.iterdir()), out, 2).samples == 1040


def test_a_first_try_with_a_wrong_option_binds_nothing(tmp_path, corpus):
    with pytest.raises(streamtok.InputError):
        convert(corpus, tmp_path / "out", part="0/3", field="body")
    assert in_parts(corpus, tmp_path / "out", 2).samples == 1040


def test_parts_can_be_given_up(tmp_path, corpus):
    convert(corpus, tmp_path / "whole")
    convert(corpus, tmp_path / "out", part="0/2")
    shutil.rmtree(tmp_path / "out/_streamtok/parts")
    convert(corpus, tmp_path / "out")
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "whole")


def test_an_interrupted_plain_run_is_finished_first(tmp_path, corpus):
    with pytest.raises(streamtok.TryAgainError):
        convert(corpus, tmp_path / "out", max_time=0, task_size="8K")
    with pytest.raises(streamtok.MismatchError, match="was interrupted"):
        convert(corpus, tmp_path / "out", part="0/2")


def test_parts_need_only_the_datasets_copy_of_a_hub_tokenizer(tmp_path, corpus, monkeypatch):
    from streamtok.encode.spec import locate
    from streamtok.pipeline import job

    fetched = []

    def from_hub(name, **_):
        fetched.append(name)
        return with_fields(locate(tokenizer()), name=name)

    monkeypatch.setattr(job, "locate", from_hub)
    in_parts(corpus, tmp_path / "out", 3, tokenizer="some/model")
    assert fetched == ["some/model"]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("-", {}, "only once"),
        (iter(["text"]), {}, "only once"),
        ("in", {"overwrite": True}, "--overwrite"),
        ("in", {"ray": True}, "--ray"),
    ],
)
def test_what_does_not_go_with_parts_is_refused(tmp_path, inputs, options, message):
    with pytest.raises(streamtok.UsageError, match=message):
        convert(inputs, tmp_path / "out", part="0/2", **options)
    assert not (tmp_path / "out").exists()


def test_a_running_part_is_not_run_again_or_merged(tmp_path, corpus):
    out = tmp_path / "out"
    convert(corpus, out, part="0/1")
    with locked(planning.part_folder(out, 0) / "_streamtok/lock", out):
        with pytest.raises(streamtok.TryAgainError, match="part 0"):
            convert(corpus, out, part="0/1")
        with pytest.raises(streamtok.TryAgainError, match="still running: 0"):
            streamtok.merge(out)


def test_parts_that_start_together_share_one_plan(tmp_path, corpus):
    out = tmp_path / "out"
    command = [*COMMAND, "convert", corpus, "-o", out, "-t", tokenizer(), "--quiet", "--part"]
    processes = [subprocess.Popen([*command, f"{index}/3"]) for index in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    merged = run("merge", out, "--json")
    assert (merged.returncode, json.loads(merged.stdout)["samples"]) == (0, 1040)
    convert(corpus, tmp_path / "whole")
    assert_same(out, tmp_path / "whole")


def test_rays_parts_stay_between_an_eighth_of_a_gibibyte_and_four():
    assert [count_parts(size) for size in (1, 1 << 30, 1 << 40, 100 << 40)] == [1, 8, 4096, 25600]
