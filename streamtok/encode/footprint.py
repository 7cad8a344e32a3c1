"""What encoding costs in memory. The planner reads this, so it imports nothing heavy."""

from __future__ import annotations

from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

MIB = 1 << 20


@cache
def is_v1() -> bool:
    """Whether the installed `tokenizers` is 1.x rather than 0.23, without importing it."""
    spec = PathFinder.find_spec("tokenizers")
    return bool(spec and spec.origin and Path(spec.origin).with_name("piece_normalizers.py").exists())


def model_type(model: dict[str, Any]) -> str:
    """Old files do not say."""
    if "type" in model:
        return str(model["type"])
    if "merges" in model:
        return "BPE"
    if memoryview(model["vocab"])[:1] == b"[":
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def load_bytes(model: dict[str, Any]) -> tuple[int, int]:
    """A low and a high estimate of the peak memory that loading a model takes, from the size of its tables."""
    size = len(model["vocab"]) + len(model.get("merges", b""))
    estimate = 6 * MIB + size * (45 if model_type(model) == "Unigram" else 28 if is_v1() else 16)
    return int(estimate * 0.6), int(estimate * 1.4)
