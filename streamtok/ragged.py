"""Sequences of unequal length in one flat array: how text and tokens travel between stages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Above this mean length a slice for each stretch is quicker than an index for each value.
_LONG_STRETCH = 128


@dataclass(frozen=True, slots=True)
class Ragged:
    """Sequence i is `values[offsets[i]:offsets[i + 1]]`. Offsets are int64 and run from 0 to `len(values)`.

    Text is valid UTF-8 as uint8; tokens are uint16 or int32. The arrays may be read-only.
    """

    values: Array
    offsets: Array

    @classmethod
    def from_lengths(cls, values: Array, lengths: Array | Sequence[int]) -> Ragged:
        return cls(values, offsets_of(lengths))

    @classmethod
    def from_bytes(cls, texts: Sequence[bytes]) -> Ragged:
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        return cls.from_lengths(np.frombuffer(b"".join(texts), np.uint8), lengths)

    @classmethod
    def from_strings(cls, texts: Sequence[str]) -> Ragged:
        return cls.from_bytes([text.encode() for text in texts])

    @classmethod
    def join(cls, parts: Sequence[Ragged]) -> Ragged:
        if len(parts) == 1:
            return parts[0]
        values = np.concatenate([part.values for part in parts])
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def rows_at(self, positions: Array | int) -> Array:
        """The row that each of these positions in `values` lies in."""
        return np.asarray(np.searchsorted(self.offsets, positions, "right") - 1)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def take(self, indices: Array) -> Ragged:
        lengths = self.lengths[indices]
        return Ragged.from_lengths(gather(self.values, self.offsets[indices], lengths), lengths)


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def places(values: Array, byte: int) -> Array:
    """Where `byte` is. NumPy finds the few set words of a mask twice as fast as its set bytes."""
    mask = np.empty(len(values) // 8 + 1, np.uint64)
    mask[-1] = 0
    np.equal(values, byte, out=mask.view(bool)[: len(values)])
    (words,) = (mask != 0).nonzero()
    (within,) = mask.take(words).view(bool).nonzero()
    found: Array = words.take(within >> 3) << 3 | within & 7
    return found


def ranges(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    indices = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(offsets[-1])
    return indices


def gather(values: Array, starts: Array, lengths: Array) -> Array:
    """`values[start:start + length]` for each pair, end to end."""
    if lengths.sum() > _LONG_STRETCH * len(lengths):
        ends = (starts + lengths).tolist()
        return np.concatenate([values[start:end] for start, end in zip(starts.tolist(), ends, strict=True)])
    return values.take(ranges(starts, lengths), axis=0)
