"""Resumed equals uninterrupted."""

import errno
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import zstandard

import streamtok
from streamtok.pipeline import child, wire
from streamtok.pipeline.pool import _Remote
from streamtok.sources import delimited
from streamtok.store.manifest import read_manifest
from tests.support import COMMAND, column, ids_of, run, shard_bytes, texts, tokenizer, write_jsonl

OPTIONS = {"tokenizer": tokenizer("roberta"), "pack": 32, "shard_size": "4K", "on_error": "skip"}
FLAGS = ["-t", tokenizer("roberta"), "--pack", "32", "--shard-size", "16K", "--task-size", "4K"]


def make_corpus(folder, count):
    write_jsonl(folder / "a.jsonl", [*texts(count, 1), {"no": "text"}, *texts(count // 2, 2)])
    lines = "\n".join(texts(count, 3)).encode()
    (folder / "b.txt.zst").write_bytes(zstandard.compress(lines, 1))
    return folder


def rejects(out):
    return (out / "_streamtok/rejects.jsonl").read_text()


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    """A corpus that takes long enough to interrupt, and its shards."""
    folder = tmp_path_factory.mktemp("big")
    corpus = make_corpus(folder / "in", 4000)
    assert run("convert", corpus, "-o", folder / "out", *FLAGS, "--on-error", "skip").returncode == 0
    return corpus, shard_bytes(folder / "out")


def start(corpus, out, *more):
    """The command, once it has committed one more shard."""
    shards = len(list(out.glob("shard-*")))
    arguments = [*COMMAND, "convert", corpus, "-o", out, *FLAGS, "--on-error", "skip", *more]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test run that was started in the background ignores Ctrl-C, and the command would inherit and honour that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = psutil.Popen(arguments, start_new_session=True, **pipes)
    signal.signal(signal.SIGINT, handler)
    while len(list(out.glob("shard-*"))) <= shards + 1 and process.poll() is None:
        time.sleep(0.002)
    return process


def finish(corpus, out):
    assert run("convert", corpus, "-o", out, *FLAGS, "--on-error", "skip").returncode == 0
    return shard_bytes(out)


def workers_of(process):
    return [each for each in process.children() if "spawn_main" in " ".join(each.cmdline())]


class Disk:
    """Watches each step of a commit, and keeps what a power cut before it would leave: only what was synced."""

    def __init__(self, out, snapshots, monkeypatch):
        self.out, self.snapshots, self.synced, self.names, self.count = out, snapshots, {}, {}, 0
        for name in ("fsync", "replace", "unlink"):
            monkeypatch.setattr(os, name, self._watched(name, getattr(os, name)))

    def _watched(self, name, function):
        def step(*arguments, **keywords):
            self._snapshot()
            function(*arguments, **keywords)
            if name == "fsync":
                self._keep(Path(os.readlink(f"/proc/self/fd/{arguments[0]}")))  # noqa: PTH115

        return step

    def _keep(self, path):
        if path.is_dir():
            self.names[path] = {child.name: self._hold(child) for child in path.iterdir() if child.is_file()}
        else:
            self.synced[self._hold(path)] = path.read_bytes()

    def _hold(self, path):
        """A second link keeps an inode's number from being used again."""
        inode = path.stat().st_ino
        if not (link := self.snapshots / f"inode-{inode}").exists():
            link.hardlink_to(path)
        return inode

    def _snapshot(self):
        self.count += 1
        shutil.copytree(self.out, self.snapshots / f"killed-{self.count}")
        for folder, names in self.names.items():
            if folder.is_relative_to(self.out):
                target = self.snapshots / f"cut-{self.count}" / folder.relative_to(self.out)
                target.mkdir(parents=True, exist_ok=True)
                for name, inode in names.items():
                    (target / name).write_bytes(self.synced.get(inode, b""))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("layout", ["arrow", "datasets"])
def test_a_kill_or_power_cut_between_any_two_steps_resumes_to_the_same_bytes(layout, tmp_path, monkeypatch):
    corpus, out, snapshots = make_corpus(tmp_path / "in", 22), tmp_path / "out", tmp_path / "snapshots"
    snapshots.mkdir()
    with monkeypatch.context() as patch:
        Disk(out, snapshots, patch)
        streamtok.convert(corpus, out, **OPTIONS, layout=layout, task_size=700)
    expected, crashed = shard_bytes(out), [path for path in snapshots.iterdir() if path.is_dir()]
    assert len(expected) >= 3
    assert len(crashed) > 80
    for folder in crashed:
        streamtok.convert(corpus, folder, **OPTIONS, layout=layout, task_size=1500)
        assert (shard_bytes(folder), rejects(folder)) == (expected, rejects(out)), folder
        assert {path.name for path in folder.iterdir()} == {path.name for path in out.iterdir()}


def test_a_full_disk_at_any_step_is_exit_1_and_resumes_to_the_same_bytes(tmp_path, monkeypatch):
    corpus = make_corpus(tmp_path / "in", 22)
    streamtok.convert(corpus, tmp_path / "expected", **OPTIONS)
    for good_steps in itertools.count():
        out, steps = tmp_path / f"out{good_steps}", itertools.count()

        def failing(function):
            def step(*arguments):
                if next(steps) >= good_steps:  # noqa: B023
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return function(*arguments)

            return step

        with monkeypatch.context() as patch:
            for name in ("write", "fsync", "replace"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                streamtok.convert(corpus, out, **OPTIONS, task_size=700)
                break
            except streamtok.MachineError as error:
                assert "Free some space" in str(error)
        streamtok.convert(corpus, out, **OPTIONS)
        assert shard_bytes(out) == shard_bytes(tmp_path / "expected")
    assert good_steps > 30


@pytest.mark.parametrize(
    "rows",
    [{"pack": 40}, {"max_length": 30, "stride": 7}, {"max_length": 900, "pad": True}],
    ids=str,
)
def test_stopping_at_every_commit_even_within_a_sample_changes_no_byte(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "LONG_SAMPLE_BYTES", 1024)
    (tmp_path / "in.txt").write_text("\n".join([*texts(30), " ".join(texts(150, 1)), *texts(30, 2)]))
    options = {"tokenizer": tokenizer("roberta"), "shard_size": "5K", **rows}
    whole = streamtok.convert(tmp_path / "in.txt", tmp_path / "whole", **options)
    for runs in itertools.count(1):
        try:
            report = streamtok.convert(
                tmp_path / "in.txt", tmp_path / "out", max_time=0, task_size=400 + runs, **options
            )
            break
        except streamtok.TryAgainError as error:
            assert not error.report.finished
            assert error.report.new_rows > 0
    assert runs > 3
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "whole")
    assert (report.samples, report.counts) == (whole.samples, whole.counts)


def test_a_batch_of_many_tasks_is_carried_through_a_commit(tmp_path):
    """Padding makes one task give several shards and then several batches more."""
    source = write_jsonl(tmp_path / "in.jsonl", texts(900, words=3))
    options = {
        "tokenizer": tokenizer("roberta"),
        "max_length": 4096,
        "pad": True,
        "shard_size": "3M",
        "task_size": "12K",
    }
    streamtok.convert(source, tmp_path / "whole", **options)
    with pytest.raises(streamtok.TryAgainError):
        streamtok.convert(source, tmp_path / "out", max_time=0, **options)
    assert next((tmp_path / "out/_streamtok").glob("carry-*.rows")).stat().st_size > 1 << 20
    streamtok.convert(source, tmp_path / "out", **options)
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "whole")


def test_real_kills_at_random_times_change_no_byte_and_leave_no_worker(big, tmp_path):
    corpus, expected = big
    rng = random.Random(0)
    for workers in ("2", "0", "1", "3"):
        process = start(corpus, tmp_path / "out", "--workers", workers)
        children = process.children()
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.communicate(timeout=10)  # returns once every child has let go of the pipes
        assert process.returncode == -signal.SIGKILL
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(children, timeout=0.5)[1])
        assert len(streamtok.open(tmp_path / "out")) == read_manifest(tmp_path / "out").state.rows > 0
    assert finish(corpus, tmp_path / "out") == expected
    assert len(rejects(tmp_path / "out").splitlines()) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_group_stops_with_the_usual_status_and_resumes(number, big, tmp_path):
    corpus, expected = big
    process = start(corpus, tmp_path / "out", "--workers", "2", "--json")
    os.killpg(process.pid, number)
    output, messages = process.communicate(timeout=20)
    assert (process.returncode, json.loads(output)["exit"]) == (128 + number, 128 + number)
    assert json.loads(output)["rows"] > 0
    assert "Traceback" not in messages
    assert finish(corpus, tmp_path / "out") == expected


def test_a_killed_worker_is_replaced_and_its_task_redone(big, tmp_path):
    corpus, expected = big
    process = start(corpus, tmp_path / "out", "--workers", "1", "--json")
    workers_of(process)[0].kill()
    assert json.loads(process.communicate(timeout=60)[0])["replaced_workers"] == 1
    assert shard_bytes(tmp_path / "out") == expected


def die_halfway_through_replies(connection):
    """A worker that is killed while it sends the result for a poisoned record, for as long as there is poison."""
    send, poison = wire.send, Path(os.environ["POISON"])

    def send_or_die(connection, message):
        if any(receipt.chunk.start > 20_000 for receipt in getattr(message, "receipts", ())) and poison.exists():
            if poison.read_text() == "once":
                poison.unlink()
            connection.sendall(wire._HEADER.pack(1000, 0) + b"half a reply")
            os.kill(os.getpid(), signal.SIGKILL)
        send(connection, message)

    wire.send = send_or_die
    child.serve(connection)


def test_a_worker_killed_within_a_reply_is_replaced_and_one_that_always_dies_ends_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(child, "serve", die_halfway_through_replies)
    monkeypatch.setenv("POISON", str(tmp_path / "poison"))
    samples = texts(300)
    source = write_jsonl(tmp_path / "in.jsonl", samples)
    options = {"tokenizer": tokenizer(), "workers": 1, "task_size": "4K"}
    (tmp_path / "poison").write_text("always")
    with pytest.raises(streamtok.MachineError, match=r"in\.jsonl line \d{3}: .*SIGKILL"):
        streamtok.convert(source, tmp_path / "out", **options)
    (tmp_path / "poison").write_text("once")
    assert streamtok.convert(source, tmp_path / "out", **options).replaced_workers == 1
    assert column(tmp_path / "out") == [ids_of(text) for text in samples]


def leak_with_each_reply(connection):
    send, leaked = wire.send, []

    def leak_and_send(connection, message):
        if hasattr(message, "receipts"):
            leaked.append(b"x" * (30 << 20))
        send(connection, message)

    wire.send = leak_and_send
    child.serve(connection)


def test_workers_that_die_as_they_start_end_the_run_with_the_signal(tmp_path, monkeypatch):
    load = _Remote.load
    monkeypatch.setattr(_Remote, "load", lambda remote: (remote.kill(), load(remote)))
    with pytest.raises(streamtok.MachineError, match=r"keep dying as they start \(SIGKILL\)"):
        streamtok.convert(iter(["one"]), tmp_path / "out", tokenizer=tokenizer(), workers=1)


def test_a_worker_that_grows_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(child, "serve", leak_with_each_reply)
    samples = texts(200)
    source = write_jsonl(tmp_path / "in.jsonl", samples)
    options = {"tokenizer": tokenizer(), "workers": 1, "task_size": "4K", "memory": "256M"}
    assert streamtok.convert(source, tmp_path / "out", **options).replaced_workers >= 1
    assert column(tmp_path / "out") == [ids_of(text) for text in samples]


def test_a_second_run_on_the_same_folder_exits_75(tmp_path):
    source, others = write_jsonl(tmp_path / "in.jsonl", texts(5)), []

    def run_another(_):
        others.extend([] if others else [run("convert", source, "-o", tmp_path / "out", "-t", tokenizer())])

    assert streamtok.convert(source, tmp_path / "out", tokenizer=tokenizer(), progress=run_another).samples == 5
    assert (others[0].returncode, "another run" in others[0].stderr) == (75, True)


def test_an_interrupted_run_finishes_its_plan_before_it_adds_files(tmp_path):
    corpus = make_corpus(tmp_path / "in", 60)
    streamtok.convert(corpus, tmp_path / "expected", **OPTIONS)
    with pytest.raises(streamtok.TryAgainError):
        streamtok.convert(corpus, tmp_path / "out", max_time=0, task_size=1000, **OPTIONS)
    write_jsonl(corpus / "0-sorts-first.jsonl", texts(20, 9))
    (corpus / "a.jsonl").rename(corpus / "z.jsonl")
    for out in ("expected", "out"):
        streamtok.convert(corpus, tmp_path / out, **OPTIONS)
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "expected")


def damaged_archive(folder, damage):
    """A sound plain file, then an archive whose damage only its checksum or its end can show."""
    write_jsonl(folder / "a.jsonl", texts(100, 1))
    lines = write_jsonl(folder / "b.jsonl", texts(5000, 2)).read_bytes()
    (folder / "b.jsonl").unlink()
    sound = zstandard.ZstdCompressor(write_checksum=True).compress(lines)
    (folder / "b.jsonl.zst").write_bytes({"flipped": sound[:-1] + bytes([sound[-1] ^ 1]), "cut": sound[:-900]}[damage])
    return sound


@pytest.mark.parametrize("damage", ["flipped", "cut"])
@pytest.mark.parametrize("interrupted", [False, True])
def test_shards_from_a_frame_that_fails_its_check_are_withdrawn(damage, interrupted, tmp_path):
    sound, out = damaged_archive(tmp_path / "in", damage), tmp_path / "out"
    options = {"tokenizer": tokenizer(), "shard_size": "8K", "task_size": "4K"}
    while interrupted and not (out.exists() and read_manifest(out).fallback):
        with pytest.raises(streamtok.TryAgainError):
            streamtok.convert(tmp_path / "in", out, max_time=0, **options)
    with pytest.raises(streamtok.InputError, match=r"b\.jsonl\.zst"):
        streamtok.convert(tmp_path / "in", out, **options)
    assert 0 < max(column(out, "sample_id")) < 100
    (tmp_path / "in/b.jsonl.zst").write_bytes(sound)
    for folder in (out, tmp_path / "expected"):
        streamtok.convert(tmp_path / "in", folder, **options)
    assert shard_bytes(out) == shard_bytes(tmp_path / "expected")


def test_unchecked_shards_are_withdrawn_if_their_archive_is_replaced(tmp_path):
    damaged_archive(tmp_path / "in", "flipped")
    out, options = tmp_path / "out", {"tokenizer": tokenizer(), "shard_size": "8K", "task_size": "4K"}
    while not (out.exists() and read_manifest(out).fallback):
        with pytest.raises(streamtok.TryAgainError):
            streamtok.convert(tmp_path / "in", out, max_time=0, **options)
    (tmp_path / "in/b.jsonl.zst").write_bytes(zstandard.compress(b'{"text": "mended"}\n'))
    streamtok.convert(tmp_path / "in", out, **options)
    assert column(out) == [ids_of(text) for text in [*texts(100, 1), "mended"]]


def test_a_flipped_byte_in_what_a_commit_carried_never_reaches_a_shard(tmp_path):
    corpus, out = make_corpus(tmp_path / "in", 60), tmp_path / "out"
    with pytest.raises(streamtok.TryAgainError):
        streamtok.convert(corpus, out, max_time=0, **OPTIONS)
    carry = next(out.glob("_streamtok/carry-*.rows"))
    data = bytearray(carry.read_bytes())
    data[len(data) // 2] ^= 1
    carry.write_bytes(data)
    with pytest.raises(streamtok.InputError, match="is damaged"):
        streamtok.convert(corpus, out, **OPTIONS)
