"""What encoding costs in memory. The planner reads this, so it imports nothing heavy."""

from __future__ import annotations

from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from streamtok.encode.document import model_type
from streamtok.units import MIB

_LEAST_LOAD, _MOST_LOAD = 3 * MIB, 10 * MIB  # whatever the vocabulary


@cache
def is_v1() -> bool:
    """Whether the installed `tokenizers` is 1.x rather than 0.23, without importing it."""
    spec = PathFinder.find_spec("tokenizers")
    return bool(spec and spec.origin and Path(spec.origin).with_name("piece_normalizers.py").exists())


def load_bytes(model: dict[str, Any]) -> tuple[int, int]:
    """A low and a high estimate of the peak memory that loading a model takes, from the size of its tables."""
    vocab, merges = len(model["vocab"]), len(model.get("merges", b""))
    if model_type(model) == "Unigram":
        low, high = (35, 44) if is_v1() else (29, 40)
        return _LEAST_LOAD + low * vocab, _MOST_LOAD + high * vocab
    if not merges:
        return _LEAST_LOAD + 10 * vocab, _MOST_LOAD + (20 if is_v1() else 27) * vocab
    # Merges are saved as "a b" or as ["a","b"], and the pairs cost more to parse.
    size = vocab + merges
    pairs = bytes(memoryview(model["merges"])[:2]) == b"[["
    low, high = (22, 33) if is_v1() else (24, 35) if pairs else (14, 19)
    return _LEAST_LOAD + low * size, _MOST_LOAD + high * size


def work_per_byte(model: str = "Unigram") -> int:
    """The most memory that the engine takes for each byte of a stretch with no cut, with our copies of it."""
    return 250 if not is_v1() else 140 if model == "Unigram" else 64


def call_per_byte(model: str = "Unigram") -> int:
    """The same for any text: on 0.23, one of very short words costs more."""
    return work_per_byte(model) if is_v1() else 450
