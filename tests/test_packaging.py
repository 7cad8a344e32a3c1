"""Install as users do: from a wheel that is built from the sdist, into a clean environment."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

import streamtok
from tests.support import column, ids_of, texts, tokenizer, write_jsonl


@pytest.mark.integration
def test_the_wheel_works_outside_the_checkout(tmp_path):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    call(sys.executable, "-m", "build", "--outdir", "dist", Path(__file__).parents[1])
    venv.create(tmp_path / "venv", with_pip=True)
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/streamtok"
    call(python, "-m", "pip", "install", "--quiet", *tmp_path.glob("dist/*.whl"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/streamtok/py.typed"))
    assert streamtok.__version__ in call(python, "-m", "streamtok", "--version")

    write_jsonl(tmp_path / "in.jsonl", texts(50))
    call(command, "convert", "in.jsonl", "-o", "out", "-t", tokenizer(), "--workers", "2")
    call(command, "verify", "out", "--against-source", "5")
    call(command, "export", "out", "-o", "table", "--to", "parquet")
    assert column(tmp_path / "out") == [ids_of(text) for text in texts(50)]
