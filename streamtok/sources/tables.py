"""Read any table as chunks of rows. Each travels as a small Arrow stream of the needed columns.

A position's `records` counts the rows that are done. Its offset and digest cover the whole file from the first row
on; for a table that cannot be read again, they count and hash the rows themselves.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from streamtok import digest
from streamtok.columns import POOL
from streamtok.errors import ArchiveError, InputError, TooLargeError, UsageError
from streamtok.options import Content
from streamtok.ragged import offsets_of
from streamtok.records import Input, Position, Reading
from streamtok.sources import names, sniff
from streamtok.sources.chunks import Chunk, Cutting
from streamtok.sources.feeds import TableFeed
from streamtok.sources.fields import needed_fields, no_such_field
from streamtok.sources.identity import HEAD_BYTES, head_hash
from streamtok.sources.stored import changed, has_changed, open_stored
from streamtok.sources.streams import another_stream
from streamtok.sources.table_types import Table, column_at, made_plain, plain_type, row_sizes, type_at
from streamtok.sources.windows import open_window
from streamtok.units import GIB, MIB

_SLICE_ROWS = 1 << 15
_PIPE_BATCH_BYTES = 32 * MIB


class _FedTable:
    def __init__(self, feed: TableFeed) -> None:
        self.schema, self._feed = feed.schema, feed

    def measure(self, paths: list[str]) -> tuple[int, int]:
        return self._feed.size, 0

    def batches(self, paths: list[str], skip: int, task_bytes: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        return ((batch, 0) for batch in self._feed.batches())

    def release(self) -> None:
        pass


@contextmanager
def _opened(found: Input, content: Content, feeds: Mapping[str, Any], memory: int) -> Iterator[Table | None]:
    """None for an empty file."""
    if isinstance(feed := feeds.get(found.name), TableFeed):
        yield _FedTable(feed)
        return
    name = names.declared_format(found, content)
    if names.compression_of(found.name):
        raise UsageError(f"{found.name}: a table is read in place, and has its own compression. Decompress it first.")
    with open_stored(found, feeds, jumps=True) as file:
        head = file.peek(HEAD_BYTES)  # type: ignore[attr-defined]
        sniff.refuse_pointer(found.name, head)
        try:
            yield names.module_of(name).open_table(file, found, head, memory) if head else None
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):
                raise
            cause = " ".join(str(error).split())[:200].rstrip(".")
            raise ArchiveError(
                f"{found.name}: the {name.title()} file is cut short or corrupt ({cause}). Copy or download it again."
            ) from None


def _paths(name: str, schema: pa.Schema, content: Content) -> list[str]:
    """The columns to read. One that is only kept may be missing, like a field of JSON."""
    paths = list(schema.names) if content.chat else []
    for option, path in needed_fields(content):
        if type_at(schema, path) is not None:
            paths.append(path)
        elif schema.names.count(path) > 1:
            raise InputError(f'{name} has several columns named "{path}". Rename all but one.')
        elif option != "--keep":
            texts = [field.name for field in schema if "string" in str(field.type)]
            raise InputError(f"{name}: {no_such_field(option, path, schema.names, texts)}.")
    return [path for path in dict.fromkeys(paths) if type_at(schema, path) is not None]


def kept_types(found: Input, content: Content, feeds: Mapping[str, Any]) -> pa.Schema | None:
    feed = feeds.get(found.name)
    with getattr(feed, "recording", nullcontext)(), _opened(found, content, feeds, GIB) as table:
        if table is None or not table.schema.names:
            return None
        for path in content.keep:
            if type_at(table.schema, path) is None:
                raise UsageError(f"{found.name}: {no_such_field('--keep', path, table.schema.names)}.")
        kinds = [plain_type(type_at(table.schema, path)) for path in content.keep]
    kinds = [pa.string() if kind == pa.null() else kind for kind in kinds]
    return pa.schema(list(zip(content.keep, kinds, strict=True)))


def estimate(reading: Reading, content: Content) -> tuple[int | None, int]:
    """Roughly the text, and the memory that reading takes."""
    found = reading.input
    if found.once:
        return None if found.size < 0 else found.size, 0 if found.name.startswith(names.TABLE) else _PIPE_BATCH_BYTES
    with _opened(found, content, {}, 1 << 62) as table:
        return table.measure(_paths(found.name, table.schema, content)) if table and table.schema.names else (0, 0)


def read_chunks(reading: Reading, cutting: Cutting) -> Iterator[Chunk]:
    found, position = reading.input, reading.source.position
    name = names.declared_format(found, cutting.content)
    start, head = position.offset, reading.source.head
    size, gain, file_head = (0, 0, 0) if found.once else _identify(reading, cutting.content)
    stored = 0
    with _opened(found, cutting.content, cutting.feeds, cutting.reader_bytes) as table:
        runs = _runs(table, found, cutting, 0 if found.once else position.records)
        for rows, text_bytes, share in _after_converted(runs, found.name, position) if found.once else runs:
            if found.once:
                end, gain = start + rows.num_rows, _row_digest(rows, start)
            else:
                end, head = size, file_head
            before, stored = stored, max(stored, int(share * found.size))
            # Rows count as unchecked to the end: a file that is fetched again whole would not be known as this one.
            yield Chunk(
                reading,
                name,
                start,
                end,
                _serialized(rows),
                head,
                stored_bytes=stored - before,
                checked=None if found.once else 0,
                detail=gain,
                text_bytes=text_bytes,
            )
            start, gain = end, 0
            del rows
    if has_changed(found):
        raise changed(found)
    rest = 0 if found.once else found.size - stored
    yield Chunk(reading, name, start, start, None, head, stored_bytes=rest, last=True, complete=True)


def _identify(reading: Reading, content: Content) -> tuple[int, int, int]:
    """The size of the content, what its digest has yet to gain, and the hash of its head."""
    found, source = reading.input, reading.source
    with open_window(found, content) as window:
        first_bytes = window.read(0, HEAD_BYTES)
        if source.head and source.head != head_hash(first_bytes, source.position.offset):
            raise changed(found)
        end, gain = source.position.offset, 0
        while (start := digest.block_start(end)) + len(data := window.read(start, start + MIB)) > end:
            end, gain = start + len(data), digest.add(gain, digest.gain(data, end))
            window.release(digest.block_start(end))
    return end, gain, head_hash(first_bytes, end)


Run = tuple[pa.RecordBatch, int, float]  # rows, their bytes, and the share of the file that is read with them


def _runs(table: Table | None, found: Input, cutting: Cutting, skip: int) -> Iterator[Run]:
    if table is None or not table.schema.names:
        return
    paths = _paths(found.name, table.schema, cutting.content)
    step = min(cutting.task_bytes, cutting.record_bytes)
    done = 0.0
    for batch, share in table.batches(paths, skip, step):
        batch = pa.RecordBatch.from_arrays([column_at(batch, path) for path in paths], paths)
        for first in range(0, batch.num_rows, _SLICE_ROWS):
            part = batch.slice(first, _SLICE_ROWS)
            running = offsets_of(row_sizes(part))
            low = 0
            while low < part.num_rows:
                high = max(low + 1, int(np.searchsorted(running, running[low] + step, "right")) - 1)
                if (size := int(running[high] - running[low])) > cutting.record_bytes:
                    raise TooLargeError("a record", size)
                yield made_plain(part.slice(low, high - low)), size, done + (share - done) * (first + high) / len(batch)
                table.release()
                low = high
            del part
        done = share
        del batch


def _after_converted(runs: Iterator[Run], name: str, position: Position) -> Iterator[Run]:
    done = total = 0
    for rows, size, share in runs:
        if known := min(position.offset - done, rows.num_rows):
            total = digest.add(total, _row_digest(rows.slice(0, known), done))
            done += known
        if known < rows.num_rows:
            if total != position.digest:
                break
            yield rows.slice(known), size, share
    if (done, total) != (position.offset, position.digest):
        raise another_stream(name, f"does not begin with the {position.records:,} rows converted from it")


def _row_digest(rows: pa.RecordBatch, first: int) -> int:
    """Of the values, however they are batched."""
    total = 0
    for place, column in enumerate(rows.columns):
        if column.type in (pa.string(), pa.large_string()):
            values = column.view(pa.binary() if column.type == pa.string() else pa.large_binary()).to_pylist()
            values = [b"\xff" if value is None else value for value in values]
        else:  # Python's own times would import pandas
            values = (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()
            values = [ascii(value).encode() for value in values]
        total += sum(map(xxh3_64_intdigest, values, count(first + (place << 48))))
    return digest.add(total)


def _serialized(rows: pa.RecordBatch) -> pa.Buffer:
    """A pickled slice would carry all of its batch."""
    size = pa.ipc.get_record_batch_size(rows) + rows.schema.serialize().size + 8
    buffer = pa.allocate_buffer(size, memory_pool=POOL)
    with pa.ipc.new_stream(sink := pa.FixedSizeBufferWriter(buffer), rows.schema) as writer:
        writer.write_batch(rows)
    return buffer.slice(0, sink.tell())
