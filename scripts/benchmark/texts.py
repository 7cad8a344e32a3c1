"""Inputs made from the corpus, for the cases that need another shape or more of it."""

from __future__ import annotations

import random
import string
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from scripts.benchmark.harness import Bench


def made(bench: Bench, name: str, pieces: Callable[[], Iterable[bytes]]) -> Path:
    """A file in the scratch folder, written on first use."""
    path = bench.scratch / name
    if not path.exists():
        with path.with_suffix(".tmp").open("wb") as file:
            file.writelines(pieces())
        path.with_suffix(".tmp").rename(path)
    return path


def as_jsonl(texts: Iterable[str]) -> Iterator[bytes]:
    return (msgspec.json.encode({"text": text}) + b"\n" for text in texts)


def short_lines(texts: Iterable[str], size: int = 100) -> Iterator[str]:
    """The same words, in lines of about `size` characters."""
    for text in texts:
        start, text = 0, text.replace("\n", " ")
        while start < len(text):
            end = text.find(" ", start + size - 4) % (len(text) + 1)
            yield text[start:end]
            start = end + 1


def random_words(letters: str = string.ascii_lowercase, size: int = 9) -> Iterator[str]:
    """120 MB of words of `size` random letters, in texts of 4 KB."""
    rng, alphabet = np.random.default_rng(0), np.frombuffer(letters.encode(), np.uint8)
    for _ in range(30_000):
        text = rng.choice(alphabet, 4000)
        text[:: size + 1] = ord(" ")
        yield text.tobytes().decode()


def fresh_blocks(bench: Bench, pattern: str = "corpus/prose*") -> Iterator[bytes]:
    """Endless JSONL in which no passage comes twice, and whose vocabulary keeps turning over.

    Each pass over the corpus exchanges four of its rarer letters among themselves, in a new way.
    """
    rng = random.Random(0)
    letters = bytes(set(string.ascii_letters.encode()) - set(b"textbfnru" + b"aceiosdlh"))  # keys and escapes stay
    seen = {()}
    table = None
    while True:
        for path in bench.plain(pattern):
            with path.open("rb") as file:
                while block := file.read(1 << 20) + file.readline():
                    yield block.translate(table)
        chosen: tuple[int, ...] = ()
        while chosen in seen:
            chosen = tuple(rng.sample([letter for letter in sorted(letters) if letter >= ord("a")], 4))
        seen.add(chosen)
        table = bytes.maketrans(bytes(chosen), bytes(chosen[1:] + chosen[:1]))


def fresh_file(bench: Bench, gigabytes: int) -> Path:
    return made(bench, f"fresh-{gigabytes}G.jsonl", lambda: islice(fresh_blocks(bench), int(gigabytes * 1e9) >> 20))
