"""What a file's name says about it."""

from __future__ import annotations

import re

from streamtok.sources.archives import SUFFIXES

EXTENSIONS = {".txt": "text", ".text": "text", ".raw": "text", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}

_ROTATION = re.compile(r"([.-]\d[\d-]*)+$")


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def compression_of(name: str) -> str | None:
    return SUFFIXES.get(_suffix(name))


def format_of(name: str) -> str | None:
    """The format that the extension stands for, before any rotation and compression suffix."""
    name = name.rpartition("/")[2]
    if compression_of(name):
        name = name.rpartition(".")[0]
    return EXTENSIONS.get(_suffix(_ROTATION.sub("", name)))
