"""Find a CSV file's header, and with it the delimiter: the first row that names the wanted columns."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice
from typing import NamedTuple

from streamtok.errors import InputError
from streamtok.options import Content
from streamtok.sources.fields import needed_fields, no_such_field, text_fields
from streamtok.sources.names import extension_of
from streamtok.sources.sniff import SNIFF_BYTES

_TITLE_ROWS = 20
_LINE = re.compile(rb"[^\r\n]*(?:\r?\r?\n|\r)|[^\r\n]+")  # CR CR LF is CRLF that Windows has translated again


class Header(NamedTuple):
    names: list[str]  # spelled as the options spell them
    delimiter: int
    newline: int
    end: int  # offset in the content


def find_header(name: str, head: bytes, content: Content) -> Header | None:
    """None if the file holds nothing."""
    if len(head) < SNIFF_BYTES and not head.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n,;"):
        return None
    wanted = text_fields(content) or [("--chat with a column named", "prompt")]
    delimiters = "\t,;|" if extension_of(name) == ".tsv" else ",\t;|"
    tables = [list(islice(_rows(head, delimiter), _TITLE_ROWS)) for delimiter in delimiters]
    matches = [
        (row.end, -len(row.names), preference, number)
        for preference, rows in enumerate(tables)
        for number, row in enumerate(rows)
        if all(_places(row.names, path) for _, path in wanted)
    ]
    if not matches:
        widest = max(
            (row for rows in tables for row in rows[:5]), key=lambda row: (_filled(row), -row.end), default=None
        )
        names = widest.names if widest else []
        option, path = next(((option, path) for option, path in wanted if not _places(names, path)), wanted[0])
        if any("\ufffd" in column for column in names):
            raise InputError(f"{name} line 1: the header is not UTF-8. Pass --encoding with the file's encoding.")
        raise InputError(f"{name}: the header has {no_such_field(option, path, names)}, or add a header row.")
    *_, preference, number = min(matches)
    *above, header = tables[preference][: number + 1]
    # A title is narrower than the table, or set off from it. Anything else may be data.
    set_off = not above or not _filled(above[-1])
    if any(_filled(row) >= max(_filled(header), 2 if set_off else 1) for row in above):
        raise InputError(
            f'{name}: row {number + 1} has a cell "{wanted[0][1]}", but the rows above it may be data. '
            "Remove them if they are a title, or add a header row."
        )
    names = list(header.names)
    for _, path in needed_fields(content) if not content.chat else [*wanted, ("", "completion")]:
        if len(places := _places(header.names, path)) > 1:
            raise InputError(f'{name}: the header has {len(places)} columns named "{path}". Rename all but one.')
        for place in places:
            names[place] = path
    return header._replace(names=names)


def _rows(head: bytes, delimiter: str) -> Iterator[Header]:
    text = head.removeprefix(codecs.BOM_UTF8)
    lines = _LINE.findall(text)[: -1 if len(head) == SNIFF_BYTES else None]
    ends = list(accumulate(map(len, lines), initial=len(head) - len(text)))
    reader = csv.reader((line.decode(errors="replace") for line in lines), delimiter=delimiter)
    with suppress(csv.Error):
        for cells in reader:
            newline = "\r" if lines[reader.line_num - 1].endswith(b"\r") else "\n"
            yield Header(cells, ord(delimiter), ord(newline), ends[reader.line_num])


def _filled(row: Header) -> int:
    return sum(bool(cell.strip()) for cell in row.names)


def _places(names: list[str], wanted: str) -> list[int]:
    """The columns with exactly this name; failing that, with it in any case and between any spaces."""
    exact = [place for place, name in enumerate(names) if name == wanted]
    return exact or [place for place, name in enumerate(names) if name.strip().casefold() == wanted.strip().casefold()]
