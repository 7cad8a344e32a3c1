import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from streamtok.encode.encoder import Encoder
from streamtok.encode.spec import is_local, locate
from streamtok.errors import MachineError, UsageError
from tests.encode.families import NAMES, TINY, write

COMMIT = "1" * 40


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_copy_is_the_same_tokenizer(name, tmp_path):
    spec = locate(str(TINY / name / "tokenizer.json"))
    spec.save(tmp_path)
    copy = locate(str(tmp_path))
    assert (copy.digest, copy.config, copy.named, copy.json()) == (spec.digest, spec.config, spec.named, spec.json())


def test_the_digest_is_of_the_effective_tokenizer(tmp_path):
    original = locate(str(TINY / "sentencepiece-legacy"))
    document = json.loads(original.path.read_bytes())
    document["truncation"] = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    document["added_tokens"][2]["normalized"] = False
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(document, indent=2, ensure_ascii=False), encoding="utf-8")
    assert locate(str(path)).digest == original.digest
    assert len(Encoder(locate(str(path))).engine.encode_whole("one two three four")) > 2
    document["model"]["merges"].pop()
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
    assert locate(str(path)).digest != original.digest


def test_a_file_that_changes_is_noticed(tmp_path):
    spec = locate(write(tmp_path, "roberta", {}))
    write(tmp_path, "bytelevel", {})
    with pytest.raises(MachineError, match="changed"):
        spec.json()


def test_the_template_file_wins_over_the_config(tmp_path):
    write(tmp_path, "roberta", {})
    templates = [{"name": "tools", "template": "no"}, {"name": "default", "template": "listed"}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": templates}))
    assert locate(str(tmp_path)).config == {"chat_template": "listed"}
    (tmp_path / "chat_template.jinja").write_text("filed")
    assert locate(str(tmp_path)).config == {"chat_template": "filed"}


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"model": {}}', '{"model": {"vocab": 3}}', '{"model": {"vocab": {'])
def test_what_is_no_tokenizer_is_a_usage_error(text, tmp_path):
    (tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(UsageError, match=r"tokenizer\.json"):
        Encoder(locate(str(tmp_path)))


def test_dropout_is_refused(tmp_path):
    with pytest.raises(UsageError, match="dropout"):
        locate(write(tmp_path, "bytelevel", {"model": {"dropout": 0.1}}))


def test_a_missing_path_is_not_taken_for_a_hub_name(tmp_path):
    assert not is_local("some/model@v1")
    for name in (str(tmp_path / "none"), "./none", "none/tokenizer.json"):
        with pytest.raises(UsageError, match="No tokenizer at"):
            locate(name)


def test_locating_imports_nothing_heavy():
    code = (
        "import sys; from streamtok.encode import spec, traits; from streamtok.encode.memo import costs; "
        f"spec.locate({str(TINY / 'llama3')!r}); costs.is_compiled(); "
        "print({'numpy', 'tokenizers', 'huggingface_hub', 'numba', 'llvmlite'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout == b"set()\n"


class Hub(BaseHTTPRequestHandler):
    """Serves the tiny RoBERTa as `tiny/model`, and fails for any path that holds `server.broken`."""

    def do_GET(self):
        files = {path.name: path.read_bytes() for path in (TINY / "roberta").iterdir()}
        listing = {"id": "tiny/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        body = json.dumps(listing).encode() if "/api/" in self.path else files.get(self.path.rpartition("/")[2], b"")
        self.send_response(418 if self.server.broken in self.path else 200 if "tiny/model" in self.path else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.broken = "nothing"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_TOKEN", "dummy")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield server
        server.shutdown()


def test_a_hub_name_is_fetched_and_then_works_without_the_hub(hub):
    online = locate("tiny/model")
    assert (online.digest, online.config["eos_token"]) == (locate(str(TINY / "roberta")).digest, "</s>")
    hub.broken = "/"
    assert locate("tiny/model") == online


def test_a_side_file_that_cannot_be_fetched_is_an_error(hub):
    hub.broken = "tokenizer_config.json"
    with pytest.raises(MachineError, match="Could not fetch"):
        locate("tiny/model")


def test_an_unknown_hub_name_is_a_usage_error(hub):
    with pytest.raises(UsageError, match="No tokenizer other/model"):
        locate("other/model")
