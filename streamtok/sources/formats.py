"""The way in for the pipeline: read a file as chunks, and parse a chunk, whatever its format."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from streamtok import digest
from streamtok.errors import ArchiveError, InputError
from streamtok.options import Content
from streamtok.records import Input, Reading, Source
from streamtok.sources import archives, names, sniff, streams
from streamtok.sources.chunks import Chunk, Cutting, FileSpan, Parsing
from streamtok.sources.delimited import NEWLINE, Terminator
from streamtok.sources.names import is_table as is_table
from streamtok.sources.stored import changed, has_changed, is_local, open_stored
from streamtok.sources.terminators import text_terminator
from streamtok.sources.windows import is_plain, open_window
from streamtok.units import MIB

if TYPE_CHECKING:
    import pyarrow as pa

    from streamtok.samples import Samples

_URL_BUFFER_BYTES = 16 * MIB
_UNSEEN_READER_BYTES = 10 * MIB  # holds what zstd and xz need at their usual levels


def format_of(found: Input, content: Content) -> str:
    """A local file of JSON is opened, to see whether it has a record a line."""
    declared = names.declared_format(found, content)
    if declared in ("json", "jsonl") and is_plain(found, content):
        with suppress(OSError), open(found.path, "rb", buffering=0) as file:  # noqa: PTH123
            return streams.true_format(found, content, file.read(sniff.SNIFF_BYTES))
    return declared


def terminator_of(found: Input, content: Content) -> Terminator | None:
    """None unless the file is a run of terminated records, which can be read from any record on."""
    return {"text": text_terminator(content), "jsonl": NEWLINE}.get(format_of(found, content))


def can_read_while_written(found: Input, content: Content) -> bool:
    return is_plain(found, content) and terminator_of(found, content) is not None


def is_costly_to_read(found: Input, content: Content) -> bool:
    """Whether a worker could read the file, and would take real work off the parent by doing so."""
    return is_local(found) and (not is_plain(found, content) or names.FORMATS[format_of(found, content)].costly)


def kept_schema(readings: Iterable[Reading], content: Content, feeds: Mapping[str, Any]) -> pa.Schema | None:
    """The types of the `--keep` columns, for a new dataset."""
    if not content.keep:
        return None
    from streamtok.sources.kept_types import find_types

    return find_types(readings, content, feeds)


def read_chunks(reading: Reading, cutting: Cutting) -> Iterator[Chunk]:
    """The file from the reading's position on. The last chunk is empty, and marked as the last."""
    try:
        if is_table(reading.input, cutting.content):
            from streamtok.sources import tables

            yield from tables.read_chunks(reading, cutting)
        else:
            yield from streams.read_chunks(reading, cutting)
    except ArchiveError:
        if has_changed(reading.input):
            raise changed(reading.input) from None
        raise


def parse(chunk: Chunk, parsing: Parsing) -> tuple[Samples, int]:
    """The samples of a chunk that has a payload, and what it adds to its file's digest."""
    data = chunk.payload.read() if isinstance(chunk.payload, FileSpan) else chunk.payload
    assert data is not None
    if names.FORMATS[chunk.format].table:
        from streamtok.sources import table_rows

        return table_rows.parse(data, parsing), chunk.detail
    body = memoryview(data)[chunk.start - digest.block_start(chunk.start) :]
    if chunk.start == 0 and data.startswith(codecs.BOM_UTF8):
        body = body[len(codecs.BOM_UTF8) :]
    return names.module_of(chunk.format).parse(body, chunk, parsing), digest.gain(data, chunk.start)


def check_through(found: Input, content: Content, offset: int) -> None:
    """Raise `ArchiveError` unless the checksums that cover the content up to `offset` pass."""
    with open_window(found, content) as window:
        streams.check_window(window, offset)


def growth(found: Input, source: Source, content: Content) -> streams.Growth:
    """What the content that follows did to the converted last record, which had no terminator."""
    with open_window(found, content) as window:
        return streams.growth(window, found, source, content)


def is_unfinished(found: Input, source: Source) -> bool:
    """Whether records may remain although the source's digest covers all of the content."""
    # A table's digest covers the whole file from its first row on, and the name alone need not say that it is one.
    return source.position.inside or (not source.complete and source.loose_start is None)


def line_word(found: Input, content: Content) -> str:
    """What `Samples.lines` counts in this file."""
    return "row" if is_table(found, content) else "item" if found.name.startswith(names.ITERATOR) else "line"


def estimate(reading: Reading, content: Content) -> tuple[int | None, int | None, int]:
    """The stored bytes and roughly the text that remain (None if unknown), and the memory that the reader needs."""
    found, done = reading.input, reading.source.position.offset
    stored = None if found.size < 0 else found.size
    reader = _URL_BUFFER_BYTES if names.is_url(found.path) else 0
    if is_table(found, content):
        from streamtok.sources import tables

        with suppress(InputError):  # reading it will say why, in its turn
            text, needed = tables.estimate(reading, content)
            return None if found.once else stored, text, reader + needed
        return stored, stored, reader
    if is_plain(found, content):
        left = (found.size if reading.stop is None else reading.stop) - done
        return left, left, 0
    compression = names.compression_of(found.name)
    if compression and found.once:
        reader += _UNSEEN_READER_BYTES
    elif compression:
        with open_stored(found, jumps=True) as file:
            reader += archives.reader_bytes(file, compression, can_jump=is_local(found))
    text = stored and max(stored, (4 if compression else 1) * stored - done)
    return stored, text, reader
