"""Work through texts of any length in batches of bounded size, cutting long texts where that is safe."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from streamtok.encode.cuts import UncuttableError
from streamtok.ragged import Array, Ragged

_TEXT_OVERHEAD = 16  # a text costs as much memory as this many more bytes would


class Collector:
    """Gathers ids in a buffer that grows in place, so that a long text's ids are never held twice."""

    def __init__(self, dtype: str) -> None:
        self._dtype = np.dtype(dtype)
        self._data = bytearray()

    def __len__(self) -> int:
        return len(self._data) // self._dtype.itemsize

    def add(self, ids: Array) -> None:
        self._data += ids.data

    def finish(self, offsets: Array) -> Ragged:
        return Ragged(np.frombuffer(self._data, self._dtype), offsets)


def in_batches(
    texts: Ragged,
    continued: Array,
    encode: Callable[[Ragged, Array, Array], Ragged],
    next_cut: Callable[[memoryview, int, int], int],
    *,
    dtype: str,
    size: int,
) -> Ragged:
    """The ids of `texts`, of which `continued` follow a cut.

    `encode` gets batches of about `size` bytes, which of their texts follow a cut, and the text that each is part of.
    `next_cut(text, start, size)` ends a part of a long text.
    """
    owners = np.arange(len(texts))
    if len(texts.values) + len(texts) * _TEXT_OVERHEAD <= size:
        return encode(texts, continued, owners)
    cuts, cut_texts = _cuts(texts, next_cut, size)
    places = np.array(cut_texts, np.intp) + 1
    bounds = np.insert(texts.offsets, places, cuts)
    continued, owners = np.insert(continued, places, True), np.insert(owners, places, cut_texts)
    weight = bounds + np.arange(len(bounds)) * _TEXT_OVERHEAD
    ids, ends = Collector(dtype), np.zeros(len(texts) + 1, np.int64)
    start = 0
    while start < len(owners):
        end = max(int(np.searchsorted(weight, weight[start] + size, "right")) - 1, start + 1)
        batch = Ragged(texts.values[bounds[start] : bounds[end]], bounds[start : end + 1] - bounds[start])
        try:
            encoded = encode(batch, continued[start:end], owners[start:end])
        except UncuttableError as error:
            error.index = int(owners[start + error.index])
            raise
        if end - start == len(owners) == len(texts):
            return encoded
        np.maximum.at(ends, owners[start:end] + 1, encoded.offsets[1:] + len(ids))
        ids.add(encoded.values)
        start = end
    return ids.finish(ends)


def _cuts(texts: Ragged, next_cut: Callable[[Any, int, int], int], size: int) -> tuple[list[int], list[int]]:
    """Where the long texts are cut, and in which text each cut is."""
    cuts, owners = [], []
    for index in np.flatnonzero(texts.lengths > size).tolist():
        text, at = texts[index].data, 0
        try:
            while (at := next_cut(text, at, size)) < len(text):
                cuts.append(int(texts.offsets[index]) + at)
                owners.append(index)
        except UncuttableError as error:
            error.index = index
            raise
    return cuts, owners
