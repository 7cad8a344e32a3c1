"""An input's bytes as they are stored: in a file, behind a URL, or coming down a pipe."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

from streamtok.errors import InputChangedError, UsageError
from streamtok.records import Input
from streamtok.sources import names


def is_local(found: Input) -> bool:
    """Whether it is a file here, which any process can open again."""
    return not (found.once or names.is_url(found.path))


@contextmanager
def open_stored(found: Input, feeds: Mapping[str, Any] | None = None, *, jumps: bool = False) -> Iterator[BinaryIO]:
    """`jumps` says that it will not be read in order."""
    file: BinaryIO
    if found.once:
        if not feeds or found.name not in feeds:
            raise UsageError(f"{found.name} can be read only once, and only by the run that was given it.")
        file = io.BufferedReader(feeds[found.name].open())
    elif names.is_url(found.path):
        from streamtok.sources.remote import open_url

        file = open_url(found, jumps=jumps)
    else:
        try:
            file = open(found.path, "rb")  # noqa: PTH123, SIM115
        except FileNotFoundError:
            raise InputChangedError(found.path) from None
        except PermissionError:
            raise UsageError(f"{found.name}: permission denied. Make it readable, or leave it out.") from None
    with file:
        yield file


def has_changed(found: Input) -> bool:
    """Whether the file is no longer as the run found it."""
    if found.once:
        return False
    if names.is_url(found.path):
        from streamtok.sources import remote

        return remote.has_changed(found)
    try:
        status = os.stat(found.path)  # noqa: PTH116
    except FileNotFoundError:
        return True
    return (status.st_size, status.st_mtime_ns) != (found.size, found.mtime_ns)


def changed(found: Input) -> InputChangedError:
    """The path of a URL may hold credentials."""
    return InputChangedError(found.path if is_local(found) else found.name)
