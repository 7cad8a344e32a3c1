"""Inputs that can be read only once: standard input, pipes and Python objects."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, TYPE_CHECKING, Any

from streamtok.errors import UsageError
from streamtok.options import Content
from streamtok.sources import names
from streamtok.sources.archives import PIECE_BYTES
from streamtok.units import MIB

if TYPE_CHECKING:
    import pyarrow as pa

_DATASET_ROWS = 256


class ByteFeed:
    """What is read while it is `recording` is given again to whoever opens it next."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._tape: IO[bytes] | None = None
        self._records = False

    @contextmanager
    def recording(self) -> Iterator[None]:
        from tempfile import SpooledTemporaryFile

        self._tape = self._tape or SpooledTemporaryFile(MIB)  # noqa: SIM115
        self._records = True
        yield

    def open(self) -> io.RawIOBase:
        records, self._records = self._records, False
        return _PieceFile(self._from_the_start(records))

    def _from_the_start(self, records: bool) -> Iterator[bytes]:
        if self._tape:
            self._tape.seek(0)
            while piece := self._tape.read(PIECE_BYTES):
                yield piece
            if not records:
                self._tape.close()
        for piece in self._pieces:
            if records and self._tape:
                self._tape.write(piece)
            yield piece


class _PieceFile(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")
        self._offset = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        self._offset += count
        return count


class TableFeed:
    def __init__(self, batches: Callable[[], Iterable[pa.RecordBatch]], schema: pa.Schema, size: int = -1) -> None:
        self.batches, self.schema, self.size = batches, schema, size


def pipe_feed(path: str) -> ByteFeed:
    def pieces() -> Iterator[bytes]:
        # Unbuffered, or a signal would wait for the pipe to fill the buffer.
        with open(sys.stdin.fileno() if path == "-" else path, "rb", buffering=0, closefd=path != "-") as file:
            while piece := file.read(PIECE_BYTES):
                yield piece

    return ByteFeed(pieces())


def is_table_object(item: Any) -> bool:
    return hasattr(item, "__arrow_c_stream__") or hasattr(item, "to_batches") or _is_dataset(item)


def object_feed(item: Any, content: Content) -> tuple[str, ByteFeed | TableFeed]:
    """The start of the input's name, and its feed."""
    if is_table_object(item):
        return names.TABLE, _table_feed(item)
    if isinstance(item, Mapping | bytes | io.IOBase) or not isinstance(item, Iterable):
        hint = " Pass one of its splits, or an iterator of records." if isinstance(item, Mapping) else ""
        raise UsageError(
            f"an input of type {type(item).__name__} is not a path, an iterator of strings or dicts, or a table.{hint}"
        )
    return names.ITERATOR, ByteFeed(_json_lines(item, content))


def _is_dataset(item: Any) -> bool:
    datasets = sys.modules.get("datasets")
    return isinstance(item, getattr(datasets, "Dataset", ()))


def _table_feed(item: Any) -> TableFeed:
    import pyarrow as pa

    if _is_dataset(item):  # its own table knows nothing of a filter, a selection or a shuffle
        parts = item.with_format("arrow").iter(_DATASET_ROWS)
        batches = (batch for part in parts for batch in part.combine_chunks().to_batches())
        return TableFeed(lambda: batches, item.data.schema, item.data.nbytes)
    if hasattr(item, "to_batches"):
        return TableFeed(item.to_batches, item.schema, getattr(item, "nbytes", -1))
    reader = pa.RecordBatchReader.from_stream(item)
    return TableFeed(lambda: reader, reader.schema)


def _json_lines(items: Iterable[Any], content: Content) -> Iterator[bytes]:
    """As JSONL, the items are cut, parsed and recognised again like any other stream."""
    import json

    from streamtok.sources.fields import needed_fields, text_fields

    encode = json.JSONEncoder(default=_as_json, skipkeys=True, check_circular=False).encode
    paths = [path for _, path in needed_fields(content)]
    roots = list(dict.fromkeys(chain(paths, (path.partition(".")[0] for path in paths))))
    texts = [path for _, path in text_fields(content)]
    items = iter(items)
    first = list(islice(items, 1))
    if first and isinstance(first[0], os.PathLike):
        raise UsageError("an iterator gives the texts themselves, not their files. Pass the paths as a list.")
    lines: list[str] = []
    size = 0
    for item in chain(first, items):
        if isinstance(item, str):
            item = {content.field: item}
        elif isinstance(item, Mapping) and not content.chat:
            # Other fields may be large, or no JSON at all. Without the text, they show what the record does have.
            has_texts = all(path in item or path.partition(".")[0] in item for path in texts)
            item = {name: item[name] for name in roots if name in item} if has_texts else item
        try:
            lines.append(encode(item))
        except RecursionError:
            lines.append("[" * 1000 + "]" * 1000)  # a bad record, for the same reason
        size += len(lines[-1])
        if size >= PIECE_BYTES:
            yield "\n".join([*lines, ""]).encode()
            lines, size = [], 0
    if lines:
        yield "\n".join([*lines, ""]).encode()


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    return {"python type": type(value).__name__}
