import json
import resource
import signal
import struct
import subprocess
import sys
from itertools import chain, pairwise

import numpy as np
import pyarrow.dataset
import pytest

import streamtok
from streamtok.dataset.export import plan
from streamtok.dataset.options import FORMATS
from streamtok.store.manifest import tokenizer_folder
from tests.dataset.kinds import KINDS, TEXTS, rows_of, samples_of, wide_tokenizer
from tests.support import engine, ids_of, run, texts, tokenizer, write_jsonl

EOS = engine().token_to_id("<|endoftext|>")


def megatron(prefix):
    index = prefix.with_suffix(".idx").read_bytes()
    magic, version, code, count, bounds = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, len(index)) == (b"MMIDIDX\0\0", 1, 34 + 12 * count + 8 * bounds)
    lengths, offsets = np.frombuffer(index, "<i4", count, 34), np.frombuffer(index, "<i8", count, 34 + 4 * count)
    assert np.frombuffer(index, "<i8", bounds, 34 + 12 * count).tolist() == list(range(count + 1))
    data, dtype = prefix.with_suffix(".bin").read_bytes(), {8: "<u2", 4: "<i4"}[code]
    return [
        np.frombuffer(data, dtype, length, offset).tolist() for length, offset in zip(lengths, offsets, strict=True)
    ]


def datatrove(path):
    first, count, _ = path.with_suffix(".ds.metadata").read_text().split("\n")
    ids = np.fromfile(path, f"<u{first.split('|')[-1]}").tolist()
    assert len(ids) == int(count)
    return [ids[start:end] for start, end in pairwise([0, *np.fromfile(path.with_suffix(".ds.index"), "<u8").tolist()])]


def llmc(paths):
    for path in sorted(paths):
        magic, version, count, *rest = np.fromfile(path, "<i4", 256).tolist()
        ids = np.fromfile(path, {(20240520, 1): "<u2", (20240801, 7): "<u4"}[magic, version], offset=1024)
        assert count == len(ids) and not any(rest)
        yield ids.tolist()


def joined(lists):
    return list(chain.from_iterable(lists))


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "exports" / "dest"


@pytest.fixture
def tight(monkeypatch):
    """Makes small data far larger than what is sorted at once."""

    def tighten():
        monkeypatch.setattr(plan, "_MOST_SORT_BYTES", 6000)

    return tighten


@pytest.mark.parametrize("kind", ["plain", "windows", "padded", "packed", "packed-pad", "fit", "datasets-compressed"])
def test_documents_are_the_samples_however_they_were_stored(made, tmp_path, kind, tight):
    tight()
    samples = list(samples_of(rows_of(made(kind))).values())
    report = streamtok.export(made(kind), tmp_path / "m", to="megatron")
    streamtok.export(made(kind), tmp_path / "d", to="datatrove")
    assert megatron(tmp_path / "m/train") == datatrove(tmp_path / "d/train.ds") == samples
    assert (report.rows, report.tokens) == (200, len(joined(samples)))


@pytest.mark.parametrize("kind", ["plain", "ended", "windows", "packed", "packed-bare", "fit"])
def test_the_end_token_ends_each_document_once(made, tmp_path, kind):
    expected = joined(ids if ids[-1] == EOS else [*ids, EOS] for ids in map(ids_of, TEXTS))
    streamtok.export(made(kind), tmp_path / "n", to="nanogpt", eos=True)
    streamtok.export(made(kind), tmp_path / "l", to="llmc", eos=True, shard_size=2 * (len(expected) // 3 - 1))
    assert np.fromfile(tmp_path / "n/train.bin", "<u2").tolist() == expected
    shards = list(llmc((tmp_path / "l").glob("train_*.bin")))
    assert len(shards) == 3 and joined(shards) == expected


def test_documents_end_where_samples_do_and_not_at_end_tokens_within(tmp_path, dest):
    given = ["a<|endoftext|>b", "", "c<|endoftext|>", ""]
    streamtok.convert([write_jsonl(tmp_path / "a.jsonl", given)], tmp_path / "out", tokenizer=tokenizer())
    streamtok.export(tmp_path / "out", dest, to="megatron")
    assert megatron(dest / "train") == list(map(ids_of, given))
    streamtok.export(tmp_path / "out", dest, to="megatron", eos_token="c", overwrite=True)
    assert megatron(dest / "train") == [ids_of(text) + ids_of("c") for text in given]


def test_large_ids_are_kept_or_refused(tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", ["w1 w69999", "w65536"])
    streamtok.convert([source], tmp_path / "out", tokenizer=wide_tokenizer(tmp_path), eos_token="w0")
    for to in ("megatron", "datatrove", "llmc"):
        streamtok.export(tmp_path / "out", tmp_path / to, to=to)
    assert (
        megatron(tmp_path / "megatron/train")
        == datatrove(tmp_path / "datatrove/train.ds")
        == [[1, 69999, 0], [65536, 0]]
    )
    assert list(llmc((tmp_path / "llmc").glob("*.bin"))) == [[1, 69999, 0, 65536, 0]]
    with pytest.raises(streamtok.UsageError, match="65,535"):
        streamtok.export(tmp_path / "out", tmp_path / "n", to="nanogpt")


@pytest.mark.parametrize("kind", KINDS)
def test_a_shuffled_split_is_a_sound_dataset_that_loses_no_sample(made, dest, kind, tight):
    tight()
    streamtok.export(made(kind), dest, to="datasets", shuffle=1, validation=0.3, compress="zstd")
    sides = [samples_of(rows_of(dest / split)) for split in ("train", "validation")]
    assert not sides[0].keys() & sides[1].keys() and 40 < len(sides[1]) < 80
    tokens = {id_: sorted(ids) for id_, ids in (sides[0] | sides[1]).items()}
    assert tokens == {id_: sorted(ids) for id_, ids in samples_of(rows_of(made(kind))).items()}
    assert streamtok.verify(dest / "validation", against_source=10).compared


@pytest.mark.parametrize("kind", ["packed", "packed-pad", "packed-drop", "fit", "chat-packed"])
def test_each_side_of_packed_rows_is_packed_again(made, dest, kind):
    streamtok.export(made(kind), dest, to="arrow", validation=0.3)
    sides, length = [rows_of(dest / split) for split in ("train", "validation")], KINDS[kind]["pack"]
    for name in {"input_ids", "labels"}.intersection(sides[0][0]):
        assert samples_of(sides[0], name) | samples_of(sides[1], name) == samples_of(rows_of(made(kind)), name)
    for rows in sides:
        filled = [sum(row["seq_lengths"]) for row in rows]
        assert max(filled) <= length and sum(filled[:-1]) > 0.9 * length * (len(rows) - 1)


@pytest.mark.parametrize("kind", ["kept", "packed", "answers"])
def test_row_formats_hold_every_column(made, tmp_path, kind):
    for to, form in (("arrow", "arrow"), ("parquet", "parquet")):
        streamtok.export(made(kind), tmp_path / to, to=to, shard_size="16K")
        read = pyarrow.dataset.dataset(tmp_path / to, format=form)
        assert len(read.files) > 1 and read.to_table().to_pylist() == rows_of(made(kind))


@pytest.mark.parametrize("to", FORMATS)
def test_a_shuffle_gives_the_same_bytes_at_any_budget(made, tmp_path, to, tight):
    options = {"to": to, "shuffle": 7, "validation": 0.2}
    streamtok.export(made("packed"), tmp_path / "roomy", **options)
    tight()
    streamtok.export(made("packed"), tmp_path / "tight", **options)
    assert files(tmp_path / "roomy") == files(tmp_path / "tight")


def test_a_shuffle_is_global_and_follows_its_seed(made, tmp_path, tight):
    tight()
    orders = []
    for seed in (0, 1):
        streamtok.export(made("plain"), tmp_path / f"{seed}", to="arrow", shuffle=seed)
        orders.append([row["sample_id"] for row in rows_of(tmp_path / f"{seed}")])
        assert sorted(orders[-1]) == list(range(200))
    for one, other in ((orders[0], range(200)), orders, (orders[0][1:], orders[0][:-1])):
        assert abs(np.corrcoef(one, other)[0, 1]) < 0.25


@pytest.mark.parametrize("kind", ["windows", "packed", "fit"])
def test_a_flat_shuffle_moves_whole_documents(made, dest, kind, tight):
    tight()
    streamtok.export(made(kind), dest, to="megatron", shuffle=3)
    documents, samples = megatron(dest / "train"), list(samples_of(rows_of(made(kind))).values())
    assert documents != samples and sorted(documents) == sorted(samples)


def test_no_sample_changes_sides_with_an_append_a_seed_a_join_or_a_format(made, tmp_path):
    source, out = tmp_path / "a.jsonl", tmp_path / "out"

    def held_out(sources, name, **options):
        streamtok.export(sources, tmp_path / name, to="megatron", validation=0.25, **options)
        return set(map(tuple, megatron(tmp_path / name / "validation")))

    streamtok.convert([write_jsonl(source, texts(100, 5))], out, tokenizer=tokenizer(), pack=64)
    before, other = held_out(out, "before"), held_out(made("packed"), "other")
    old = set(map(tuple, samples_of(rows_of(out)).values()))
    streamtok.convert([write_jsonl(source, texts(150, 5))], out, tokenizer=tokenizer(), pack=64)
    after = held_out(out, "after", shuffle=9)
    assert after & old == before < after
    assert held_out([out, made("packed")], "both") == after | other
    streamtok.export([out, made("packed")], tmp_path / "joined", to="arrow")
    assert held_out(tmp_path / "joined", "again") == after | other
    streamtok.export(out, tmp_path / "rows", to="arrow", validation=0.25)
    assert set(map(tuple, samples_of(rows_of(tmp_path / "rows/validation")).values())) == after


def test_joined_samples_keep_apart_and_keep_their_sources(made, tmp_path, dest):
    source = write_jsonl(tmp_path / "b.jsonl", [{"body": "one"}, {}, {"body": "two"}])
    streamtok.convert([source], tmp_path / "b", tokenizer=tokenizer(), field="body", pack=64, on_error="skip")
    report = streamtok.export([made("packed"), tmp_path / "b"], dest, to="arrow")
    assert report.first_samples == [0, 200]
    added = {200: [*ids_of("one"), EOS], 202: [*ids_of("two"), EOS]}
    assert samples_of(rows_of(dest)) == samples_of(rows_of(made("packed"))) | added
    assert streamtok.open(dest).source(202) == (str(source), 2)
    assert streamtok.verify(dest, against_source=1000).compared == 202
    with pytest.raises(streamtok.MismatchError, match="export"):
        streamtok.convert([source], dest, tokenizer=tokenizer_folder(dest), pack=64)


@pytest.mark.parametrize(
    ("kinds", "options", "error", "said"),
    [
        (["plain"], {"to": "nanogpt"}, "UsageError", "Pass --eos"),
        (["packed-bare"], {"to": "llmc"}, "UsageError", "Pass --eos"),
        (["chat"], {"to": "megatron"}, "UsageError", "would lose labels"),
        (["pairs"], {"to": "datatrove"}, "UsageError", "would lose token_type_ids"),
        (["kept"], {"to": "megatron", "drop": "id"}, "UsageError", "--drop id,tags,score"),
        (["plain"], {"to": "megatron", "drop": "input_ids"}, "UsageError", "no such column"),
        (["overlapping"], {"to": "megatron"}, "UsageError", "overlapping"),
        (["plain"], {"to": "arrow", "eos": True}, "UsageError", "--eos"),
        (["plain"], {"to": "llmc", "eos_token": "no such token"}, "UsageError", "not in the vocabulary"),
        (["plain"], {"to": "npy"}, "UsageError", "not one of"),
        (["plain"], {"to": "arrow", "validation": 1}, "UsageError", "fraction"),
        (["plain"], {"to": "arrow", "validation": 1e-9}, "UsageError", "validation split would be empty"),
        (["plain"], {"to": "arrow", "shufle": 1}, "UsageError", "Did you mean shuffle"),
        (["plain"], {"to": "arrow", "memory": "20M"}, "BudgetError", r"Pass --memory \d+M"),
        (["plain", "pairs"], {"to": "arrow"}, "MismatchError", "different tokenizers"),
        (["plain", "windows"], {"to": "arrow"}, "MismatchError", r"columns \(window\)"),
    ],
)
def test_what_cannot_be_done_is_refused_and_leaves_nothing(made, tmp_path, kinds, options, error, said):
    with pytest.raises(getattr(streamtok, error), match=said):
        streamtok.export(map(made, kinds), tmp_path / "dest", **options)
    assert not list(tmp_path.iterdir())


def test_columns_are_dropped_only_by_name(made, dest):
    streamtok.export(made("kept"), dest, to="megatron", drop=["id", "tags", "score"])
    assert megatron(dest / "train") == list(map(ids_of, TEXTS))


@pytest.mark.parametrize("name", ["llama3", "roberta", "wordpiece", "sentencepiece"])
def test_special_tokens_around_windows_do_not_get_into_documents(tmp_path, dest, name):
    def exported(**options):
        source = write_jsonl(tmp_path / "a.jsonl", TEXTS[:20])
        streamtok.convert([source], tmp_path / "out", tokenizer=tokenizer(name), overwrite=True, **options)
        streamtok.export(tmp_path / "out", dest, to="megatron", overwrite=True)
        return megatron(dest / "train")

    with pytest.raises(streamtok.UsageError, match="special tokens around each window"):
        exported(max_length=16)
    assert exported(max_length=9999) == [ids_of(text, name) for text in TEXTS[:20]]
    bare = [ids_of(text, name, special_tokens=False) for text in TEXTS[:20]]
    assert exported(max_length=16, no_special_tokens=True) == bare


def test_a_sample_whose_end_was_dropped_does_not_run_into_the_next(tmp_path, dest):
    first = "the river " * 20
    for given in ([first], [first, "of memory " * 20]):
        source = write_jsonl(tmp_path / "a.jsonl", given)
        report = streamtok.convert([source], tmp_path / "out", tokenizer=tokenizer(), pack=16, tail="drop")
    samples = samples_of(rows_of(tmp_path / "out")).values()
    assert report.counts["dropped_tail_tokens"] and EOS not in joined(samples)
    assert streamtok.export(tmp_path / "out", dest, to="nanogpt").counts == {"end_tokens_added": 2}
    assert np.fromfile(dest / "train.bin", "<u2").tolist() == joined([*ids, EOS] for ids in samples)


@pytest.mark.parametrize("kind", ["packed", "packed-truncated", "windows"])
def test_samples_that_a_shuffle_scattered_are_not_passed_off_as_documents(made, tmp_path, kind):
    streamtok.export(made(kind), tmp_path / "a", to="arrow", shuffle=1)
    with pytest.raises(streamtok.UsageError, match="shuffled export"):
        streamtok.export(tmp_path / "a", tmp_path / "b", to="megatron")


def test_a_damaged_or_unfinished_source_leaves_an_earlier_export_as_it_was(copied, tmp_path, dest):
    out = copied("ended")
    streamtok.export(out, dest, to="nanogpt")
    before = files(dest.parent)
    data = bytearray((out / "shard-000002.arrow").read_bytes())
    data[2000] ^= 1
    (out / "shard-000002.arrow").write_bytes(data)
    with pytest.raises(streamtok.InputError, match="checksum"):
        streamtok.export(out, dest, to="nanogpt", overwrite=True)
    with pytest.raises(streamtok.TryAgainError):
        source = write_jsonl(tmp_path / "a.jsonl", TEXTS)
        streamtok.convert([source], tmp_path / "half", tokenizer=tokenizer(), shard_size="2K", max_time=0)
    with pytest.raises(streamtok.TryAgainError, match="unfinished"):
        streamtok.export(tmp_path / "half", dest, to="megatron", overwrite=True)
    assert files(dest.parent) == before


def test_only_an_export_is_overwritten_and_only_on_request(made, copied, dest):
    streamtok.export(made("ended"), dest, to="nanogpt")
    with pytest.raises(streamtok.MismatchError, match="--overwrite"):
        streamtok.export(made("ended"), dest, to="megatron")
    with pytest.raises(streamtok.MismatchError, match="not an export"):
        streamtok.export(made("ended"), copied("plain"), to="megatron", overwrite=True)
    streamtok.export(made("ended"), dest, to="arrow", validation=0.5, overwrite=True)
    assert sorted(path.name for path in dest.iterdir()) == ["_streamtok", "train", "validation"]
    with pytest.raises(streamtok.UsageError, match="within each other"):
        streamtok.export(dest / "train", dest, to="megatron", overwrite=True)


def test_a_killed_export_leaves_no_destination_and_the_next_one_tidies(made, dest):
    code = """import os, signal, sys, streamtok
streamtok.export(*sys.argv[1:], to="arrow", shard_size="2K",
                 progress=lambda p: p.tokens > 5000 and os.kill(os.getpid(), signal.SIGKILL))"""
    assert subprocess.run([sys.executable, "-c", code, made("plain"), dest]).returncode == -signal.SIGKILL
    assert not dest.exists() and files(dest.parent)
    result = run("export", made("plain"), "-o", dest, "--to", "megatron", "--shuffle", 0, "--memory", "128M", "--json")
    assert json.loads(result.stdout)["rows"] == len(megatron(dest / "train")) == 200
    assert list(dest.parent.iterdir()) == [dest]


@pytest.mark.parametrize("to", ["arrow", "parquet", "megatron"])
def test_a_disk_that_fills_is_exit_1_and_leaves_nothing(made, dest, to):
    limit = 300 << 10  # above the tokenizer's copy

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit if to == "arrow" else 2000,) * 2)

    result = run("export", *[made("ended")] * 20, "-o", dest, "--to", to, preexec_fn=limit_files)
    assert result.returncode == 1 and "too large" in result.stderr and len(result.stderr.splitlines()) == 1
    assert not list(dest.parent.iterdir())


def test_two_exports_to_one_folder_do_not_mix(made, dest):
    def meanwhile(_):
        with pytest.raises(streamtok.TryAgainError):
            streamtok.export(made("plain"), dest, to="megatron")

    assert streamtok.export(made("ended"), dest, to="nanogpt", progress=meanwhile).rows == 200
