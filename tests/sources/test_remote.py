"""URLs, against servers that the tests start on loopback."""

import random
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from streamtok.errors import InputChangedError, MachineError, MismatchError, UsageError
from streamtok.sources import remote
from tests.sources.helpers import WRITERS, convert, jsonl, parquet, texts_in
from tests.support import column, ids_of, texts

TEXTS = texts(200)
ROWS = [{"text": text} for text in TEXTS]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self.reply()

    def do_GET(self):
        body, server = self.reply(), self.server
        server.requests.append((self.path, self.headers["Authorization"], self.headers["Range"]))
        if server.framing == "chunked":
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        if server.breaks:
            body = body[: server.breaks.pop(0)]
            server.files |= server.after_break
        self.wfile.write(body)

    def reply(self):
        server = self.server
        data = server.files.get(self.path.partition("?")[0][1:], 404)
        status, data = (data, b"") if isinstance(data, int) else (200, data)
        asked = server.ranges and re.match(r"bytes=(\d+)-", self.headers["Range"] or "")
        body = data[int(asked[1]) :] if asked else data
        self.send_response(206 if asked and status == 200 else status)
        self.send_header("ETag", str(hash(data)))
        self.send_header("Connection", "close")
        if server.framing == "length":
            self.send_header("Content-Length", str(len(body)))
        elif server.framing == "chunked":
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def quick_retries_and_no_proxy(monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0, 0))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.breaks, server.after_break = {"a.jsonl": jsonl(ROWS)}, [], [], {}
        server.ranges, server.framing = True, "length"
        server.handle_error = lambda *_: None  # clients hang up once they have what they want
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_every_format_is_read_over_http(server, ranges):
    server.ranges = ranges
    for name, write in WRITERS.items():
        server.files[name] = write(ROWS)
        assert texts_in(f"{server.url}/{name}") == TEXTS, name


@pytest.mark.parametrize(("ranges", "framing"), [(True, "length"), (False, "length"), (False, "chunked")])
def test_a_connection_that_breaks_is_taken_up_again(server, ranges, framing):
    line_end = server.files["a.jsonl"].index(b"\n", 5000) + 1
    server.ranges, server.framing, server.breaks = ranges, framing, [line_end, line_end, 2 * line_end]
    assert texts_in(f"{server.url}/a.jsonl") == TEXTS
    assert not server.breaks


def test_a_connection_that_keeps_breaking_is_an_error_after_a_few_tries(server, tmp_path):
    server.breaks = [5000] + [0] * 50
    with pytest.raises(MachineError, match="keeps failing") as caught:
        convert(f"{server.url}/a.jsonl", tmp_path / "out")
    assert (caught.value.report.finished, len(server.breaks) > 40) == (False, True)
    server.breaks = []
    assert convert(f"{server.url}/a.jsonl", tmp_path / "out").samples == 200


def test_a_file_that_changes_during_a_break_is_not_spliced(server):
    server.breaks, server.after_break = [5000], {"a.jsonl": jsonl(ROWS[::-1])}
    with pytest.raises(InputChangedError):
        texts_in(f"{server.url}/a.jsonl")


def test_a_reply_whose_end_cannot_be_told_from_a_break_is_refused(server):
    server.framing = "none"
    with pytest.raises(UsageError, match="does not tell its length"):
        texts_in(f"{server.url}/a.jsonl")


def test_a_rerun_fetches_only_what_has_changed(server, tmp_path):
    url = f"{server.url}/a.jsonl"
    convert(url, tmp_path / "out")
    server.requests.clear()
    assert (convert(url, tmp_path / "out").new_samples, server.requests) == (0, [])
    server.files["a.jsonl"] += jsonl(ROWS[:3])
    assert convert(url, tmp_path / "out").new_samples == 3
    server.files["a.jsonl"] = jsonl(ROWS[1:])
    with pytest.raises(MismatchError):
        convert(url, tmp_path / "out")


def test_a_large_remote_parquet_file_is_known_by_its_ends(server, tmp_path):
    rng = random.Random(9)
    server.files["a.parquet"] = parquet([{"blob": rng.randbytes(20_000), **row} for row in ROWS])
    convert(f"{server.url}/a.parquet", tmp_path / "out")
    assert column(tmp_path / "out") == [ids_of(text) for text in TEXTS]
    server.files["b.parquet"] = server.files.pop("a.parquet")
    assert convert(f"{server.url}/b.parquet", tmp_path / "out").new_samples == 0


def test_credentials_are_sent_but_never_recorded_or_printed(server, tmp_path):
    def url(name):
        return f"{server.url.replace('//', '//user:s3cret@')}/{name}?token=s3cret"

    server.files |= {"bad.jsonl": jsonl([*ROWS, {}]), "denied.txt": 403, "failing.txt": 503}
    report = convert([url("a.jsonl"), url("bad.jsonl")], tmp_path / "out", on_error="skip")
    assert server.requests[0][:2] == ("/a.jsonl?token=s3cret", "Basic dXNlcjpzM2NyZXQ=")
    assert "s3cret" not in repr(report)
    assert not any(b"s3cret" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    for name, cause in [
        ("bad.jsonl", "line 201"),
        ("no.txt", "no such"),
        ("denied.txt", "denied"),
        ("failing.txt", "503"),
    ]:
        with pytest.raises(Exception, match=f"{server.url}/{name}.*{cause}") as caught:
            convert(url(name), tmp_path / name)
        assert "s3cret" not in str(caught.value)
    with pytest.raises(UsageError, match="differing only in its query"):
        convert([url("a.jsonl"), url("a.jsonl") + "&page=2"], tmp_path / "twice")


def test_a_missing_driver_names_the_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(UsageError, match=r"pip install 'streamtok\[http\]'"):
        texts_in(f"{server.url}/a.jsonl")


@pytest.fixture
def bucket(monkeypatch):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
    settings |= {"ENDPOINT_URL": endpoint, "DEFAULT_REGION": "us-east-1"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"})
    system = fsspec.filesystem("s3")
    system.mkdir("corpus")
    yield system
    server.stop()


def test_folders_and_patterns_on_s3_follow_the_rules_for_files(bucket, tmp_path):
    for name in ("lines.jsonl.zst", "table.parquet", "rows.csv"):
        bucket.pipe(f"corpus/in/2027/{name}", WRITERS[name](ROWS))
    bucket.pipe({"corpus/in/README": b"a", "corpus/in/_SUCCESS": b"", "corpus/in/.hidden/a.txt": b"a"})
    report = convert("s3://corpus/in", tmp_path / "out")
    assert report.skipped == ["s3://corpus/in/README"]
    assert column(tmp_path / "out") == [ids_of(text) for text in TEXTS] * 3
    bucket.pipe("corpus/in/new.txt", b"one more\n")
    assert [convert("s3://corpus/in/", tmp_path / "out").new_samples for _ in range(2)] == [1, 0]
    assert texts_in("s3://corpus/in/*/*.csv") == texts_in("s3://corpus/in/2027/rows.csv") == TEXTS
    with pytest.raises(UsageError, match="no such file"):
        texts_in("s3://corpus/none.txt")
    with pytest.raises(UsageError, match=r"^s3://corpus/in: .*environment"):
        texts_in("s3://key:s3c/ret@corpus/in")
