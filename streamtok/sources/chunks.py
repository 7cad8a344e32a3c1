"""A chunk is a run of whole records from one file, or a piece of one long sample."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from streamtok.errors import InputChangedError
from streamtok.options import Content
from streamtok.records import Reading

if TYPE_CHECKING:
    import pyarrow as pa


class FileSpan(NamedTuple):
    """Bytes of a plain file that the worker reads itself."""

    path: str
    inode: int
    start: int
    end: int

    def read(self) -> bytes:
        try:
            with open(self.path, "rb") as file:  # noqa: PTH123
                file.seek(self.start)
                data = file.read(self.end - self.start)
                if os.fstat(file.fileno()).st_ino == self.inode and len(data) == self.end - self.start:
                    return data
        except FileNotFoundError:
            pass
        raise InputChangedError(self.path)


@dataclass(slots=True)
class Chunk:
    reading: Reading
    format: str  # the module that parses it
    start: int  # offsets in the file's content
    end: int
    payload: bytes | FileSpan | pa.Buffer | None  # the content from `digest.block_start(start)` to `end`, or rows
    head: int  # `identity.head_hash` of the content up to `end`
    stored_bytes: int = 0  # of the file as stored, for the progress bar
    checked: int | None = None  # in an archive, the offset up to which checksums have passed
    terminated: bool = True  # False for a last record that ends with the file
    long: bool = False  # one sample, or a piece of one; it has a task to itself
    opens: bool = True
    closes: bool = True
    last: bool = False  # an empty chunk ends each reading,
    complete: bool = False  # and says whether nothing was left for the next run
    detail: Any = None  # whatever else the format's parser needs
    text_bytes: int | None = None  # where the offsets do not tell

    @property
    def size(self) -> int:
        """Roughly the bytes of text in it."""
        return self.end - self.start if self.text_bytes is None else self.text_bytes


@dataclass(frozen=True)
class Parsing:
    """What a parser knows beyond its chunk."""

    content: Content
    kept: pa.Schema | None = None


@dataclass(frozen=True)
class Cutting:
    """What a reader knows beyond its file."""

    content: Content
    task_bytes: int
    record_bytes: int  # the largest record that the budget holds
    reader_bytes: int  # what a decompressor or table reader may hold
    find_cut: Callable[[bytes], int | None]  # a safe cut in a window from the middle of a text
    feeds: Mapping[str, Any] = field(default_factory=dict)  # inputs that can be read only once, by name
