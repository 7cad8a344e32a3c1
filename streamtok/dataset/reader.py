"""`streamtok.open`: a dataset as it stood when it was opened, however a run extends it afterwards."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from streamtok import digest
from streamtok.dataset.collate import Row
from streamtok.dataset.mapped import MappedShards, token_values
from streamtok.dataset.origins import Origin, Origins, read_dataset_manifest
from streamtok.dataset.views import View
from streamtok.errors import MismatchError, UsageError
from streamtok.ragged import Array
from streamtok.store.manifest import Shard, read_log, tokenizer_folder


def open(path: str | os.PathLike[str], columns: Sequence[str] | None = None) -> Dataset:
    """Map the dataset in `path` for reading. Rows have all columns, or those named; padded ids keep their mask."""
    return Dataset(path, columns)


class Dataset(View):
    """Rows by number. It pickles as its path, so a loader's workers copy no data."""

    def __init__(
        self, path: str | os.PathLike[str], columns: Sequence[str] | None = None, _as_of: tuple[int, int] | None = None
    ) -> None:
        self.path = Path(path).absolute()
        self.manifest = manifest = read_dataset_manifest(Path(path))
        self.schema = manifest.arrow_schema
        self.columns = list(self.schema.names if columns is None else columns)
        if unknown := [name for name in self.columns if name not in self.schema.names]:
            raise UsageError(f"{path} has no column {unknown[0]!r}. It has {', '.join(self.schema.names)}.")
        if "input_ids" in self.columns and "attention_mask" in set(self.schema.names).difference(self.columns):
            self.columns.append("attention_mask")  # without it, padding would pass for text
        self.shards = list(read_log(self.path, manifest.state, Shard))[: _as_of[0] if _as_of else None]
        self._as_of = len(self.shards), digest.add(*(shard.checksum for shard in self.shards))
        if _as_of not in (None, self._as_of):
            raise MismatchError(f"{path} was replaced after it was opened. Open it again.")
        self.tokens = sum(shard.tokens for shard in self.shards)
        self.tokenizer_path = tokenizer_folder(self.path)
        self.eos_id = manifest.tokenizer.eos_id
        self.pad_id = next(id_ for id_ in (manifest.tokenizer.pad_id, self.eos_id, 0) if id_ is not None)
        self._length = sum(shard.rows for shard in self.shards)
        self._mapped = MappedShards(self.path, manifest, self.shards, self.columns)

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (os.fspath(self.path), self.columns, self._as_of)

    def __repr__(self) -> str:
        return f"<streamtok.Dataset {self.path}: {len(self):,} rows, {self.tokens:,} tokens, {', '.join(self.columns)}>"

    def source(self, sample_id: int) -> Origin:
        """The file that a sample came from, and which of its records it is, from 0."""
        source, record = self._origins.find(operator.index(sample_id))
        return Origin(source.name, record)

    def blocks(self, length: int) -> Blocks:
        """All rows end to end, cut into blocks of `length` tokens. A short last block is left out."""
        return Blocks(self, length)

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self.path, self.manifest.state)

    def _row(self, index: int) -> Row:
        batch, place = self._mapped.find("rows", index)
        return Row([(name, read(place)) for name, read in batch.cells])


class Blocks(View):
    def __init__(self, dataset: Dataset, length: int) -> None:
        if operator.index(length) < 1:
            raise UsageError(f"a block cannot have {length} tokens.")
        if dataset.manifest.state.tally.get("pad_tokens") or dataset.manifest.content.stride:
            raise UsageError(
                f"{dataset.path} has padding or overlapping windows, which blocks would take for text. "
                "Train on its rows, or convert without --pad, --tail pad and --stride."
            )
        self._dataset, self._length = dataset, length
        of_tokens = {"input_ids", "labels", "token_type_ids"}.difference(dataset.manifest.content.keep)
        self.columns = [name for name in dataset.columns if name in of_tokens]
        self.pad_id = dataset.pad_id

    def __len__(self) -> int:
        return self._dataset.tokens // self._length

    def _row(self, index: int) -> Row:
        block: dict[str, Array] = {name: np.empty(self._length, np.int64) for name in self.columns}
        filled = 0
        while filled < self._length:
            batch, place = self._dataset._mapped.find("tokens", index * self._length + filled)
            count = min(self._length - filled, len(batch.rows.column(0).values) - place)
            for name, values in block.items():
                values[filled : filled + count] = token_values(batch.rows.column(name))[place : place + count]
            filled += count
        return Row(block)
