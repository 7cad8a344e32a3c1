"""What the tests share: tokenizers, text, the command, and ways to look at a dataset without our own reader."""

import json
import os
import random
import subprocess
import sys
from functools import cache
from pathlib import Path

import pyarrow as pa
import pytest

from streamtok.encode.engine import Engine
from streamtok.encode.spec import locate

TOKENIZERS = Path(__file__).parent / "tokenizers"
FAMILIES = ["bytelevel", "roberta", "llama3", "sentencepiece", "sentencepiece-legacy", "wordpiece", "unigram"]
COMMAND = [sys.executable, "-m", "streamtok"]

_WORDS = [
    "the",
    "river",
    "Tokens",
    "don't",
    "flow",
    "1984",
    "naïve",
    "e\u0301te\u0301",
    "数据",
    "处理。",
    "слово",
    "(x)",
]
_WORDS += ["a", "of", "memory,", "shard.", "🙂", "\u00a0", "  ", "\t", "<s>", "</s>", "<mask>", "<|endoftext|>"]


def tokenizer(name="bytelevel"):
    return str(TOKENIZERS / name)


@cache
def engine(name="bytelevel"):
    """Plain `tokenizers`, for a test tokenizer's name or any path."""
    return Engine(locate(tokenizer(name) if name in FAMILIES else str(name)))


def ids_of(text, name="bytelevel", pair=None, special_tokens=True):
    return engine(name).encode_whole(text, pair, special_tokens=special_tokens)


def texts(count, seed=0, words=40):
    """Seeded one-line texts of uneven length, none blank."""
    rng = random.Random(seed)
    return [" ".join([f"n{seed}x{n}", *rng.choices(_WORDS, k=rng.randrange(words))]) for n in range(count)]


def write_jsonl(path, records):
    """Strings become `{"text": ...}`."""
    lines = [json.dumps({"text": r} if isinstance(r, str) else r, ensure_ascii=False) + "\n" for r in records]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(lines).encode())
    return path


def run(*arguments, **keywords):
    """The real command, in a process of its own."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **keywords)


def shard_bytes(out):
    return {path.name: path.read_bytes() for path in sorted(Path(out).glob("shard-*.arrow"))}


def table_of(out):
    opened = [(pa.ipc.open_file if b[:6] == b"ARROW1" else pa.ipc.open_stream)(b) for b in shard_bytes(out).values()]
    return pa.concat_tables([reader.read_all() for reader in opened])


def column(out, name="input_ids"):
    return table_of(out).column(name).to_pylist()


def shared_data(relative):
    """A path in the folder of real data, or a skip when there is none."""
    if not (folder := os.environ.get("STREAMTOK_TEST_DATA")):
        pytest.skip("STREAMTOK_TEST_DATA is not set")
    return Path(folder) / relative
