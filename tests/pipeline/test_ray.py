import json
import os
import subprocess
import threading
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

import streamtok
from streamtok.pipeline.parts import cluster, cluster_session
from streamtok.pipeline.parts.cluster_session import LOOPBACK, kept_to_this_machine
from streamtok.pipeline.parts.planning import is_done, part_state
from streamtok.units import GIB, KIB, MIB
from tests.support import COMMAND, run, shard_bytes, table_of, texts, tokenizer, write_jsonl

convert = partial(streamtok.convert, tokenizer=tokenizer(), shard_size="64K")


@pytest.fixture
def two_nodes(monkeypatch):
    """A real cluster. Ray's own processes here, and so the tasks, see only loopback."""
    from ray.cluster_utils import Cluster

    monkeypatch.setattr(cluster, "_LEAST_PART_BYTES", 512 * KIB)
    node = {"num_cpus": 1, "memory": GIB, "object_store_memory": 80 * MIB, "node_ip_address": LOOPBACK}
    with kept_to_this_machine():
        nodes = Cluster(shutdown_at_exit=False, enable_token_auth=False)
        try:
            quick = {"health_check_period_ms": 500, "health_check_failure_threshold": 4}
            nodes.add_node(**node, include_dashboard=False, _system_config=quick)
            nodes.add_node(**node)
            yield nodes
        finally:
            nodes.shutdown()


def kill_within_a_part(node, out, killed, over):
    """Kill the node with all of its processes, while one of them has a part half done."""
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    while not over.wait(0.005):
        for process in raylet.children(recursive=True):
            with suppress(psutil.Error):
                logs = [file.path for file in process.open_files() if file.path.endswith("/shards.jsonl")]
                parts = [int(path.split("/")[-3]) for path in logs if path.count("_streamtok") == 2]
                if parts:
                    process.suspend()
                    if is_done(part_state(out, parts[0])):
                        process.resume()
                        continue
                    for each in (*raylet.children(recursive=True), raylet):
                        with suppress(psutil.Error):
                            each.kill()
                    killed.append(parts[0])
                    return


@pytest.mark.integration
def test_a_node_may_die_midway(tmp_path, two_nodes):
    path, out = write_jsonl(tmp_path / "in.jsonl", texts(30_000)), tmp_path / "out"
    convert(path, tmp_path / "whole")
    (node,), killed, over, seen = two_nodes.worker_nodes, [], threading.Event(), []
    killer = threading.Thread(target=kill_within_a_part, args=(node, out, killed, over))
    killer.start()
    try:
        report = convert(path, out, ray_address=two_nodes.address, memory="600M", progress=seen.append)
    finally:
        over.set()
        killer.join()
    assert killed
    assert table_of(out).equals(table_of(tmp_path / "whole"))
    streamtok.verify(out, against_source=50)
    assert seen[-1].done_bytes == seen[-1].total_bytes
    assert [each.done_bytes for each in seen] == sorted(each.done_bytes for each in seen)

    # The one node that is left makes the same parts, and so the same bytes.
    again = convert(path, tmp_path / "again", ray_address=two_nodes.address)
    assert again.plan["parts"] == report.plan["parts"] > 4
    assert shard_bytes(tmp_path / "again") == shard_bytes(out)


@pytest.mark.integration
def test_a_job_that_stops_is_continued_with_its_memory_declared(tmp_path, two_nodes):
    import ray

    records = texts(12_000)
    records[11_000] = {"body": "bad"}
    path, out = write_jsonl(tmp_path / "in/a.jsonl", records), tmp_path / "out"
    ray.init(address=two_nodes.address, _node_ip_address=LOOPBACK)
    try:
        with pytest.raises(streamtok.TryAgainError, match="--max-time"):
            convert(path.parent, out, ray=True, max_time=0)
        assert part_state(out, 0).shards > 0
        with pytest.raises(streamtok.InputError, match=r"a\.jsonl line 11001:"):
            convert(path.parent, out, ray=True)
        write_jsonl(tmp_path / "in/b.jsonl", texts(100, 1))
        free = []
        watch = lambda _: free.append(ray.available_resources().get("memory", 0))  # noqa: E731
        report = convert(path.parent, out, ray=True, on_error="skip", memory="700M", progress=watch)
        assert ray.is_initialized()
    finally:
        ray.shutdown()
    assert {2 * GIB - 700 * MIB, 2 * GIB - 1400 * MIB} & set(free)
    assert (report.new_samples, report.new_rejected) == (12_100, 1)
    convert(path.parent, tmp_path / "whole", on_error="skip")
    assert table_of(out).equals(table_of(tmp_path / "whole"))


@pytest.mark.integration
def test_the_command_starts_a_ray_of_its_own_on_loopback(tmp_path):
    path, out = write_jsonl(tmp_path / "in.jsonl", texts(1000)), tmp_path / "out"
    arguments = ["convert", path, "-o", out, "-t", tokenizer(), "--ray", "--json"]
    addresses, family = set(), set()
    with psutil.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, env=os.environ | {"HOME": str(tmp_path)}) as job:
        while job.poll() is None:
            with suppress(psutil.Error):
                for process in (job, *job.children(recursive=True)):
                    family.add(process)
                    addresses |= {
                        end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end
                    }
            time.sleep(0.1)
        assert (job.returncode, json.load(job.stdout)["samples"]) == (0, 1000)
    assert {address.removeprefix("::ffff:") for address in addresses} == {LOOPBACK}
    assert not [each for each in psutil.wait_procs(family - {job}, timeout=10)[1] if each.status() != "zombie"]
    streamtok.verify(out)
    assert json.loads(run(*arguments).stdout)["plan"] is None


def test_without_ray_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_session, "find_spec", lambda _: None)
    with pytest.raises(streamtok.UsageError, match=r"streamtok\[ray\]"):
        convert(tmp_path, tmp_path / "out", ray=True)
