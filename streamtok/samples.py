"""Parsed records on their way from a source to the tokenizer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamtok.columns import POOL
from streamtok.ragged import Array, Ragged


@dataclass(slots=True)
class Samples:
    """A run of records, numbered from 0. Bad ones have a number and a reason, and are in none of the columns."""

    lines: Array  # for every record, bad ones too: the line or table row, from 0, where it begins
    line_count: int  # lines that the run spans
    text: Ragged | None  # None with --chat
    pair: Ragged | None = None
    values: list[Any] | None = None  # with --chat, each whole record; with --answers-field, that field's value
    kept: pa.RecordBatch | None = None
    bad: dict[int, str] = field(default_factory=dict)
    tally: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def numbers(self) -> Array:
        """The number of each good record."""
        numbers = np.arange(len(self))
        return np.delete(numbers, list(self.bad)) if self.bad else numbers

    @classmethod
    def join(cls, parts: Sequence[Samples]) -> Samples:
        """One run out of several. Lines stay relative to their own part."""
        if len(parts) == 1:
            return parts[0]
        bad: dict[int, str] = {}
        tally: dict[str, int] = {}
        first = 0
        for part in parts:
            bad |= {first + number: reason for number, reason in part.bad.items()}
            count_into(tally, part.tally)
            first += len(part)
        texts = [part.text for part in parts if part.text is not None]
        pairs = [part.pair for part in parts if part.pair is not None]
        values = [part.values for part in parts if part.values is not None]
        kept = [part.kept for part in parts if part.kept is not None]
        return cls(
            lines=np.concatenate([part.lines for part in parts]),
            line_count=sum(part.line_count for part in parts),
            text=Ragged.join(texts) if texts else None,
            pair=Ragged.join(pairs) if pairs else None,
            values=list(chain.from_iterable(values)) if values else None,
            kept=pa.concat_batches(kept, memory_pool=POOL) if kept else None,
            bad=bad,
            tally=tally,
        )


def count_into(tally: dict[str, int], more: dict[str, int]) -> None:
    for name, count in more.items():
        if count:
            tally[name] = tally.get(name, 0) + int(count)
