"""Divide the input among parts: contiguous, balanced by bytes, and with plain files cut at record boundaries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from streamtok.options import Content
from streamtok.records import Input, Position, Reading, Source
from streamtok.sources import formats
from streamtok.sources.delimited import Terminator
from streamtok.sources.identity import HEAD_BYTES, head_hash
from streamtok.sources.terminators import PARAGRAPH
from streamtok.sources.windows import Window, open_window
from streamtok.units import KIB, MIB

_PROBE_BYTES = 16 * KIB


class Share(Struct, frozen=True, gc=False):
    """What one part converts of one file."""

    reading: Reading
    seal: int = 0  # of a file that parts share: see `seal_of`


def divide(readings: Sequence[Reading], weights: Sequence[int], count: int, content: Content) -> list[list[Share]]:
    """`count` runs of about equal weight. A file that cannot be cut goes where its middle falls."""
    parts: list[list[Share]] = [[] for _ in range(count)]
    total, before = sum(weights), 0
    for reading, weight in zip(readings, weights, strict=True):
        first, last = before * count // total, (before + weight - 1) * count // total
        start, size = reading.source.position.offset, reading.input.size
        if first < last and size > start and formats.can_read_while_written(reading.input, content):
            marks = (total * part // count - before for part in range(first + 1, last + 1))
            targets = [start + (size - start) * mark // weight for mark in marks]
            for part, share in enumerate(_cut(reading, targets, content), first):
                parts[part] += [share] if share else []
        else:
            parts[(2 * before + weight) * count // (2 * total)].append(Share(reading))
        before += weight
    return parts


def seal_of(window: Window, reading: Reading) -> int:
    """A hash of the bytes around a share's cuts, to tell a file that has only grown from one that was replaced."""
    ends = (min(HEAD_BYTES, reading.input.size), reading.origin, reading.stop or 0, reading.input.size)
    return xxh3_64_intdigest(b"".join(window.read(max(0, end - HEAD_BYTES), end) for end in ends))


def lines_before(reading: Reading, content: Content) -> int:
    """The lines that earlier parts have of this file. It reads them all, so it serves errors only."""
    with open_window(reading.input, content) as window:
        starts = range(0, reading.origin, MIB)
        return sum(window.read(start, min(start + MIB, reading.origin)).count(b"\n") for start in starts)


def _cut(reading: Reading, targets: Sequence[int], content: Content) -> Iterator[Share | None]:
    """A share up to each target and one for the rest; None where one record spans the whole of a share."""
    found, source = reading.input, reading.source
    terminator = formats.terminator_of(found, content)
    assert terminator
    first = start = source.position.offset
    with open_window(found, content) as window:
        first_bytes = window.read(0, HEAD_BYTES)
        for target in (*targets, found.size):
            stop = _boundary(window, terminator, target, found) if target > start else start
            if stop == start:
                yield None
            elif (start, stop) == (first, found.size):
                yield Share(reading)
            else:
                share = replace(reading, stop=stop)
                if start > first:
                    later = Source(source.index, found.name, head=head_hash(first_bytes, start))
                    share = replace(share, source=replace(later, position=Position(start)), origin=start)
                yield Share(share, seal_of(window, share))
            start = stop


def _boundary(window: Window, terminator: Terminator, at: int, found: Input) -> int:
    """The end of a record, soon after `at`."""
    while terminator.pattern and at < found.size:
        data = window.read(at, at + _PROBE_BYTES + terminator.longest)
        match = terminator.pattern.search(data)
        if match and _overlaps_none(terminator, data[: match.start()]):
            return at + match.end()
        at += match.end() if match else _PROBE_BYTES
    return found.size


def _overlaps_none(terminator: Terminator, before: bytes) -> bool:
    """Whether a scan from the start of the file would find this match too, given the text before it that has none."""
    if terminator is PARAGRAPH:
        return bool(before.strip())
    return terminator.local or len(before) >= terminator.longest
