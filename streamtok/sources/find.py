"""From what the user named to a list of files."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamtok.errors import UsageError
from streamtok.options import Content
from streamtok.records import Input
from streamtok.sources import names


@dataclass
class Listing:
    inputs: list[Input] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # in a folder, but not data
    fruitless: list[str] = field(default_factory=list)  # why a folder or pattern gave no file
    feeds: dict[str, Any] = field(default_factory=dict)  # inputs that are objects, by name


def find_inputs(given: Any, content: Content, out: Path | None = None, min_age: float = 0) -> Listing:
    """Inputs in the order given; a folder or pattern in path order. A file named twice is listed once."""
    listing = Listing()
    seen: set[int] = set()
    settled_ns = time.time_ns() - int(min_age * 1e9)
    for item in [given] if isinstance(given, str | os.PathLike) else given:
        count = 0
        for path in _expand(os.fspath(item), content, out, listing):
            count += 1
            found = stat_input(path, settled_ns if min_age else None, seen)
            listing.inputs += [found] if found else []
        if not count:
            listing.fruitless.append(f"{item} gives no data file.")
    return listing


def stat_input(path: str, settled_ns: int | None = None, seen: set[int] | None = None) -> Input | None:
    """None if there is no such file, or it is among those `seen`."""
    try:
        status = Path(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if seen is not None:
        if (key := status.st_dev << 64 | status.st_ino) in seen:
            return None
        seen.add(key)
    name = path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
    young = settled_ns is not None and status.st_mtime_ns > settled_ns
    return Input(name, path, status.st_size, status.st_mtime_ns, young)


def _expand(item: str, content: Content, out: Path | None, listing: Listing) -> Iterator[str]:
    matches: Sequence[str] = [item]
    if not Path(item).exists():
        if glob.escape(item) == item:
            raise UsageError(f"{item}: no such file or folder.")
        matches = sorted(glob.glob(item, recursive=True))  # noqa: PTH207
    for match in map(os.path.abspath, matches):
        if not Path(match).is_dir():
            yield match
            continue
        for path in _walk(match, out):
            if content.format or names.format_of(path):
                yield path
            else:
                listing.skipped.append(path)


def _walk(folder: str, out: Path | None) -> Iterator[str]:
    if out and out.exists() and out.samefile(folder):
        return
    for name in sorted(os.listdir(folder)):  # noqa: PTH208
        if not name.startswith("."):
            path = f"{folder}/{name}"
            yield from _walk(path, out) if Path(path).is_dir() else [path]
