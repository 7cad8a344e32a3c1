"""A file written past the page cache, and hashed on the way.

Shards are not read again by the run that writes them. Caching them costs more CPU than all else in the parent,
crowds a small machine's memory, and leaves a long sync for the commit.
"""

from __future__ import annotations

import fcntl
import mmap
import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamtok import digest
from streamtok.units import MIB

BUFFER_BYTES = 2 * MIB
_DIRECT = getattr(os, "O_DIRECT", 0)


class DirectFile:
    """Write-only. One page-aligned buffer fills while a thread writes the other."""

    def __init__(self, path: Path) -> None:
        self.size = 0
        self.checksum = 0
        self._file = path.open("wb", buffering=0)
        self._buffers = [memoryview(mmap.mmap(-1, BUFFER_BYTES)) for _ in range(2)]
        self._filled = 0
        self._thread = ThreadPoolExecutor(1, "streamtok-write")
        self._writing: Future[None] | None = None

    @property
    def closed(self) -> bool:
        return self._file.closed

    def tell(self) -> int:
        return self.size + self._filled

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        written = len(view)
        while view:
            count = min(len(view), BUFFER_BYTES - self._filled)
            self._buffers[0][self._filled : self._filled + count] = view[:count]
            self._filled += count
            view = view[count:]
            if self._filled == BUFFER_BYTES:
                self._writing = self._thread.submit(self._write_out, self._take_buffer())
        return written

    def finish(self) -> None:
        """Write the rest, sync and close."""
        self._write_out(self._take_buffer())
        os.fsync(self._file.fileno())
        self.close()

    def close(self) -> None:
        self._thread.shutdown()
        self._file.close()

    def _take_buffer(self) -> memoryview:
        if self._writing:
            self._writing.result()
        data = self._buffers[0][: self._filled]
        self.checksum = digest.add(self.checksum, digest.hash_blocks(data, self.size))
        self.size += self._filled
        self._filled = 0
        self._buffers.reverse()
        return data

    def _write_out(self, data: memoryview) -> None:
        while data:
            # Only whole buffers are aligned; and where the file system has no direct writes, cached ones do.
            with suppress(OSError):
                fcntl.fcntl(self._file, fcntl.F_SETFL, _DIRECT if len(data) == BUFFER_BYTES else 0)
            data = data[os.write(self._file.fileno(), data) :]
