"""From what the user named to a list of inputs."""

from __future__ import annotations

import glob
import json
import os
import re
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamtok.errors import InputError, StreamtokError, UsageError
from streamtok.options import Content
from streamtok.records import Input
from streamtok.sources import feeds, names

_DATASET_MARK = "_streamtok"


@dataclass
class Listing:
    inputs: list[Input] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # in a folder, but not data
    fruitless: list[str] = field(default_factory=list)  # why a folder or pattern gave no file
    feeds: dict[str, Any] = field(default_factory=dict)  # inputs that can be read only once, by name


def find_inputs(given: Any, content: Content, out: Path | None = None, min_age: float = 0) -> Listing:
    """Inputs in the order given; a folder or pattern in path order. A file named twice is listed once."""
    finder = _Finder(content, out, time.time_ns() - int(min_age * 1e9) if min_age else None)
    is_list = isinstance(given, list | tuple) and not (given and type(given[0]) is dict)
    if isinstance(given, set | frozenset):
        raise UsageError("a set of inputs has no order. Pass a list.")
    for item in given if is_list else [given]:
        finder.add(item)
    return finder.listing


def stat_input(path: str) -> Input | None:
    """The file that is recorded under this name, or None if there is none now."""
    if names.is_url(path):
        from streamtok.sources import remote

        with suppress(StreamtokError):
            return remote.stat_url(path)
        return None
    if "\\x" in path and not os.path.lexists(path):  # undo what `_printable` spelt out
        path = re.sub(r"\\x([89a-f][0-9a-f])", lambda match: chr(0xDC00 + int(match[1], 16)), path)
    status = _status(path) if path.startswith("/") else None
    return _file_input(path, status, None) if status and stat.S_ISREG(status.st_mode) else None


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116
    except PermissionError:
        raise UsageError(f"{_printable(path)}: permission denied. Make it readable, or leave it out.") from None
    except OSError:  # gone since it was listed, or a link that leads nowhere
        return None


def _printable(path: str) -> str:
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def _file_input(path: str, status: os.stat_result, settled_ns: int | None) -> Input:
    young = settled_ns is not None and status.st_mtime_ns > settled_ns
    return Input(_printable(path), path, status.st_size, status.st_mtime_ns, young, inode=status.st_ino)


def _identity(status: os.stat_result) -> int:
    return status.st_dev << 64 | status.st_ino


class _Finder:
    def __init__(self, content: Content, out: Path | None, settled_ns: int | None) -> None:
        self.listing = Listing()
        self._content, self._settled_ns = content, settled_ns
        self._out = _identity(status) if out and (status := _status(os.fspath(out))) else None
        self._seen: set[int | str] = set()
        self._count = 0  # of files found, even if they were listed before

    def add(self, item: Any) -> None:
        if not isinstance(item, str | os.PathLike):
            start, feed = feeds.object_feed(item, self._content)
            number = 1 + sum(name.startswith(start) for name in self.listing.feeds)
            self._add_feed(f"{start} {number}>" if number > 1 else f"{start}>", feed)
            return
        item, before = os.fspath(item).removeprefix("file://"), self._count
        if item == "-":
            self._add_feed(names.STDIN, feeds.pipe_feed(item))
        elif names.is_url(item):
            item = self._add_url(item)
        elif status := _status(item):
            self._add_named(os.path.abspath(item), status)  # noqa: PTH100
        elif glob.escape(item) == item:
            hint = " To tokenize strings, pass an iterator: iter(texts)." if item.count(" ") > 3 else ""
            raise UsageError(f"{_printable(item)[:300]}: no such file or folder.{hint}")
        else:
            self._add_matches(item)
        if self._count == before:
            self.listing.fruitless.append(f"{_printable(item)} gives no data file.")

    def _add_feed(self, name: str, feed: Any) -> None:
        self._count += 1
        if name not in self.listing.feeds:
            self.listing.feeds[name] = feed
            self.listing.inputs.append(Input(name, name, getattr(feed, "size", -1), 0, once=True))

    def _add_named(self, path: str, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            self._walk(path, status, ())
        elif stat.S_ISREG(status.st_mode) and not path.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/")):
            self._count += 1
            if _identity(status) not in self._seen:
                self._seen.add(_identity(status))
                self.listing.inputs.append(_file_input(path, status, self._settled_ns))
        else:
            self._add_feed(names.STDIN if path == "/dev/stdin" else _printable(path), feeds.pipe_feed(path))

    def _add_matches(self, pattern: str) -> None:
        """A pattern that ends in `*` says no more about its files than a folder does."""
        names_files = not pattern.endswith(("*", "/"))
        in_dataset = {"": False}

        def lies_in_dataset(path: str) -> bool:
            if (folder := path.rpartition("/")[0]) not in in_dataset:
                in_dataset[folder] = lies_in_dataset(folder) or self._is_dataset(folder)
            return in_dataset[folder]

        matches = map(os.path.normpath, _matches(Path(pattern)))
        for path in sorted(matches, key=lambda path: path.replace("/", "\0")):
            if not lies_in_dataset(path):
                self._add_entry(path, (), taken=names_files)

    def _add_entry(self, path: str, above: tuple[int, ...], *, taken: bool = False) -> None:
        if names.is_passed_over(path.rpartition("/")[2]) and not taken:
            return
        status = _status(path)
        if status and stat.S_ISDIR(status.st_mode):
            self._walk(path, status, above)
        elif status and stat.S_ISREG(status.st_mode) and (taken or self._content.format or names.format_of(path)):
            self._add_named(path, status)
        elif (name := _printable(path)) not in self._seen and os.path.lexists(path):
            self._seen.add(name)
            self.listing.skipped.append(name)

    def _is_dataset(self, folder: str) -> bool:
        status = _status(folder)
        return status is not None and (_identity(status) == self._out or Path(folder, _DATASET_MARK).is_dir())

    def _walk(self, folder: str, status: os.stat_result, above: tuple[int, ...]) -> None:
        """`above` holds the folders on the way here: a link back to one is a loop."""
        if _identity(status) in (*above, self._out):
            return
        try:
            entries = sorted(os.listdir(folder))  # noqa: PTH208
        except FileNotFoundError:  # gone since it was listed
            return
        except PermissionError:
            raise UsageError(f"{_printable(folder)}: permission denied. Make it readable, or leave it out.") from None
        if _DATASET_MARK in entries:
            self.listing.skipped += [name] if (name := _printable(folder)) not in self._seen else []
            self._seen.add(name)
            return
        for path in _saved_files(folder, entries):
            self._add_entry(path, (*above, _identity(status)))

    def _add_url(self, url: str) -> str:
        from streamtok.sources import remote

        inputs, skipped = remote.find_urls(url, self._content)
        self.listing.skipped += skipped
        for found in inputs:
            self._count += 1
            if found.path in self._seen:
                continue
            if found.name in self._seen:
                raise UsageError(
                    f"{found.name} is given twice, differing only in its query or credentials, which are not "
                    "recorded. Give it once; if these are different files, download them under different names."
                )
            self._seen |= {found.path, found.name}
            self.listing.inputs.append(found)
        return remote.public(url)


def _matches(pattern: Path) -> Iterator[Path]:
    """As a shell would: hidden names only where the pattern spells them, and `**` follows no links."""
    fixed = next(place for place, part in enumerate(pattern.parts) if glob.escape(part) != part)
    root = Path(*pattern.parts[:fixed]).absolute()
    parts = [part if part == "**" else part.replace("**", "*") for part in pattern.parts[fixed:]]
    wants_hidden = any(part.startswith(".") for part in parts)
    for path in root.glob("/".join(parts + ["*"] * (parts[-1] == "**"))):
        if wants_hidden or not any(part.startswith(".") for part in path.parts[len(root.parts) :]):
            yield path


def _saved_files(folder: str, entries: list[str]) -> list[str]:
    """The entries' paths; but where `datasets` saved the folder, only its data, without its notes and caches."""
    if "state.json" in entries and "dataset_info.json" in entries:
        try:
            state: Mapping[str, Any] = json.loads(Path(folder, "state.json").read_bytes())
            listed = [file["filename"] for file in state["_data_files"]]
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{folder}/state.json does not list the dataset's files. Save it again.") from None
        if missing := [name for name in listed if name not in entries]:
            raise InputError(f"{folder}/{missing[0]} is part of a saved dataset, and is missing. Copy it again.")
        entries = listed
    return [f"{folder}/{name}" for name in entries]
