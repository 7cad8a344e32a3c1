"""What ends a sample in a text file."""

from __future__ import annotations

import re
from functools import cache

from streamtok.options import Content
from streamtok.sources.delimited import NEWLINE, Terminator

_BLANK_LINE_BYTES = 1024
BLANK_LINE = rb"[ \t]{0,%d}" % _BLANK_LINE_BYTES
PARAGRAPH = Terminator(re.compile(rb"\n%s\r?\n" % BLANK_LINE), _BLANK_LINE_BYTES + 4)
CSV_ROW = Terminator(re.compile(rb"\r\n?|\n"), 2)  # outside quotes


def text_terminator(content: Content) -> Terminator:
    if content.separator:
        return _separator(content.separator)
    return {"line": NEWLINE, "paragraph": PARAGRAPH, "file": Terminator(None)}[content.unit]


@cache
def _separator(separator: str) -> Terminator:
    text = separator.replace("\r\n", "\n").encode()
    pattern = re.compile(rb"\r?\n".join(map(re.escape, text.split(b"\n"))))
    overlaps_itself = any(text.endswith(text[:size]) for size in range(1, len(text)))
    return Terminator(pattern, 2 * len(text), local=not overlaps_itself)
