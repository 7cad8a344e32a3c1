"""JSON that is not a record a line: an array of records, pretty-printed objects one after another, or SQuAD.

The reader finds where records end from quotes and brackets alone. Workers do the parsing.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamtok import digest
from streamtok.errors import InputError
from streamtok.ragged import Array, places
from streamtok.records import Reading
from streamtok.samples import Samples
from streamtok.sources import squad
from streamtok.sources.chunks import Chunk, Cutting, Parsing
from streamtok.sources.delimited import Stretch
from streamtok.sources.json_records import decode_all, parse_values, trimmed
from streamtok.sources.scanning import scanned
from streamtok.sources.sniff import SNIFF_BYTES, json_layout
from streamtok.sources.stored import changed, has_changed
from streamtok.sources.streams import check_window
from streamtok.sources.windows import Window

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'


class Bounds(NamedTuple):
    """Record i lies from `edges[i]` to `edges[i + 1]`, which count back from the chunk's end, and so skip any BOM."""

    kind: str
    edges: Array


class Scanner:
    """Depth 0 is between records. In an array a record ends after its comma; else after its last bracket."""

    def __init__(self, *, commas: bool) -> None:
        self.closed_at: int | None = None  # of the bracket that closes the array, within all that was scanned
        self._commas = commas
        self._scanned = self._depth = self._in_string = 0
        self._escaped = False

    def __call__(self, block: bytes) -> Array:
        if self.closed_at is not None or not block:
            return np.empty(0, np.int64)
        offset, self._scanned = self._scanned, self._scanned + len(block)
        if self._escaped and block[0] in (_QUOTE, _BACKSLASH):
            block = b"_" + block[1:]
        self._escaped = block[-1] == _BACKSLASH and (len(block) - len(block.rstrip(b"\\"))) % 2 == 1
        view = np.frombuffer(block, np.uint8)
        folded = view | 0x20  # square brackets become braces
        marks = np.flatnonzero((view == _QUOTE) | (view == _COMMA) | (folded == ord("{")) | (folded == ord("}")))
        is_quote = view[marks] == _QUOTE
        quotes = marks[is_quote]
        escaped = (quotes > 0) & (view[quotes - 1] == _BACKSLASH)
        if (view[np.maximum(quotes[escaped] - 2, 0)] == _BACKSLASH).any():
            escaped &= np.frombuffer(block.replace(b"\\\\", b"__"), np.uint8)[quotes - 1] == _BACKSLASH
        toggles = np.zeros(len(marks), bool)
        toggles[is_quote] = ~escaped
        marks = marks[~is_quote & (np.logical_xor.accumulate(toggles) == self._in_string)]
        self._in_string ^= int(np.count_nonzero(toggles)) & 1

        steps = (folded[marks] == ord("{")).astype(np.int64) - (folded[marks] == ord("}"))
        depths = self._depth + np.cumsum(steps)
        self._depth += int(steps.sum())
        ends = (depths == 0) & (steps == (0 if self._commas else -1))
        if len(closers := np.flatnonzero(depths < 0)):
            self.closed_at = offset + int(marks[closers[0]])
            ends[closers[0] :] = False
        return np.asarray(marks[ends] + 1)


def stretches(window: Window, head: bytes, reading: Reading, cutting: Cutting) -> Iterator[Stretch]:
    kind, first = json_layout(head)
    resumed = reading.source.position.offset
    if resumed and kind != "objects":
        window.release(digest.block_start(resumed - 1))
        if window.read(resumed - 1, resumed) != b",":  # the array was read to its end
            if (rest := window.read(resumed, resumed + SNIFF_BYTES)).strip() or len(rest) == SNIFF_BYTES:
                raise _broken(window, reading, resumed, "more follows the end of the JSON array")
            yield from [Stretch(resumed, resumed + len(rest), detail=Bounds(kind, np.zeros(1, int)))] if rest else []
            return
    first = max(first, resumed)
    scanner = Scanner(commas=kind != "objects")
    for start, end, ends in scanned(window, resumed, first, cutting, scanner):
        begin = max(start, first)
        if not len(ends) and kind == "objects":
            if window.read(begin, end).strip():
                raise _broken(window, reading, begin, "the JSON object is cut short, or a quote or bracket is amiss")
        elif not len(ends):
            if scanner.closed_at is None:
                raise _broken(window, reading, begin, "the JSON array is cut short, or a quote or bracket is amiss")
            closed_at = first + scanner.closed_at
            if not _closes(kind, window.read(closed_at, end)):
                raise _broken(window, reading, closed_at, "the JSON does not end where its array does")
            ends = np.array([closed_at + 1])
        if end > start:
            weight = squad.TEXT_A_BYTE if kind == "squad" else 1
            yield Stretch(
                start, end, detail=Bounds(kind, np.append(begin, ends) - end), text_bytes=weight * (end - start)
            )


def _closes(kind: str, rest: bytes) -> bool:
    try:
        json.loads((b'{"data":[' if kind == "squad" else b"[") + rest)
    except (ValueError, RecursionError):
        return False
    return True


def _broken(window: Window, reading: Reading, offset: int, cause: str) -> Exception:
    check_window(window, offset + 1)
    if has_changed(reading.input):
        return changed(reading.input)
    return InputError(f"{reading.input.name}, from byte {offset:,} on: {cause}. Mend the file, or copy it again.")


def parse(body: memoryview, chunk: Chunk, parsing: Parsing) -> Samples:
    kind, edges = chunk.detail
    view = np.frombuffer(body, np.uint8)
    newlines = places(view, ord("\n"))
    skipped = len(view) + int(edges[0])
    view, edges = view[skipped : len(view) + edges[-1]].copy(), edges - edges[0]
    if kind != "objects":
        view[edges[1:] - 1] = ord("\n")
    starts, ends = trimmed(view, edges[:-1], edges[1:])
    starts, ends = starts[ends > starts], ends[ends > starts]
    lines = np.searchsorted(newlines, starts + skipped)
    if kind == "squad":
        return squad.parse_articles(decode_all(view, starts, ends), lines, len(newlines), parsing)
    samples = parse_values(view, starts, ends, lines, len(newlines), parsing)
    # The whole array may be on one line.
    offsets = starts + (chunk.end - len(body) + skipped)
    samples.bad = {number: f"from byte {offsets[number]:,}, {reason}" for number, reason in samples.bad.items()}
    return samples
