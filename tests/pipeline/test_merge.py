import errno
import itertools
import os
import random
import shutil
from functools import partial
from pathlib import Path

import pytest

import streamtok
from tests.support import column, run, shard_bytes, table_of, texts, tokenizer, write_jsonl

convert = partial(streamtok.convert, tokenizer=tokenizer(), shard_size="8K", workers=0)
KINDS = [{}, {"compress": "zstd", "pack": 32, "layout": "datasets"}]


def unmerged(tmp_path, count=300, words=20, **options):
    """A dataset with some samples of its own, and two finished parts."""
    write_jsonl(tmp_path / "in/a.jsonl", texts(20, 1))
    convert(tmp_path / "in", tmp_path / "parts", **options)
    write_jsonl(tmp_path / "in/b.jsonl", [*texts(count, 2, words), {"body": "bad"}])
    for part in ("0/2", "1/2"):
        convert(tmp_path / "in", tmp_path / "parts", part=part, on_error="skip", **options)
    return tmp_path / "parts"


def copy_of(out, name):
    shutil.rmtree(out.with_name(name), ignore_errors=True)
    return shutil.copytree(out, out.with_name(name))


def files_of(out):
    """All but the files that tell the time."""
    paths = (path for path in out.rglob("*") if path.is_file() and path.name not in ("runs.jsonl", "manifest.json"))
    return {path.relative_to(out): path.read_bytes() for path in paths}


def part_shards(out):
    return sorted(out.glob("_streamtok/parts/*/shard-*.arrow"))


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_fault_between_any_two_steps_is_mended_by_merging_again(tmp_path, monkeypatch, options):
    parts = unmerged(tmp_path, 200, **options)
    before = table_of(parts)
    streamtok.merge(clean := copy_of(parts, "clean"))
    for fault_at in itertools.count():
        out, steps = copy_of(parts, "out"), itertools.count()

        def faulty(step, steps=steps, fault_at=fault_at):
            def call(*arguments, **keywords):
                # Every later step fails too, as after a crash.
                if next(steps) >= fault_at:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return step(*arguments, **keywords)

            return call

        with monkeypatch.context() as patch:
            for name in ("pwrite", "fsync", "replace", "truncate", "unlink", "rmdir"):
                patch.setattr(os, name, faulty(getattr(os, name)))
            try:
                streamtok.merge(out)
                break
            except streamtok.MachineError:
                pass
        assert len(streamtok.open(out)) in (len(before), len(table_of(clean)))
        streamtok.merge(out)
        assert files_of(out) == files_of(clean), fault_at
    assert fault_at > 40
    streamtok.verify(out)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_power_cut_may_leave_any_mix_of_old_and_new_sectors(tmp_path, options):
    # Short samples, so that shards have several batches, and ids that span blocks.
    parts = unmerged(tmp_path, 130_000, 1, **options, shard_size="4M")
    streamtok.merge(clean := copy_of(parts, "clean"))
    streamtok.verify(clean)
    rng = random.Random(0)
    for path, new in zip(part_shards(parts), list(shard_bytes(clean).values())[1:], strict=True):
        old = path.read_bytes()
        path.write_bytes(b"".join(rng.choice((old, new))[at : at + 512] for at in range(0, len(old), 512)))
    streamtok.merge(parts)
    assert files_of(parts) == files_of(clean)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_only_ids_and_counters_are_written(tmp_path, monkeypatch, options):
    out = unmerged(tmp_path, **options)
    inodes = [path.stat().st_ino for path in part_shards(out)]
    written, pwrite = [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda file, data, at: written.append(len(data)) or pwrite(file, data, at))
    streamtok.merge(out)
    assert [path.stat().st_ino for path in sorted(out.glob("shard-*"))][1:] == inodes
    ids = sum(column(out, "sample_ids"), []) if "pack" in options else column(out, "sample_id")  # noqa: RUF017
    counter_bytes = 60 if options.get("layout") else 120
    assert sum(written) == 8 * sum(sample >= 20 for sample in ids) + counter_bytes * len(inodes)


def test_workers_never_change_a_byte(tmp_path):
    parts = unmerged(tmp_path)
    streamtok.merge(clean := copy_of(parts, "clean"), workers=0)
    streamtok.merge(parts, workers=2)
    assert files_of(parts) == files_of(clean)


def test_missing_parts_are_named(tmp_path):
    path, out = write_jsonl(tmp_path / "in.jsonl", texts(2000)), tmp_path / "out"
    convert(path, out, part="3/7")
    convert(path, out, part="5/7")
    with pytest.raises(streamtok.TryAgainError):
        convert(path, out, part="4/7", max_time=0, task_size="4K")
    result = run("merge", out)
    assert result.returncode == 75
    assert "lacks 5 of its 7 parts: 0-2,4,6." in result.stderr
    assert not shard_bytes(out)


@pytest.mark.parametrize("damage", [Path.unlink, partial(os.truncate, length=999)], ids=["missing", "cut"])
def test_a_damaged_part_is_named_and_can_be_converted_again(tmp_path, damage):
    out = unmerged(tmp_path)
    streamtok.merge(clean := copy_of(out, "clean"))
    damage(part_shards(out)[-1])
    with pytest.raises(streamtok.InputError, match=r"Delete \S+/parts/1,"):
        streamtok.merge(out)
    shutil.rmtree(out / "_streamtok/parts/1")
    convert(tmp_path / "in", out, part="1/2", on_error="skip")
    streamtok.merge(out)
    assert files_of(out) == files_of(clean)


def test_a_token_that_was_damaged_before_the_merge_still_fails_verify(tmp_path):
    out = unmerged(tmp_path)
    data = bytearray(part_shards(out)[0].read_bytes())
    data[len(data) // 2] ^= 1
    part_shards(out)[0].write_bytes(data)
    streamtok.merge(out)
    with pytest.raises(streamtok.InputError):
        streamtok.verify(out)


def test_a_folder_that_is_no_dataset_is_refused(tmp_path):
    with pytest.raises(streamtok.UsageError, match="not a streamtok dataset"):
        streamtok.merge(tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()
