"""What every sequence of rows can do, and the shuffled share of one."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamtok.dataset import collate
from streamtok.dataset.collate import Row
from streamtok.dataset.permutation import permute
from streamtok.errors import UsageError

_PAGE = 1024  # places of a shuffled order that are worked out at once


class View(ABC):
    """A map-style dataset, as PyTorch means it. Ids are int64 arrays that the caller owns."""

    columns: list[str]
    pad_id: int  # the dataset's pad token, or else its end token, or else 0

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _row(self, index: int) -> Row: ...

    def __getitem__(self, key: int | slice | Iterable[int]) -> dict[str, Any]:
        """One row; or for a slice or several indices, a list for each column."""
        if isinstance(key, slice):
            key = range(*key.indices(len(self)))
        if isinstance(key, str):
            raise TypeError(f"rows are indexed by number. Write dataset[:][{key!r}] to load a whole column")
        if not isinstance(key, Iterable) or getattr(key, "ndim", 1) == 0:
            return self._row(self._checked(key))
        rows = [self._row(self._checked(index)) for index in key]
        return {name: [row[name] for row in rows] for name in self.columns}

    def __getitems__(self, indices: Iterable[int]) -> list[Row]:
        """A `DataLoader` fetches its batches here."""
        collate.introduce_rows_to_torch()
        rows = [self._row(self._checked(index)) for index in indices]
        for row in rows:
            row.pad_id = self.pad_id
        return rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._row, range(len(self)))

    def collate(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Tensors padded to the longest row, with an `attention_mask`."""
        return collate.tensors(collate.padded(rows, self.pad_id))

    def collate_causal(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """The `input_ids`, `attention_mask` and `labels` that a causal language model takes."""
        return collate.tensors(collate.for_causal_lm(collate.padded(rows, self.pad_id)))

    def shuffled(
        self,
        seed: int,
        *,
        epoch: int = 0,
        rank: int = 0,
        world_size: int = 1,
        position: int = 0,
        length: int | None = None,
    ) -> Shuffled:
        """One rank's share of one epoch, in a seeded order. `position` and `length` come from `Shuffled.state`."""
        return Shuffled(self, seed, epoch, rank, world_size, position, len(self) if length is None else length)

    def _checked(self, key: Any) -> int:
        index, length = operator.index(key), len(self)
        if not -length <= index < length:
            raise IndexError(f"there is no row {index} among {length:,}")
        return index % length


class Shuffled(View):
    """Ranks take turns along one order, so their shares are disjoint and equal; under `world_size` rows are left over.

    It is indexed rather than iterated, so a loader's workers divide it among themselves and keep its order.
    """

    def __init__(self, rows: View, seed: int, epoch: int, rank: int, world_size: int, position: int, length: int):
        if not 0 <= rank < world_size:
            raise UsageError(f"rank {rank} is not in a world of size {world_size}. Ranks count from 0.")
        if not 0 <= position <= length <= len(rows):
            raise UsageError(f"position {position} of {length} rows does not fit a dataset of {len(rows)} rows.")
        self.columns, self.pad_id = rows.columns, rows.pad_id
        self._rows, self._rank, self._world_size = rows, rank, world_size
        self._seed, self._epoch = operator.index(seed), operator.index(epoch)
        self._position, self._length = position, length
        self._page: tuple[int, list[int]] = (-1, [])

    def __len__(self) -> int:
        return (self._length - self._position) // self._world_size

    def state(self, taken: int) -> dict[str, int]:
        """Keywords for `shuffled` that go on after each rank has trained on `taken` rows of this share.

        The caller counts, because a loader reads ahead of the trainer. The state is the same on every rank, and
        holds after an append or with another world size.
        """
        if not 0 <= taken <= len(self):
            raise UsageError(f"{taken} rows cannot have been taken from a share of {len(self)}.")
        position = self._position + taken * self._world_size
        return {"seed": self._seed, "epoch": self._epoch, "position": position, "length": self._length}

    def row_number(self, index: int) -> int:
        """Which of the underlying rows stands at `index`."""
        number, place = divmod(self._checked(index), _PAGE)
        page = self._page
        if page[0] != number:
            turns = np.arange(number * _PAGE, min((number + 1) * _PAGE, len(self)))
            places = self._position + turns * self._world_size + self._rank
            page = self._page = number, permute(places, self._length, f"{self._seed} {self._epoch}").tolist()
        return page[1][place]

    def _row(self, index: int) -> Row:
        return self._rows._row(self.row_number(index))
