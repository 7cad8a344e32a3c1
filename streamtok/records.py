"""The values that say where a conversion stands in its inputs. They pass between stages and into the manifest."""

from __future__ import annotations

from msgspec import Struct


class Input(Struct, frozen=True, gc=False):
    """A file as this run found it."""

    name: str  # what is recorded and printed: absolute, and free of credentials
    path: str  # what is opened
    size: int  # as stored; -1 if unknown
    mtime_ns: int
    young: bool = False  # may still be being written
    once: bool = False  # a pipe or an iterator: it cannot be opened a second time
    inode: int = 0  # of a local file, to tell a rotation from growth; 0 if unknown


class Position(Struct, frozen=True, gc=False, omit_defaults=True):
    """How far a file has been converted. Offsets count decompressed UTF-8 bytes."""

    offset: int = 0
    digest: int = 0  # of the content before `offset`
    lines: int = 0
    records: int = 0  # that have begun, bad ones included
    rejected: int = 0
    inside: bool = False  # at a safe cut within a long sample


class Source(Struct, frozen=True, gc=False, omit_defaults=True):
    """One entry of the dataset's log of sources: a file's state after a stretch of it was converted.

    The stretch's records, from `first_record` up to `position.records`, are the samples from `first_sample` on.
    The last entry with an index gives that file's present state.
    """

    index: int
    name: str
    size: int = -1
    mtime_ns: int = 0
    head: int = 0  # hash of the content's start, to find a renamed file without reading every candidate
    position: Position = Position()
    first_sample: int = 0
    first_record: int = 0
    complete: bool = False  # all of the file, as of that size and time, is converted
    displaced: bool = False  # its name now belongs to another source
    once: bool = False
    # Where a last record with no terminator began, and its sample_id: the file may yet extend it.
    loose_start: Position | None = None
    loose_sample: int = -1


class Reading(Struct, frozen=True, gc=False):
    """Work to do: convert `input` from where `source` stands."""

    input: Input
    source: Source
    stop: int | None = None  # a record boundary to end at, where parts share a plain file
    origin: int = 0  # and the offset from which the position's lines, records and digest then count


class Reject(Struct, frozen=True, gc=False):
    """A bad record, as logged."""

    source: str
    line: int
    sample_id: int
    reason: str
