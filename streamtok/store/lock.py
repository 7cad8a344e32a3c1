"""One writer for each dataset. The kernel holds the lock, so no crash can leave a stale one."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamtok.errors import TryAgainError


@contextmanager
def locked(path: Path, what: object, *, wait: bool = False) -> Iterator[None]:
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            # A run that made no dataset removes its lock file, and a lock on a removed file guards nothing.
            held = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            held = False
        if not held:
            raise TryAgainError(f"{what} is being written by another run. Try again when that has ended.")
        yield
