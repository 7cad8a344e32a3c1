"""Cut content into chunks at record terminators, looking only near each cut. No record is parsed here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamtok import digest
from streamtok.errors import TooLargeError
from streamtok.records import Reading
from streamtok.sources.chunks import Cutting
from streamtok.sources.stored import has_changed
from streamtok.sources.windows import PlainWindow, Window
from streamtok.units import KIB, MIB

# A text sample above this is cut among workers. It is fixed, because such a sample cannot be skipped if it turns
# out bad, and the budget must not decide that.
LONG_SAMPLE_BYTES = MIB

_PROBE_BYTES = 16 * KIB


@dataclass(frozen=True)
class Terminator:
    """What ends a record, in raw content."""

    pattern: re.Pattern[bytes] | None  # None: only the end of the file does
    longest: int = 0  # bytes of a match
    local: bool = True  # False if matches can overlap, so that only a scan from a record's start finds the real ones

    def last_end(self, data: bytes) -> int:
        """Where the last terminator ends; 0 if there is none."""
        if self is NEWLINE:
            return data.rfind(b"\n") + 1
        return max((match.end() for match in self.pattern.finditer(data)), default=0) if self.pattern else 0

    def first_end(self, data: bytes) -> int:
        if self is NEWLINE:
            return data.find(b"\n") + 1
        match = self.pattern and self.pattern.search(data)
        return match.end() if match else 0


NEWLINE = Terminator(re.compile(rb"\r?\n"), 2)


class Stretch(NamedTuple):
    """The fields of a `Chunk` that cutting decides."""

    start: int
    end: int
    terminated: bool = True
    long: bool = False
    opens: bool = True
    closes: bool = True
    detail: Any = None
    text_bytes: int | None = None


@dataclass
class Cutter:
    window: Window
    terminator: Terminator
    cutting: Cutting
    find_cut: Callable[[bytes], int | None] | None = None  # None if records cannot be cut

    def stretches(self, reading: Reading) -> Iterator[Stretch]:
        """Cover the content from the reading's position on, but for the last line of a file being written."""
        start, inside = reading.source.position.offset, reading.source.position.inside
        found, plain = reading.input, isinstance(self.window, PlainWindow)
        whole_bytes = LONG_SAMPLE_BYTES if self.find_cut else self.cutting.record_bytes
        while True:
            self.window.release(digest.block_start(start))
            if inside:
                stretch = self._piece(start, opens=False)
            elif not self.window.read(start, start + 1):
                return
            elif end := self._last_end(start, start + min(self.cutting.task_bytes, whole_bytes)):
                stretch = Stretch(start, end)
            elif record := self._record(start, start + whole_bytes):
                if not record.terminated and plain and (found.young or has_changed(found)):
                    return
                stretch = record
            elif not self.find_cut:
                raise TooLargeError("a record", self._skip_record(start).end - start)
            elif plain and found.young and not self._skip_record(start).terminated:
                return
            else:
                stretch = self._piece(start, opens=True)
            yield stretch
            start, inside = stretch.end, not stretch.closes

    def _last_end(self, start: int, limit: int) -> int:
        """The last record end up to `limit`; 0 if there is none."""
        reach = _PROBE_BYTES if self.terminator.local else limit
        while self.terminator.pattern:
            low = max(start, limit - reach)
            if end := self.terminator.last_end(self.window.read(low, limit)):
                return low + end
            if low == start:
                break
            reach *= 4
        return 0

    def _record(self, start: int, limit: int, *, keep: bool = True) -> Stretch | None:
        """The record from `start`, if it ends by `limit`."""
        low = start
        while low < limit:
            high = min(limit, low + 16 * _PROBE_BYTES)
            scan_from = max(start, low - self.terminator.longest)
            if not keep:
                self.window.release(scan_from)
            data = self.window.read(scan_from, high)
            if end := self.terminator.first_end(data):
                return Stretch(start, scan_from + end)
            if not self.window.read(high, high + 1):
                return Stretch(start, scan_from + len(data), terminated=False)
            low = high
        return None

    def _skip_record(self, start: int) -> Stretch:
        """Find a record's end without holding it. A stream cannot go back to it afterwards."""
        record = self._record(start, 1 << 62, keep=False)
        assert record
        return record

    def _piece(self, start: int, *, opens: bool) -> Stretch:
        """The next piece of a long sample: its rest, or up to a safe cut."""
        assert self.find_cut
        span = min(self.cutting.task_bytes, LONG_SAMPLE_BYTES)
        while True:
            # The margin shows that no terminator begins in the part that is searched for a cut.
            if rest := self._record(start, start + span + self.terminator.longest):
                return rest._replace(long=True, opens=opens)
            if cut := self._late_cut(start, start + span):
                return Stretch(start, cut, long=True, opens=opens, closes=False)
            if span >= self.cutting.record_bytes:
                raise TooLargeError("a stretch of text with no safe cut", self._uncut_bytes(start, span))
            span = min(2 * span, self.cutting.record_bytes)

    def _late_cut(self, start: int, end: int) -> int:
        """A safe cut near the last one before `end`; 0 if there is none."""

        def first(low: int, high: int) -> int:
            assert self.find_cut
            cut = self.find_cut(self.window.read(low, min(high, end)))
            return low + cut if cut else 0

        high = end - min(_PROBE_BYTES, end - start) // 4
        if cut := first(high, end):
            return cut
        best = first(start, end)
        while best and high - best > 1:  # else each word before a long stretch with no cut would be a piece
            middle = (best + high) // 2
            if cut := first(middle, high + _PROBE_BYTES):
                best = cut
            else:
                high = middle
        return best

    def _uncut_bytes(self, start: int, span: int) -> int:
        assert self.find_cut
        while True:
            self.window.release(start + span)
            data = self.window.read(start + span, start + span + MIB)
            span += len(data)
            if len(data) < MIB or self.terminator.first_end(data) or self.find_cut(data):
                return span
