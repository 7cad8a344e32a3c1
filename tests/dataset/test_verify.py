import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv, feather

import streamtok
from streamtok.encode.encoder import Encoder
from tests.dataset.kinds import KINDS, TEXTS, records
from tests.support import run, texts, tokenizer, write_jsonl


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_row_equals_its_source(made, kind):
    verified = streamtok.verify(made(kind), against_source=60)
    assert (verified.compared, verified.not_compared, verified.samples) == (60, {}, 200)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("kind", ["plain", "datasets-compressed"])
def test_a_flipped_bit_anywhere_in_a_shard_is_found(copied, kind):
    shard = copied(kind) / "shard-000001.arrow"
    for at in [0, 9, -1, *random.Random(0).sample(range(shard.stat().st_size), 20)]:
        flip(shard, at)
        with pytest.raises(streamtok.InputError, match="shard-000001"):
            streamtok.verify(shard.parent)
        flip(shard, at)
    streamtok.verify(shard.parent)


def swap(out):
    one, other = out / "shard-000000.arrow", out / "shard-000001.arrow"
    one.rename(out / "x"), other.rename(one), (out / "x").rename(other)


def cut(name):
    return lambda out: (out / name).write_bytes((out / name).read_bytes()[:-8])


def edit(name, old, new):
    def apply(out):
        data = (out / name).read_bytes()
        assert old in data
        (out / name).write_bytes(data.replace(old, new))

    return apply


DAMAGE = {
    "swapped": swap,
    "cut": cut("shard-000001.arrow"),
    "missing": lambda out: (out / "shard-000002.arrow").unlink(),
    "stray": lambda out: (out / "shard-000099.arrow").touch(),
    "shard log cut": cut("_streamtok/shards.jsonl"),
    "shard log counter": edit("_streamtok/shards.jsonl", b'"first_row":0', b'"first_row":1'),
    "shard log sample": edit("_streamtok/shards.jsonl", b'"least_sample":0', b'"least_sample":1'),
    "source log missing": lambda out: (out / "_streamtok/sources.jsonl").unlink(),
    "source log counter": edit("_streamtok/sources.jsonl", b'"records":200', b'"records":190'),
    "source log bytes": edit("_streamtok/sources.jsonl", b"in.jsonl", b"\xff\xff.jsonl"),
    "source log name": edit("_streamtok/sources.jsonl", b"in.jsonl", b"on.jsonl"),
    "run log": edit("_streamtok/runs.jsonl", b"{", b"["),
    "manifest counter": edit("_streamtok/manifest.json", b'"samples": 200', b'"samples": 201'),
    "manifest cut": cut("_streamtok/manifest.json"),
    "manifest schema": edit("_streamtok/manifest.json", b'"schema": "/', b'"schema": "A'),
    "tokenizer cut": cut("_streamtok/tokenizer/tokenizer.json"),
    "tokenizer changed": edit(
        "_streamtok/tokenizer/tokenizer.json", b'"add_prefix_space":false', b'"add_prefix_space":true'
    ),
    "end token changed": edit("_streamtok/tokenizer/tokenizer_config.json", b"<|endoftext|>", b"a"),
    "state.json": edit("state.json", b"000001", b"000000"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_found(copied, damage):
    out = copied("datasets")
    DAMAGE[damage](out)
    with pytest.raises(streamtok.InputError):
        streamtok.verify(out)


def test_the_command_exits_with_3_and_says_where(copied):
    out = copied("plain")
    sound = run("verify", out, "--against-source", 5, "--json")
    assert (sound.returncode, json.loads(sound.stdout)["compared"]) == (0, 5)
    flip(out / "shard-000002.arrow", 900)
    failed = run("verify", out, "--json")
    assert failed.returncode == 3 and "shard-000002.arrow" in json.loads(failed.stdout)["error"]


@pytest.mark.parametrize("kind", ["plain", "windows", "packed", "packed-drop", "fit", "kept", "answers", "chat-packed"])
def test_a_source_that_gives_other_rows_is_found(tmp_path, kind):
    given = records()[:20]
    source = write_jsonl(tmp_path / "a.jsonl", given)
    streamtok.convert([source], tmp_path / "out", **{"tokenizer": tokenizer()} | KINDS[kind])
    given[11]["messages"][0]["content"] = "other"
    given[11] |= {"id": "other"} if kind == "kept" else {"text": given[11]["text"] + " more"}
    write_jsonl(source, given)
    with pytest.raises(streamtok.InputError, match=r"sample 11 .*record 11 of .*a\.jsonl"):
        streamtok.verify(tmp_path / "out", against_source=20)


def test_a_fault_in_the_fast_encoder_is_found(tmp_path, monkeypatch):
    encode = Encoder.encode

    def faulty(self, given, **keywords):
        encoded = encode(self, given, **keywords)
        return encoded._replace(ids=type(encoded.ids)(encoded.ids.values ^ 1, encoded.ids.offsets))

    monkeypatch.setattr(Encoder, "encode", faulty)
    streamtok.convert([write_jsonl(tmp_path / "a.jsonl", TEXTS)], tmp_path / "out", tokenizer=tokenizer(), workers=0)
    with pytest.raises(streamtok.InputError, match="differs from its source in input_ids"):
        streamtok.verify(tmp_path / "out", against_source=1)


@pytest.mark.parametrize("options", [{}, {"pack": 50}, {"pack": 50, "pack_mode": "fit"}, {"max_length": 500}])
def test_long_empty_bad_and_archived_samples_are_compared(tmp_path, options):
    (tmp_path / "a.txt").write_text("short\r\n\r\n" + " ".join(texts(3000)) + "\r\nlast\r\n")
    write_jsonl(tmp_path / "b.jsonl", [*texts(20), "", {"other": 1}, *texts(20, 1)])
    (tmp_path / "c.jsonl.gz").write_bytes(gzip.compress(write_jsonl(tmp_path / "c", texts(9, 2)).read_bytes()))
    inputs = [tmp_path / name for name in ("a.txt", "b.jsonl", "c.jsonl.gz")]
    options = options | {"on_error": "skip", "shard_size": "32K"}
    streamtok.convert(inputs, tmp_path / "out", tokenizer=tokenizer(), **options)
    verified = streamtok.verify(tmp_path / "out", against_source=1000)
    assert (verified.compared, verified.not_compared) == (53, {"logged as bad": 1})


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv", "json"])
def test_tables_are_compared_with_their_kept_columns(tmp_path, suffix):
    given, source = [{"text": text, "id": f"n{n}"} for n, text in enumerate(texts(4000))], tmp_path / f"a.{suffix}"
    if suffix == "json":
        source.write_text(json.dumps(given))
    else:
        write = {"parquet": pq.write_table, "arrow": feather.write_feather, "csv": csv.write_csv}[suffix]
        write(pa.Table.from_pylist(given), source)
    streamtok.convert([source], tmp_path / "out", tokenizer=tokenizer(), keep="id", shard_size="64K")
    assert streamtok.verify(tmp_path / "out", against_source=40).compared == 40


def test_a_source_that_was_cut_is_found(tmp_path):
    streamtok.convert([write_jsonl(tmp_path / "a.jsonl", texts(9))], tmp_path / "out", tokenizer=tokenizer())
    write_jsonl(tmp_path / "a.jsonl", texts(8))
    with pytest.raises(streamtok.InputError, match="has no record 8"):
        streamtok.verify(tmp_path / "out", against_source=9)


def test_a_file_is_entered_at_its_commits_and_fragments_are_passed_over(tmp_path):
    source, out = tmp_path / "a.txt", tmp_path / "out"
    for text in ("\n".join(TEXTS) + "\nhalf a li", "\n".join(TEXTS) + "\nhalf a line\nand another\n"):
        source.write_text(text)
        streamtok.convert([source], out, tokenizer=tokenizer(), shard_size="2K", task_size=500)
    verified = streamtok.verify(out, against_source=1000)
    assert (verified.compared, verified.not_compared) == (202, {"cut short while being written": 1})


@pytest.mark.parametrize("kind", ["windows", "packed", "fit"])
def test_an_interrupted_dataset_is_sound_as_far_as_it_goes(tmp_path, kind):
    source, out = write_jsonl(tmp_path / "a.jsonl", texts(4000 if kind == "fit" else 200)), tmp_path / "out"
    with pytest.raises(streamtok.TryAgainError):
        streamtok.convert([source], out, tokenizer=tokenizer(), shard_size="2K", max_time=0, **KINDS[kind])
    verified = streamtok.verify(out, against_source=100)
    assert verified.compared and not verified.finished


def test_samples_whose_file_is_gone_are_counted_and_never_pass_for_compared(tmp_path):
    sources = [write_jsonl(tmp_path / f"{seed}.jsonl", texts(5, seed)) for seed in range(2)]
    streamtok.convert(sources, tmp_path / "out", tokenizer=tokenizer())
    sources[0].unlink()
    verified = streamtok.verify(tmp_path / "out", against_source=10)
    assert (verified.compared, verified.not_compared) == (5, {"from a file that is gone": 5})
    sources[1].unlink()
    with pytest.raises(streamtok.InputError, match="no sample could be compared"):
        streamtok.verify(tmp_path / "out", against_source=10)
