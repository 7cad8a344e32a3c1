"""Where samples came from: the file and record of a `sample_id`, and the datasets that an export was made of."""

from __future__ import annotations

from bisect import bisect_right
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from streamtok.errors import InputError, UsageError
from streamtok.options import Content
from streamtok.records import Source
from streamtok.store.manifest import META, Checkpoint, Manifest, manifest_path, read_log, read_manifest


class Origin(NamedTuple):
    file: str
    record: int  # within the file, from 0; bad records count, blank lines do not


class Origins:
    def __init__(self, folder: Path, state: Checkpoint) -> None:
        self.entries = list(read_log(folder, state, Source))
        self.present = {entry.index: entry for entry in self.entries}
        self.stretches = sorted(filter(sample_count, self.entries), key=lambda e: (e.first_sample, sample_count(e)))

    def find(self, sample_id: int) -> tuple[Source, int]:
        """The present state of the sample's file, and the record's number in it."""
        place = bisect_right(self.stretches, sample_id, key=lambda entry: entry.first_sample) - 1
        if place < 0 or sample_id >= (entry := self.stretches[place]).first_sample + sample_count(entry):
            raise IndexError(f"there is no sample {sample_id}")
        return self.present[entry.index], entry.first_record + sample_id - entry.first_sample

    def fragments(self) -> set[int]:
        """Samples that were a last record with no terminator, and were converted again once their file extended it."""
        latest: dict[int, Source] = {}
        found = set()
        for entry in self.stretches:
            before = latest.get(entry.index)
            if before and entry.first_record < before.position.records:
                found.add(before.first_sample + sample_count(before) - 1)
            latest[entry.index] = entry
        return found


def sample_count(entry: Source) -> int:
    return max(0, entry.position.records - entry.first_record)


class Joined(Struct, frozen=True):
    """A converted dataset within an export. Its `sample_id`s are raised by `first_sample`."""

    path: str
    first_sample: int
    samples: int
    content: Content


class Provenance(Struct, frozen=True):
    """How an export was made."""

    format: str
    sources: list[Joined]
    shuffled: bool  # by this export or by an earlier one
    seed: int | None
    validation: float | None
    split: str | None = None


def provenance_path(folder: Path) -> Path:
    return folder / META / "export.json"


def read_provenance(folder: Path) -> Provenance | None:
    """None unless an export made `folder`."""
    try:
        return msgspec.json.decode(provenance_path(folder).read_bytes(), type=Provenance)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise InputError(f"{provenance_path(folder)} is damaged: {error}. Restore it, or export again.") from None


def read_dataset_manifest(folder: Path) -> Manifest:
    """Where `folder` is an export but no dataset, the error says which folder would do."""
    if not manifest_path(folder).exists() and (made := read_provenance(folder)):
        if manifest_path(folder / "train").exists():
            raise UsageError(f"{folder} holds two splits. Name one: {folder / 'train'} or {folder / 'validation'}.")
        raise UsageError(
            f"{folder} is a {made.format} export, which streamtok does not read. "
            f"Name the dataset that it was made of: {made.sources[0].path}."
        )
    return read_manifest(folder)
