"""CSV and TSV with a header. A cell is its exact text: nothing is read as a number or as null.

A quote opens a cell only at its start, and is doubled within it. Elsewhere it is a character like any other.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamtok.errors import InputError
from streamtok.ragged import Array, Ragged, places
from streamtok.records import Reading
from streamtok.samples import Samples
from streamtok.sources.chunks import Chunk, Cutting, Parsing
from streamtok.sources.csv_header import Header, find_header
from streamtok.sources.delimited import Stretch
from streamtok.sources.fields import BadRecord, needed_fields, samples_from_records, text_fields
from streamtok.sources.scanning import scanned
from streamtok.sources.stored import changed, has_changed
from streamtok.sources.streams import check_window
from streamtok.sources.utf8 import encoding_problem, is_utf8
from streamtok.sources.windows import Window

_QUOTE, _CR = b'"\r'


def live_quotes(view: Array, header: Header) -> Array:
    """The quotes that open and close cells, in turns. A doubled one closes and opens again."""
    quotes = np.flatnonzero(view == _QUOTE)
    before = view[quotes - 1]
    starts_cell = (quotes == 0) | (before == header.delimiter) | (before == header.newline)
    if (starts_cell | (before == _QUOTE))[::2].all():
        return quotes
    live: list[int] = []
    for place, can_open in zip(quotes.tolist(), starts_cell.tolist(), strict=True):
        if can_open or len(live) & 1 or (live and live[-1] == place - 1):
            live.append(place)
    return np.array(live, np.int64)


def _unquoted(places: Array, quotes: Array) -> Array:
    outside: Array = places[np.searchsorted(quotes, places) & 1 == 0]
    return outside


class Scanner:
    def __init__(self, header: Header) -> None:
        self._header = header
        self.state = b""  # the shortest start of a row that leaves a reader where the last block did

    def __call__(self, block: bytes) -> Array:
        if not block:
            return np.empty(0, np.int64)
        lead = len(self.state)
        view = np.frombuffer(self.state + block, np.uint8)
        quotes = live_quotes(view, self._header)
        if len(quotes) & 1:
            self.state = b'"'
        elif len(quotes) and quotes[-1] == len(view) - 1:
            self.state = b'""'
        else:
            self.state = b"" if block[-1] in (self._header.delimiter, self._header.newline) else b"x"
        return np.add(_unquoted(places(view, self._header.newline), quotes), 1 - lead)


def stretches(window: Window, head: bytes, reading: Reading, cutting: Cutting) -> Iterator[Stretch]:
    found, resumed = reading.input, reading.source.position.offset
    try:
        header = find_header(found.name, head, cutting.content)
    except InputError:
        check_window(window, len(head))
        raise
    if header is None:
        yield from [Stretch(resumed, len(head), terminated=False)] if resumed < len(head) else []
        return
    first = max(resumed, header.end)
    scanner = Scanner(header)
    for start, end, ends in scanned(window, resumed, first, cutting, scanner):
        if not len(ends) and end > start:
            if has_changed(found):
                raise changed(found)
            if scanner.state == b'"':
                raise InputError(
                    f"{found.name}: a quote in the row from byte {max(start, first):,} is never closed. "
                    "Mend it, or copy the file again if it is cut short."
                )
        if end > start:
            yield Stretch(start, end, terminated=len(ends) > 0, detail=(header, end - max(start, first)))


def parse(body: memoryview, chunk: Chunk, parsing: Parsing) -> Samples:
    content = parsing.content
    header, size = chunk.detail or (Header([], ord(","), ord("\n"), 0), 0)
    newlines = places(np.frombuffer(body, np.uint8), header.newline)
    rows = _Rows(bytes(body[len(body) - size :]), header)
    lines = np.searchsorted(newlines, rows.starts + len(body) - size)
    if len(lines) and not (content.chat or content.answers_field or content.keep):
        texts = [Ragged.from_bytes(rows.cells(header.names.index(path))) for _, path in text_fields(content)]
        return Samples(lines, len(newlines), texts[0], texts[1] if len(texts) > 1 else None, bad=rows.bad)
    wanted = {path for _, path in needed_fields(content)}
    columns = {name: rows.cells(place) for place, name in enumerate(header.names) if content.chat or name in wanted}
    good = (dict(zip(columns, map(bytes.decode, cells), strict=True)) for cells in zip(*columns.values(), strict=True))
    records: list[Any] = [BadRecord(rows.bad[row]) if row in rows.bad else next(good) for row in range(len(lines))]
    return samples_from_records(records, lines, len(newlines), parsing)


class _Rows:
    """The rows of a run that are not empty, and the cells of those that are sound."""

    def __init__(self, data: bytes, header: Header) -> None:
        self._data = data
        view = self._view = np.frombuffer(data, np.uint8)
        quotes = live_quotes(view, header)
        breaks = _unquoted(places(view, header.newline), quotes)
        starts, ends = np.append(0, breaks + 1), np.append(breaks, len(data))
        starts, ends = starts[ends > starts], ends[ends > starts]
        for _ in range(2):  # CRLF, or CR CR LF
            ends -= (view[ends - 1] == _CR) & (ends > starts)
        blank = b" \t\r" + bytes([header.delimiter])
        suspects = np.flatnonzero(np.isin(view[starts], list(blank))).tolist()
        empty = [row for row in suspects if not data[starts[row] : ends[row]].strip(blank)]
        starts, ends = np.delete(starts, empty), np.delete(ends, empty)

        delimiters = _unquoted(np.flatnonzero(view == header.delimiter), quotes)
        firsts = np.searchsorted(delimiters, starts)
        counts = np.searchsorted(delimiters, ends) - firsts + 1
        named = max((place + 1 for place, name in enumerate(header.names) if name.strip()), default=0)
        self.bad: dict[int, str] = {
            row: f"the row has {counts[row]} cells and the header {len(header.names)}. "
            f"Put a cell that holds {chr(header.delimiter)!r} or a line break in quotes"
            for row in np.flatnonzero((counts < named) | (counts > len(header.names))).tolist()
        }
        closers = quotes[1::2]
        rows = np.searchsorted(starts, closers, "right") - 1
        after = view[np.minimum(closers + 1, len(data) - 1)]
        for row in rows[(after != _QUOTE) & (after != header.delimiter) & (closers + 1 != ends[rows])].tolist():
            self.bad[row] = "a cell that starts with a quote goes on after it closes. Quote it whole, doubling its own"
        for row in () if is_utf8(data) else range(len(starts)):
            if problem := encoding_problem(data[starts[row] : ends[row]]):
                self.bad[row] = problem[1]
        self.starts = starts
        self._delimiters = np.append(delimiters, len(data))
        self._sound = [np.delete(each, list(self.bad)) for each in (starts, ends, firsts)]

    def cells(self, place: int) -> list[bytes]:
        row_starts, row_ends, firsts = self._sound
        starts = (
            np.minimum(self._delimiters.take(firsts + place - 1, mode="clip") + 1, row_ends) if place else row_starts
        )
        ends = np.minimum(self._delimiters.take(firsts + place, mode="clip"), row_ends)
        quoted = (ends > starts) & (self._view.take(starts, mode="clip") == _QUOTE)
        bounds = zip((starts + quoted).tolist(), (ends - quoted).tolist(), quoted.tolist(), strict=True)
        data = self._data
        # Every other part lies between a doubled quote. This is several times as fast as `replace`.
        return [
            b'"'.join(data[start:end].split(b'"')[::2]) if is_quoted else data[start:end]
            for start, end, is_quoted in bounds
        ]
