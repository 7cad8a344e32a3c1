"""Rows to shard files. Where a batch or a shard ends depends on the rows alone, never on how they arrived."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamtok.columns import POOL, flat_values, ragged_values, row_bytes, value_offsets
from streamtok.ragged import Array, offsets_of
from streamtok.store.direct import DirectFile
from streamtok.store.manifest import UNNUMBERED, Manifest, Shard, shard_path, work_folder
from streamtok.units import MIB

BATCH_BYTES = MIB


def shard_metadata(manifest: Manifest, first_row: int, first_token: int, first_sample: int) -> dict[str, str]:
    """The counters have a fixed width, so that joining parts can change them in place."""
    return {
        "streamtok.format_version": str(manifest.format_version),
        "streamtok.tokenizer": manifest.tokenizer.digest,
        "streamtok.first_row": f"{first_row:020d}",
        "streamtok.first_token": f"{first_token:020d}",
        "streamtok.first_sample_id": f"{first_sample:020d}",
    }


def sample_ids_in(batch: pa.RecordBatch) -> Array:
    if "sample_id" in batch.schema.names:
        return flat_values(batch.column("sample_id"))
    return ragged_values(batch.column("sample_ids")).values


def token_count(batch: pa.RecordBatch) -> int:
    offsets = value_offsets(batch.column("input_ids"))
    return int(offsets[-1] - offsets[0])


class ShardWriter:
    """Writes shards into the work folder. Those in `closed` are synced, and wait for a commit to move them."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.closed: list[Shard] = []
        self._work = work_folder(folder)
        self._manifest = manifest
        self._schema = manifest.arrow_schema
        self._next = (manifest.state.shards, manifest.state.rows, manifest.state.tokens)
        self._open: _OpenShard | None = None
        self._pending: deque[tuple[pa.RecordBatch, Array]] = deque()  # with running bytes at each row's start
        self._pending_bytes = 0

    def add(self, rows: pa.RecordBatch) -> None:
        if rows.num_rows == 0:
            return
        running = offsets_of(row_bytes(rows))
        self._pending.append((rows, running))
        self._pending_bytes += int(running[-1])
        while self._pending_bytes >= (wanted := self._next_batch_bytes()):
            self._write(wanted)

    def finish(self) -> None:
        """Close the last, short shard. A dataset with no rows gets an empty one, to hold its schema."""
        if self._pending:
            self._write(self._pending_bytes)
        if self._open is None and self._next[0] == 0:
            self._open = self._start(0)
        self._close()

    def carried(self) -> Iterator[pa.RecordBatch]:
        """The rows after the last closed shard. Adding them to a new writer restores this one."""
        if self._open:
            yield from self._open.copied_batches()
        yield from (rows for rows, _ in self._pending)

    def abandon(self) -> None:
        if self._open:
            self._open.abandon()

    def _next_batch_bytes(self) -> int:
        return min(BATCH_BYTES, self._manifest.content.shard_size - (self._open.row_bytes if self._open else 0))

    def _write(self, wanted: int) -> None:
        """Write the fewest pending rows that make `wanted` bytes."""
        parts = []
        taken = 0
        while taken < wanted:
            rows, running = self._pending.popleft()
            count = min(int(np.searchsorted(running, running[0] + wanted - taken)), rows.num_rows)
            parts.append(rows.slice(0, count))
            taken += int(running[count] - running[0])
            if count < rows.num_rows:
                self._pending.appendleft((rows.slice(count), running[count:]))
        self._pending_bytes -= taken
        # Always a copy: a slice would be written with bytes of its neighbours as padding.
        batch = pa.concat_batches(parts, memory_pool=POOL)
        self._open = self._open or self._start(int(sample_ids_in(batch)[0]))
        self._open.write(batch, taken, copy=bool(self.closed))
        if self._open.row_bytes >= self._manifest.content.shard_size:
            self._close()

    def _start(self, first_sample: int) -> _OpenShard:
        index, first_row, first_token = self._next
        schema = self._schema.with_metadata(shard_metadata(self._manifest, first_row, first_token, first_sample))
        return _OpenShard(shard_path(self._work, index), schema, self._manifest)

    def _close(self) -> None:
        if self._open:
            shard = self._open.finish(*self._next)
            self.closed.append(shard)
            self._next = (shard.index + 1, shard.first_row + shard.rows, shard.first_token + shard.tokens)
            self._open = None


class _OpenShard:
    def __init__(self, path: Path, schema: pa.Schema, manifest: Manifest) -> None:
        self.row_bytes = self._rows = self._tokens = 0
        self._sample_range: list[int] = []
        self._file = DirectFile(path)
        self._copy_path = path.with_suffix(".copy")
        self._copy: pa.ipc.RecordBatchStreamWriter | None = None
        options = pa.ipc.IpcWriteOptions(compression=manifest.content.compress, use_threads=False)
        start = pa.ipc.new_stream if manifest.content.layout == "datasets" else pa.ipc.new_file
        self._plain_ids = None
        if manifest.state.samples >= UNNUMBERED and manifest.content.compress:
            from streamtok.store.renumber import PlainIds

            self._plain_ids = PlainIds(self._file)
        self._writer = start(pa.PythonFile(self._plain_ids or self._file, "w"), schema, options=options)

    def write(self, batch: pa.RecordBatch, size: int, *, copy: bool) -> None:
        """With `copy` a commit is due, which must carry this batch; one task can give more rows than memory holds."""
        if self._plain_ids:
            self._plain_ids.write_batch(self._writer, batch)
        else:
            self._writer.write_batch(batch)
        if copy:
            self._copy = self._copy or pa.ipc.new_stream(pa.OSFile(bytes(self._copy_path), "wb"), batch.schema)
            self._copy.write_batch(batch)
        ids = sample_ids_in(batch)
        ends = [*self._sample_range, int(ids.min()), int(ids.max())]
        self._sample_range = [min(ends), max(ends)]
        self.row_bytes += size
        self._rows += batch.num_rows
        self._tokens += token_count(batch)

    def copied_batches(self) -> Iterator[pa.RecordBatch]:
        if self._copy:
            yield from pa.ipc.open_stream(pa.OSFile(bytes(self._copy_path)), memory_pool=POOL)

    def finish(self, index: int, first_row: int, first_token: int) -> Shard:
        self._writer.close()
        self._file.finish()
        self._copy_path.unlink(missing_ok=True)
        least, greatest = self._sample_range or (-1, -1)
        size, checksum = self._file.size, self._file.checksum
        return Shard(index, size, checksum, first_row, self._rows, first_token, self._tokens, least, greatest)

    def abandon(self) -> None:
        with suppress(OSError):
            self._file.close()
