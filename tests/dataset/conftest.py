"""Small datasets of every kind of row, converted once."""

import shutil
from functools import cache

import pytest

import streamtok
from tests.dataset.kinds import KINDS, records
from tests.support import tokenizer, write_jsonl


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """The dataset of a kind, which tests must leave as it is."""
    root = tmp_path_factory.mktemp("made")
    source = write_jsonl(root / "in.jsonl", records())

    @cache
    def make(kind):
        options = {"tokenizer": tokenizer(), "shard_size": "8K"} | KINDS[kind]
        streamtok.convert([source], root / kind, **options)
        return root / kind

    return make


@pytest.fixture
def copied(made, tmp_path):
    return lambda kind: shutil.copytree(made(kind), tmp_path / kind)
