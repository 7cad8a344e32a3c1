"""The way in for the pipeline: read a file as chunks, and parse a chunk, whatever its format."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from streamtok import digest
from streamtok.errors import ArchiveError, InputChangedError, UsageError
from streamtok.options import Content
from streamtok.records import Input, Reading, Source
from streamtok.sources import names
from streamtok.sources.chunks import Chunk, Cutting, FileSpan, Parsing
from streamtok.sources.delimited import NEWLINE, Cutter, Terminator
from streamtok.sources.identity import HEAD_BYTES, head_hash
from streamtok.sources.terminators import PARAGRAPH, text_terminator
from streamtok.sources.windows import PlainWindow, has_changed, is_plain, open_window, reader_bytes

if TYPE_CHECKING:
    import pyarrow as pa

    from streamtok.samples import Samples


def format_of(found: Input, content: Content) -> str:
    return content.format or names.format_of(found.name) or "text"


def terminator_of(found: Input, content: Content) -> Terminator | None:
    """None unless the file is a run of terminated records, which can be read from any record on."""
    return {"text": text_terminator(content), "jsonl": NEWLINE}.get(format_of(found, content))


def can_read_while_written(found: Input, content: Content) -> bool:
    return is_plain(found, content) and terminator_of(found, content) is not None


def kept_schema(readings: Iterable[Reading], content: Content, feeds: Mapping[str, Any]) -> pa.Schema | None:
    """The types of the `--keep` columns, for a new dataset."""
    if not content.keep:
        return None
    import pyarrow as pa
    from dataclasses import replace
    from streamtok.sources import fields, kept

    records = []
    for reading in readings:
        for chunk in read_chunks(reading, Cutting(content, 1 << 18, 1 << 26, 1 << 31, lambda _: None, feeds)):
            if chunk.payload is not None and len(records) < 1000:
                records += parse(chunk, Parsing(replace(content, chat=True, pair_field=None, answers_field=None)))[0].values
            if len(records) >= 1000:
                break
    return pa.schema([(path, kept.infer_type(fields.column_of(records[:1000], path))) for path in content.keep])


def read_chunks(reading: Reading, cutting: Cutting) -> Iterator[Chunk]:
    """The file from the reading's position on. The last chunk is empty, and marked as the last."""
    found, content, position = reading.input, cutting.content, reading.source.position
    name = format_of(found, content)
    terminator = terminator_of(found, content)
    assert terminator
    find_cut = None
    if name == "text":
        if content.pair_field or content.chat or content.keep:
            raise UsageError(f"{found.name} is read as plain text, which has no fields. Pass --format if it is not.")
        find_cut = import_module("streamtok.sources.text").cut_finder(content, cutting.find_cut)

    def being_written() -> bool:
        return can_read_while_written(found, content) and (found.young or has_changed(found))

    try:
        with open_window(found, content, cutting.reader_bytes) as window:
            first_bytes = window.read(0, HEAD_BYTES)
            if reading.source.head and reading.source.head != head_hash(first_bytes, position.offset):
                raise InputChangedError(found.path)
            if isinstance(window, PlainWindow) and reading.stop is not None:
                window.size = reading.stop
            end = position.offset
            stored = window.stored_offset(end)
            for stretch in Cutter(window, terminator, cutting, find_cut).stretches(reading, being_written):
                end = stretch.end
                payload = window.payload(digest.block_start(stretch.start), end)
                before, stored = stored, window.stored_offset(end)
                yield Chunk(
                    reading,
                    name,
                    payload=payload,
                    head=head_hash(first_bytes, end),
                    stored_bytes=stored - before,
                    checked=window.checked,
                    **stretch._asdict(),
                )
            complete = not isinstance(window, PlainWindow) or end == found.size
            yield Chunk(reading, name, end, end, None, head_hash(first_bytes, end), last=True, complete=complete)
    except ArchiveError:
        if has_changed(found):
            raise InputChangedError(found.path) from None
        raise


def parse(chunk: Chunk, parsing: Parsing) -> tuple[Samples, int]:
    """The samples of a chunk that has a payload, and what it adds to its file's digest."""
    data = chunk.payload.read() if isinstance(chunk.payload, FileSpan) else chunk.payload
    assert data is not None
    body = memoryview(data)[chunk.start - digest.block_start(chunk.start) :]
    if chunk.start == 0 and data.startswith(codecs.BOM_UTF8):
        body = body[len(codecs.BOM_UTF8) :]
    samples = import_module(f"streamtok.sources.{chunk.format}").parse(body, chunk, parsing)
    return samples, digest.gain(data, chunk.start)


def check_through(found: Input, content: Content, offset: int) -> None:
    """Raise `ArchiveError` unless the checksums that cover the content up to `offset` pass."""
    with open_window(found, content) as window:
        at = 0
        while window.checked is not None and window.checked < offset:
            at += 1 << 20
            window.release(at)
            if not window.read(at, at + 1):
                return


def growth(found: Input, source: Source, content: Content) -> Literal["ended", "extended", "undecided"]:
    """What the content that follows did to the converted last record, which had no terminator."""
    terminator = terminator_of(found, content)
    assert source.loose_start
    if terminator is None or terminator.pattern is None:
        return "extended"
    start = max(source.loose_start.offset, source.position.offset - terminator.longest)
    old = source.position.offset - start
    with open_window(found, content) as window:
        window.release(start)
        data = window.read(start, source.position.offset + 2 * terminator.longest)
    if match := terminator.pattern.search(data):
        # Half a separator was converted as text; but a paragraph's own last newline was not.
        ended = not data[old : match.start()].strip(b"\r") if terminator is PARAGRAPH else match.start() == old
        return "ended" if ended else "extended"
    return "undecided" if terminator is PARAGRAPH and not data[old:].strip() else "extended"


def is_unfinished(found: Input, source: Source) -> bool:
    """Whether records remain although the source's digest covers all of the content."""
    return source.position.inside


def line_word(found: Input, content: Content) -> str:
    """What `Samples.lines` counts in this file."""
    return "line"


def estimate(reading: Reading, content: Content) -> tuple[int | None, int | None, int]:
    """The stored bytes and roughly the text that remain (None if unknown), and the memory that the reader needs."""
    found, done = reading.input, reading.source.position.offset
    if is_plain(found, content):
        left = (found.size if reading.stop is None else reading.stop) - done
        return left, left, 0
    return found.size, max(found.size, 4 * found.size - done), reader_bytes(found)
