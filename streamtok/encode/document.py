"""Simple questions about a tokenizer.json. The planner asks them too, so this imports nothing heavy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def model_type(model: dict[str, Any]) -> str:
    """Old files do not say."""
    if "type" in model:
        return str(model["type"])
    if "merges" in model:
        return "BPE"
    if bytes(memoryview(model["vocab"])[:1]) == b"[":
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def flatten(step: dict[str, Any] | None, key: str) -> Iterator[dict[str, Any]]:
    if step and step["type"] == "Sequence":
        for inner in step[key]:
            yield from flatten(inner, key)
    elif step:
        yield step


def is_byte_level(document: dict[str, Any]) -> bool:
    steps = flatten(document.get("pre_tokenizer"), "pretokenizers")
    return bool(document["model"].get("byte_level")) or any(step["type"] == "ByteLevel" for step in steps)
