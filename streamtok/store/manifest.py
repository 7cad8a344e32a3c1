"""What a dataset records about itself, and where.

`manifest.json` is small and replaced atomically. All that grows lives in append-only logs, of which the manifest
names how many bytes count, so a commit costs the same at shard ten and at shard ten thousand.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct, field

from streamtok.errors import InputError, MismatchError, UsageError
from streamtok.options import Content
from streamtok.records import Reject, Source

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 1
META = "_streamtok"
UNNUMBERED = 1 << 62  # a part counts its samples from here, until a merge gives them their ids

Entry = TypeVar("Entry")


class Shard(Struct, frozen=True, gc=False):
    index: int
    size: int
    checksum: int  # digest.hash_stream of the file
    first_row: int
    rows: int
    first_token: int
    tokens: int  # ids stored, padding included
    least_sample: int  # the range of sample ids in it; -1 if it has no rows
    greatest_sample: int


class RunEntry(Struct, frozen=True, gc=False):
    """A run as of one commit. The last entry with an index gives how it ended."""

    index: int
    started: float
    seconds: float
    first_sample: int
    new_samples: int
    new_tokens: int
    finished: bool
    version: str


LOGS: dict[type, str] = {Shard: "shards", Source: "sources", Reject: "rejects", RunEntry: "runs"}


class Checkpoint(Struct, kw_only=True):
    """The state at one commit."""

    samples: int = 0  # ids given out, to bad records and to those still carried too
    rows: int = 0
    tokens: int = 0
    rejected: int = 0
    shards: int = 0
    sources: int = 0
    runs: int = 0
    tally: dict[str, int] = field(default_factory=dict)
    log_bytes: dict[str, int] = field(default_factory=dict)
    log_checksums: dict[str, int] = field(default_factory=dict)  # CRC-32 of those bytes
    unfinished: bool = False  # the recorded plan has more to do
    plan: int = 0  # names the file that lists the plan's inputs
    plan_done: int = 0  # how many of those are converted
    current: int | None = None  # the source that the commit fell inside
    carry: int | None = None  # names the files with what was tokenized but is in no shard yet


class TokenizerRecord(Struct, frozen=True):
    name: str
    digest: str
    settings: str  # hash of what the options take from the files beside tokenizer.json
    eos_id: int | None  # the token that ends each sample, if one does
    pad_id: int | None


class Manifest(Struct, kw_only=True):
    format_version: int
    content: Content
    tokenizer: TokenizerRecord
    schema: str  # Arrow's serialization, in base64
    state: Checkpoint
    # Set while `state` rests on input whose checksum is still to come: the commit to go back to if that fails.
    fallback: Checkpoint | None = None

    @property
    def arrow_schema(self) -> pa.Schema:
        import pyarrow as pa

        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.schema)))

    @property
    def kept_schema(self) -> pa.Schema | None:
        import pyarrow as pa

        return pa.schema(map(self.arrow_schema.field, self.content.keep)) if self.content.keep else None


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def shard_path(folder: Path, index: int) -> Path:
    return folder / f"shard-{index:06d}.arrow"


def manifest_path(folder: Path) -> Path:
    return folder / META / "manifest.json"


def log_path(folder: Path, kind: type) -> Path:
    return folder / META / f"{LOGS[kind]}.jsonl"


def tokenizer_folder(folder: Path) -> Path:
    return folder / META / "tokenizer"


def work_folder(folder: Path) -> Path:
    return folder / META / "work"


def parts_folder(folder: Path) -> Path:
    return folder / META / "parts"


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Restore it, or convert again into a new folder.")


def find_manifest(folder: Path) -> Manifest | None:
    path = manifest_path(folder)
    try:
        document: dict[str, Any] = msgspec.json.decode(path.read_bytes(), type=dict)
        version = document.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise MismatchError(
                f"{folder} is in format {version}, and this streamtok reads up to {FORMAT_VERSION}. Upgrade streamtok."
            )
        return msgspec.convert(document, Manifest)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise damaged(path, error) from None


def read_manifest(folder: Path) -> Manifest:
    manifest = find_manifest(folder)
    if manifest is None:
        raise UsageError(f"{folder} is not a streamtok dataset: it has no {META}/manifest.json.")
    return manifest


def read_log(folder: Path, state: Checkpoint, kind: type[Entry]) -> Iterator[Entry]:
    """The committed entries of one log, oldest first."""
    path = log_path(folder, kind)
    left = state.log_bytes.get(LOGS[kind], 0)
    if not left:
        return
    decode, checksum = msgspec.json.Decoder(kind).decode, 0
    try:
        with path.open("rb") as log:
            while left > 0:
                line = log.readline()
                left -= len(line)
                checksum = zlib.crc32(line, checksum)
                yield decode(line)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeError) as error:
        raise damaged(path, error) from None
    if checksum != state.log_checksums.get(LOGS[kind]):
        raise damaged(path, "it does not match its checksum")


def read_sources(folder: Path, state: Checkpoint) -> dict[int, Source]:
    """The present state of each source, by index."""
    return {source.index: source for source in read_log(folder, state, Source)}
