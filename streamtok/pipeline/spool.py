"""The results of a file that one worker converts ahead of its turn, kept on disk until the run loop gets there.

Archives can only be read from their start, so reading several at once puts results out of order by whole files:
too much for memory. A spool is only a cache. Every frame has a checksum, a later run or a replacement worker goes
on from its last whole result, and wherever it ends early the run loop reads the rest in the ordinary way.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from streamtok.pipeline.results import Receipt, Result
from streamtok.records import Position, Reading
from streamtok.rows.long import Piece
from streamtok.rows.maker import Made
from streamtok.sources.chunks import Chunk

_FRAME = struct.Struct("<?QQ")  # whether it is a summary, its size, its checksum
_CHUNK_FIELDS = [spec.name for spec in fields(Chunk) if spec.name not in ("reading", "payload", "detail")]


class _Summary(msgspec.Struct):
    """Ends a result. The frames before it are its rows."""

    before: Position
    after: Position
    receipts: list[tuple[dict[str, int | str | bool | None], int, int, int, list[tuple[int, int, str]]]]
    tally: dict[str, int]
    piece: tuple[bytes, str, bool, bool, bool] | None

    @property
    def head(self) -> int:
        return int(self.receipts[-1][0]["head"] or 0)

    @property
    def is_last(self) -> bool:
        return bool(self.receipts[-1][0]["last"])


def spool_path(folder: Path, reading: Reading) -> Path:
    found = reading.input
    return folder / f"spool-{xxh3_64_hexdigest(f'{found.name} {found.size} {found.mtime_ns}'.encode())}"


def continued(reading: Reading, position: Position, head: int) -> Reading:
    return replace(reading, source=replace(reading.source, position=position, head=head))


def fill(path: Path, reading: Reading, convert: Callable[[Reading], Iterator[Result]]) -> None:
    """In a worker: add to the spool what `convert` gives from where the spool ends."""
    with path.open("a+b") as file:
        end = 0
        for summary, _, end in _scan(file, reading.source.position, lambda: False):  # noqa: B007
            if summary.is_last:
                return
            reading = continued(reading, summary.after, summary.head)
        file.truncate(end)
        position = reading.source.position
        for result in convert(reading):
            for batch in result.made.rows:
                _write(file, False, _serialize(batch))
            summary = _summarize(result, position)
            _write(file, True, msgspec.msgpack.encode(summary))
            file.flush()
            position = summary.after


def drain(path: Path, reading: Reading, wait_for_more: Callable[[], bool]) -> Iterator[Result]:
    """In the parent: the spool's results, while it is being filled. `wait_for_more` is False once none can come."""
    with path.open("a+b", buffering=0) as file:
        for summary, batches, _ in _scan(file, reading.source.position, wait_for_more):
            receipts = [
                Receipt(Chunk(reading=reading, payload=None, **chunk), gain, lines, records, list(problems))  # type: ignore[arg-type]
                for chunk, gain, lines, records, problems in summary.receipts
            ]
            piece = summary.piece and Piece(np.frombuffer(summary.piece[0], summary.piece[1]), *summary.piece[2:])
            yield Result(receipts, Made(batches, piece, tally=summary.tally))
            if summary.is_last:
                return


def _scan(
    file: BinaryIO, start: Position, wait_for_more: Callable[[], bool]
) -> Iterator[tuple[_Summary, Iterator[pa.RecordBatch], int]]:
    """Each whole result from `start` on: its summary, its rows, and where it ends in the file."""
    offset, patient = 0, True
    while True:
        found = _result_at(file, offset)
        if found is None:
            if not patient:
                return
            patient = wait_for_more()
            continue
        summary, batches, offset = found
        if summary.before == start:
            start = summary.after
            yield summary, batches, offset


def _result_at(file: BinaryIO, start: int) -> tuple[_Summary, Iterator[pa.RecordBatch], int] | None:
    """None unless it is all there. Rows can outgrow memory, so any batch but the first is read again when wanted."""
    offset = start
    first: list[bytes] = []
    others: list[int] = []
    while frame := _frame_at(file, offset):
        is_summary, data = frame
        if is_summary:
            rest = (_frame_at(file, at)[1] for at in others)  # type: ignore[index]
            batches = (pa.ipc.open_stream(data).read_next_batch() for part in (first, rest) for data in part)
            return msgspec.msgpack.decode(data, type=_Summary), batches, offset + _FRAME.size + len(data)
        first.append(data) if not first else others.append(offset)
        offset += _FRAME.size + len(data)
    return None


def _frame_at(file: BinaryIO, offset: int) -> tuple[bool, bytes] | None:
    end = file.seek(0, 2)
    file.seek(offset)
    if len(header := file.read(_FRAME.size)) < _FRAME.size:
        return None
    is_summary, size, checksum = _FRAME.unpack(header)
    if offset + _FRAME.size + size > end:
        return None
    data = file.read(size)
    return (is_summary, data) if xxh3_64_intdigest(data, is_summary) == checksum else None


def _write(file: BinaryIO, is_summary: bool, data: bytes | pa.Buffer) -> None:
    file.write(_FRAME.pack(is_summary, len(data), xxh3_64_intdigest(data, is_summary)))
    file.write(data)


def _serialize(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _summarize(result: Result, before: Position) -> _Summary:
    after, receipts = before, []
    for receipt in result.receipts:
        after = receipt.advance(after)
        chunk = {name: getattr(receipt.chunk, name) for name in _CHUNK_FIELDS}
        problems = [(number, line, str(reason)) for number, line, reason in receipt.problems]
        receipts.append((chunk, receipt.gain, receipt.lines, receipt.records, problems))
    piece = result.made.piece
    saved_piece = piece and (piece.ids.tobytes(), piece.ids.dtype.name, piece.opens, piece.closes, piece.special)
    return _Summary(before, after, receipts, result.made.tally, saved_piece)
