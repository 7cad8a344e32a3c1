"""The few file operations that a commit is made of. Each is on disk when it returns."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path


def sync(path: Path) -> None:
    """Flush a file's data, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, pieces: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
    sync(path)


def replace(path: Path, pieces: Iterable[bytes]) -> None:
    """Give `path` this content in one step."""
    draft = path.with_name(f".{path.name}.tmp")
    write(draft, pieces)
    draft.replace(path)
    sync(path.parent)
