"""A dataset folder open for writing, and the one path by which anything in it becomes final.

A commit syncs shards, logs and carry first, and then replaces the manifest. Whatever the manifest does not name
is litter from a crash, and `tidy` removes it.
"""

from __future__ import annotations

import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec
from xxhash import xxh3_64

from streamtok import digest
from streamtok.errors import MismatchError
from streamtok.store import durable, layout
from streamtok.store.lock import locked
from streamtok.store.manifest import (
    LOGS,
    META,
    Checkpoint,
    Manifest,
    Shard,
    damaged,
    find_manifest,
    log_path,
    manifest_path,
    read_log,
    shard_path,
    tokenizer_folder,
    work_folder,
)

if TYPE_CHECKING:
    import pyarrow as pa

_SHARD_NAME = re.compile(r"shard-(\d{6,})\.arrow")
_MOST_SHARDS = 10**6  # beyond this, name order would not be row order


def refuse_foreign(folder: Path) -> None:
    if not folder.exists() or manifest_path(folder).exists():
        return
    if not folder.is_dir() or any(path.name not in (META, "lost+found") for path in folder.iterdir()):
        raise MismatchError(f"{folder} is not empty, and is not a streamtok dataset. Give -o a new or empty folder.")


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Lock `folder` for writing. If no dataset comes of it, it is left as it was found."""
    refuse_foreign(folder)
    made = [path for path in (folder / META, folder) if not path.exists()]
    (folder / META).mkdir(parents=True, exist_ok=True)
    with locked(folder / META / "lock", folder):
        store = Store(folder)
        try:
            yield store
        finally:
            store.close()
            if made and not manifest_path(folder).exists():
                shutil.rmtree(folder / META, ignore_errors=True)
                with suppress(OSError):
                    made[-1].rmdir()


def _carry_checksum(rows_path: Path, held: bytes) -> bytes:
    checksum = xxh3_64(held)
    with rows_path.open("rb") as rows:
        while piece := rows.read(digest.BLOCK):
            checksum.update(piece)
    return checksum.digest()


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.found = find_manifest(folder)
        self._logs: dict[type, BinaryIO] = {}
        self._checksums: dict[type, int] = {}

    @property
    def manifest(self) -> Manifest:
        assert self.found is not None
        return self.found

    def create(self, manifest: Manifest, save_tokenizer: Callable[[Path], None]) -> None:
        """Start an empty dataset, in place of any that is there."""
        if self.found:
            self._save(Checkpoint(), None)
            self.tidy()
            for name in layout.INDEX_FILES if self.found.content.layout == "datasets" else ():
                (self.folder / name).unlink(missing_ok=True)
        copy = tokenizer_folder(self.folder)
        copy.mkdir(exist_ok=True)
        save_tokenizer(copy)
        for path in (*copy.iterdir(), copy, self.folder, self.folder.absolute().parent):
            with suppress(PermissionError):  # a parent folder need not be readable
                durable.sync(path)
        self.found = manifest
        self._save(manifest.state, None)
        self.tidy()

    def log(self, entry: object) -> None:
        """Append to the log of the entry's kind. It counts from the next commit on."""
        kind, line = type(entry), msgspec.json.encode(entry) + b"\n"
        if kind not in self._logs:
            self._logs[kind] = log_path(self.folder, kind).open("ab")
            self._checksums[kind] = self.manifest.state.log_checksums.get(LOGS[kind], 0)
        self._logs[kind].write(line)
        self._checksums[kind] = zlib.crc32(line, self._checksums[kind])

    def commit(self, state: Checkpoint, shards: Sequence[Shard] = (), *, fallback: Checkpoint | None = None) -> None:
        """Make `state` the dataset's, with these closed shards of the work folder and all that was logged."""
        if state.shards + len(shards) > _MOST_SHARDS:
            raise MismatchError(f"{self.folder} has a million shards. Go on in a new folder, with larger shards.")
        for shard in shards:
            shard_path(work_folder(self.folder), shard.index).replace(shard_path(self.folder, shard.index))
            self.log(shard)
            state.shards += 1
            state.rows += shard.rows
            state.tokens += shard.tokens
        if shards:
            durable.sync(self.folder)
        for kind, log in self._logs.items():
            if log.tell() != state.log_bytes.get(LOGS[kind], 0):
                log.flush()
                os.fsync(log.fileno())
                state.log_bytes[LOGS[kind]], state.log_checksums[LOGS[kind]] = log.tell(), self._checksums[kind]
        durable.sync(self.folder / META)  # the names of new logs and carry files
        self._save(deepcopy(state), fallback)
        self._remove_superseded()

    def reload(self) -> None:
        """After an interrupted commit, only the disk knows whether it happened."""
        self.found = find_manifest(self.folder)

    def confirm(self) -> None:
        """The input of the last commit has passed its checks since."""
        if self.manifest.fallback:
            self._save(self.manifest.state, None)

    def withdraw(self) -> None:
        """Go back to the last commit that rests on checked input."""
        if self.manifest.fallback:
            self._save(self.manifest.fallback, None)
        self.tidy()

    def tidy(self) -> None:
        """Bring the folder into line with the manifest."""
        self.close()
        state = self.manifest.state
        self.publish()
        with os.scandir(self.folder) as entries:
            extra = [e.path for e in entries if (m := _SHARD_NAME.fullmatch(e.name)) and int(m[1]) >= state.shards]
        for name in sorted(extra, reverse=True):
            Path(name).unlink()
        for kind, name in LOGS.items():
            path, committed = log_path(self.folder, kind), state.log_bytes.get(name, 0)
            size = path.stat().st_size if path.exists() else 0
            if size < committed:
                raise damaged(path, "it is cut short")
            if size > committed:
                os.truncate(path, committed)
        work_folder(self.folder).mkdir(exist_ok=True)
        for path in work_folder(self.folder).glob("shard-*"):
            path.unlink()
        self._remove_superseded()

    def publish(self) -> None:
        """Tell `datasets` of the committed shards. That list grows, so it is written once a run, not at each commit."""
        if self.manifest.content.layout == "datasets":
            shards = list(read_log(self.folder, self.manifest.state, Shard))
            fingerprint = digest.add(*(shard.checksum for shard in shards))
            names = (shard_path(self.folder, shard.index).name for shard in shards)
            layout.write_datasets_index(self.folder, names, f"{fingerprint:016x}")

    def write_carry(self, rows: Iterable[pa.RecordBatch], held: bytes) -> int:
        """Keep what is tokenized but in no closed shard: whole rows, and the row makers' state."""
        import pyarrow as pa

        number = (self.manifest.state.carry or 0) + 1
        rows_path, held_path = self._carry_paths(number)
        with rows_path.open("wb") as file, pa.ipc.new_stream(file, self.manifest.arrow_schema) as writer:
            for batch in rows:
                writer.write_batch(batch)
        durable.sync(rows_path)
        durable.write(held_path, [_carry_checksum(rows_path, held), held])
        return number

    def read_carry(self, number: int) -> tuple[Iterator[pa.RecordBatch], bytes]:
        import pyarrow as pa

        rows_path, held_path = self._carry_paths(number)
        stored = held_path.read_bytes()
        if stored[:8] != _carry_checksum(rows_path, stored[8:]):
            raise damaged(rows_path, f"it and {held_path.name} do not match their checksum")
        return iter(pa.ipc.open_stream(pa.OSFile(bytes(rows_path)))), stored[8:]

    def write_plan(self, names: Iterable[str]) -> int:
        number = self.manifest.state.plan + 1
        self.write_list(f"plan-{number}", names)
        return number

    def read_plan(self) -> Iterator[str]:
        return self.read_list(f"plan-{self.manifest.state.plan}")

    def write_list(self, name: str, items: Iterable[str]) -> None:
        durable.replace(self.folder / META / f"{name}.jsonl", (msgspec.json.encode(item) + b"\n" for item in items))

    def read_list(self, name: str) -> Iterator[str]:
        with suppress(FileNotFoundError), (self.folder / META / f"{name}.jsonl").open("rb") as lines:
            yield from map(msgspec.json.Decoder(str).decode, lines)

    def close(self) -> None:
        while self._logs:
            with suppress(OSError):  # nothing in the buffer is committed
                self._logs.popitem()[1].close()

    def _save(self, state: Checkpoint, fallback: Checkpoint | None) -> None:
        manifest = msgspec.structs.replace(self.manifest, state=state, fallback=fallback)
        durable.replace(manifest_path(self.folder), [msgspec.json.format(msgspec.json.encode(manifest)), b"\n"])
        self.found = manifest

    def _carry_paths(self, number: int) -> tuple[Path, Path]:
        return self.folder / META / f"carry-{number}.rows", self.folder / META / f"carry-{number}.held"

    def _remove_superseded(self) -> None:
        meta = self.folder / META
        states = [state for state in (self.manifest.state, self.manifest.fallback) if state and state.unfinished]
        needed = {path for state in states if state.carry for path in self._carry_paths(state.carry)}
        needed |= {meta / f"plan-{state.plan}.jsonl" for state in states}
        spools = () if states else work_folder(self.folder).glob("spool-*")
        for path in {*meta.glob("carry-*"), *meta.glob("plan-*"), *spools} - needed:
            path.unlink()
