"""Plain text: a sample is a line, a paragraph, the file, or what a separator ends."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

import numpy as np

from streamtok.errors import UsageError
from streamtok.options import Content
from streamtok.ragged import Array, Ragged, places
from streamtok.records import Reading
from streamtok.samples import Samples
from streamtok.sources.chunks import Chunk, Cutting, Parsing
from streamtok.sources.delimited import Cutter, Stretch
from streamtok.sources.sniff import refuse_bare_returns, refuse_json_as_text
from streamtok.sources.terminators import BLANK_LINE, text_terminator
from streamtok.sources.utf8 import encoding_problem, is_utf8
from streamtok.sources.windows import Window

_LEADING_BLANK_LINES = re.compile(rb"\A(?:%s\n)+" % BLANK_LINE)
# Bytes that a whitespace character can start with, and end with.
_SPACES = [chr(point).encode() for point in range(0x3001) if chr(point).isspace()]
_STARTS_SPACE = np.bincount([space[0] for space in _SPACES], minlength=256).astype(bool)
_ENDS_SPACE = np.bincount([space[-1] for space in _SPACES], minlength=256).astype(bool)


def stretches(window: Window, head: bytes, reading: Reading, cutting: Cutting) -> Iterator[Stretch]:
    name, content = reading.input.name, cutting.content
    refuse_json_as_text(name, head, content)
    if not content.separator and content.unit != "file":
        refuse_bare_returns(name, head, r"Pass --separator '\r' to split there, or --separator '\n' not to")
    if head and (content.pair_field or content.chat or content.keep):
        raise UsageError(f"{name} is read as plain text, which has no fields. Pass --format if it is not.")
    return Cutter(window, text_terminator(content), cutting, cut_finder(content, cutting.find_cut)).stretches(reading)


def cut_finder(content: Content, find_cut: Callable[[bytes], int | None]) -> Callable[[bytes], int | None] | None:
    """Find safe cuts in raw content, judging each by the text that the tokenizer will see."""
    if content.offsets:
        return None
    keeps_crlf = text_terminator(content).pattern is None

    def find(window: bytes) -> int | None:
        # What lies at the window's edges may not belong to the sample: a BOM, blank lines, half of a CRLF.
        inner = window.lstrip(b"\xef\xbb\xbf").lstrip()
        text = inner.rstrip() if keeps_crlf else inner.rstrip().replace(b"\r\n", b"\n")
        cut = find_cut(text)
        if not cut or not text.decode(errors="ignore").strip():
            return None
        for line_end in () if keeps_crlf else re.finditer(b"\r\n", inner):
            if line_end.start() >= cut:
                break
            cut += 1
        return len(window) - len(inner) + cut

    return find


def parse(body: memoryview, chunk: Chunk, parsing: Parsing) -> Samples:
    content, data = parsing.content, bytes(body)
    whole_file = text_terminator(content).pattern is None
    if not whole_file and b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    valid = is_utf8(data)
    if content.unit == "line" and not content.separator and valid and not chunk.long:
        return _lines(data)

    texts, bad = [], {}
    lines: list[int] = []
    line = at = 0
    for start, text in [(0, data)] if whole_file else _split(data, chunk, content):
        is_piece = not (chunk.opens and chunk.closes)
        if not is_piece and (not text if whole_file else _is_blank(text)):
            continue
        line += data.count(b"\n", at, start)
        at = start
        problem = None if valid else encoding_problem(text)
        if problem:
            bad[len(lines)] = problem[1]
            lines.append(line + problem[0])
        else:
            texts.append(text)
            lines.append(line)
    line_count = line + data.count(b"\n", at)
    return Samples(np.array(lines, np.int64), line_count, Ragged.from_bytes(texts), bad=bad)


def _is_blank(text: bytes) -> bool:
    return not text or bool(
        _STARTS_SPACE[text[0]] and _ENDS_SPACE[text[-1]] and text.decode(errors="replace").isspace()
    )


def _lines(data: bytes) -> Samples:
    """The common case, with no Python step for each line."""
    view = np.frombuffer(data, np.uint8)
    newlines = places(view, ord("\n"))
    starts, ends = np.append(0, newlines + 1), np.append(newlines, len(data))
    lines: Array = np.flatnonzero(ends > starts)
    starts, ends = starts[lines], ends[lines]
    suspects = np.flatnonzero(_STARTS_SPACE[view[starts]] & _ENDS_SPACE[view[ends - 1]])
    bounds = zip(suspects.tolist(), starts[suspects].tolist(), ends[suspects].tolist(), strict=True)
    blank = [index for index, start, end in bounds if data[start:end].decode().isspace()]
    if blank:
        spans = zip([0, *ends[blank].tolist()], [*starts[blank].tolist(), len(data)], strict=True)
        data = b"".join([data[start:end] for start, end in spans])
    text = Ragged.from_lengths(np.frombuffer(data.replace(b"\n", b""), np.uint8), np.delete(ends - starts, blank))
    return Samples(np.delete(lines, blank), len(newlines), text)


def _split(data: bytes, chunk: Chunk, content: Content) -> list[tuple[int, bytes]]:
    """Each sample's offset and text."""
    pattern = text_terminator(content).pattern
    assert pattern
    matches = [match.span() for match in pattern.finditer(data)]
    starts = [0, *(end for _, end in matches)]
    ends = [*(start for start, _ in matches), len(data)]
    spans = list(zip(starts, ends, strict=True))[: 1 if chunk.long else None]
    if content.unit != "paragraph":
        return [(start, data[start:end]) for start, end in spans]
    samples = []
    for start, end in spans:
        text = data[start:end]
        if chunk.opens and (blank_lines := _LEADING_BLANK_LINES.match(text)):
            start, text = start + blank_lines.end(), text[blank_lines.end() :]
        before, newline, last_line = text.rpartition(b"\n")
        samples.append((start, before if chunk.closes and newline and not last_line.strip(b" \t") else text))
    return samples
