"""Cut content whose record ends can be found only by scanning all of it, because quotes can hide them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from streamtok import digest
from streamtok.errors import TooLargeError
from streamtok.ragged import Array
from streamtok.sources.chunks import Cutting
from streamtok.sources.windows import Window


def scanned(
    window: Window, start: int, first: int, cutting: Cutting, scan: Callable[[bytes], Array]
) -> Iterator[tuple[int, int, Array]]:
    """Runs of records from `start`: where each begins and ends, and where its records end.

    `scan` is given the content from `first` on, a block at a time, and says where records end in each block.
    What follows the last record comes as a run with none, even if it is empty.
    """
    step = min(cutting.task_bytes, cutting.record_bytes)
    at = record_start = first
    while True:
        # A record that is too large is only measured.
        window.release(at if at - record_start > cutting.record_bytes else digest.block_start(start))
        block = window.read(at, at + step)
        ends = scan(block) + at if block else None
        at += len(block)
        if ends is not None and not len(ends):
            continue
        if (size := (at if ends is None else int(ends[0])) - record_start) > cutting.record_bytes:
            raise TooLargeError("a record", size)
        if ends is None:
            yield start, at, scan(b"")
            return
        for run in (ends[:1], ends[1:]) if size > step and len(ends) > 1 else (ends,):
            yield start, int(run[-1]), run
            start = record_start = int(run[-1])
