"""Read the formats that are text underneath, as chunks that are stretches of the content."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from streamtok import digest
from streamtok.errors import InputError, MismatchError
from streamtok.options import Content
from streamtok.records import Input, Reading, Source
from streamtok.sources import names, sniff
from streamtok.sources.chunks import Chunk, Cutting
from streamtok.sources.delimited import NEWLINE, Terminator
from streamtok.sources.identity import head_hash, prefix_digests
from streamtok.sources.stored import changed, has_changed
from streamtok.sources.terminators import CSV_ROW, PARAGRAPH, text_terminator
from streamtok.sources.windows import PlainWindow, Window, encoding_of, open_window

Growth = Literal["ended", "extended", "undecided"]


def true_format(found: Input, content: Content, head: bytes) -> str:
    declared = names.declared_format(found, content)
    if declared not in ("json", "jsonl") or found.name.startswith(names.ITERATOR):
        return declared
    return "jsonl" if sniff.json_layout(head).kind == "lines" else "json"


def read_chunks(reading: Reading, cutting: Cutting) -> Iterator[Chunk]:
    found, content, source = reading.input, cutting.content, reading.source
    with open_window(found, content, cutting.reader_bytes, cutting.feeds) as window:
        head = window.read(0, sniff.SNIFF_BYTES)
        if found.once:
            _pass_converted(window, found, source, content)
        elif source.head and source.head != head_hash(head, source.position.offset):
            raise changed(found)
        if not source.position.offset and encoding_of(found, content) == content.encoding == "utf-8":
            try:
                sniff.refuse_disguise(found.name, head, content)
            except InputError:
                check_window(window, len(head))  # a corrupt archive can give anything
                raise
        if isinstance(window, PlainWindow) and reading.stop is not None:
            window.size = reading.stop
        name = true_format(found, content, head)
        end = source.position.offset
        stored = end if isinstance(window, PlainWindow) else 0
        for stretch in names.module_of(name).stretches(window, head, reading, cutting):
            end = stretch.end
            payload = window.payload(digest.block_start(stretch.start), end)
            before, stored = stored, window.stored_offset(end)
            yield Chunk(
                reading,
                name,
                payload=payload,
                head=head_hash(head, end),
                stored_bytes=stored - before,
                checked=window.checked,
                **stretch._asdict(),
            )
            del payload
        if names.is_url(found.path) and has_changed(found):
            raise changed(found)
        complete = not isinstance(window, PlainWindow) or end == found.size
        yield Chunk(reading, name, end, end, None, head_hash(head, end), last=True, complete=complete)


def check_window(window: Window, offset: int) -> None:
    """Read on until the checksums that cover the content up to `offset` have passed."""
    at = offset
    while window.checked is not None and window.checked < offset:
        window.release(at)
        if not window.read(at, at + 1):
            return
        at += 1 << 20


def growth(window: Window, found: Input, source: Source, content: Content) -> Growth:
    terminator = _record_terminator(found, content)
    assert source.loose_start
    if terminator.pattern is None:
        return "extended"
    start = max(source.loose_start.offset, source.position.offset - terminator.longest)
    old = source.position.offset - start
    window.release(digest.block_start(start))
    data = window.read(start, source.position.offset + 2 * terminator.longest)
    if match := terminator.pattern.search(data):
        # Half a separator, or of a CRLF, was converted as text; but a paragraph's own last newline was not.
        ended = not data[old : match.start()].strip(b"\r") if terminator is PARAGRAPH else match.start() == old
        return "ended" if ended and data[old - 1 : old + 1] != b"\r\n" else "extended"
    return "undecided" if terminator is PARAGRAPH and not data[old:].strip() else "extended"


def another_stream(name: str, how: str) -> MismatchError:
    return MismatchError(
        f"{name} {how}. A rerun must give the same records from the start, and may give more after them. "
        "To add other data, save it as a file and convert that, or convert into a new folder."
    )


def _record_terminator(found: Input, content: Content) -> Terminator:
    return {"text": text_terminator(content), "csv": CSV_ROW}.get(names.declared_format(found, content), NEWLINE)


def _pass_converted(window: Window, found: Input, source: Source, content: Content) -> None:
    """A stream cannot be compared beforehand, so it is compared as it goes by."""
    position = source.position
    if list(prefix_digests(window, [position.offset])) != [(position.offset, position.digest)]:
        raise another_stream(found.name, f"does not begin with the {position.records:,} records converted from it")
    goes_on = source.loose_start and not position.inside and window.read(position.offset, position.offset + 1)
    if goes_on and growth(window, found, source, content) == "extended":
        raise another_stream(found.name, "had ended within a record when it was converted, and now extends that record")
