"""Find special-token text in samples, and control ids that literal text should not have given."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from streamtok.ragged import Array, Ragged

_SLICE = 1 << 18  # bounds the temporary arrays
_FILTER_DEPTH = 3


class TokenFinder:
    """Says which texts hold any of some tokens. Array filters on the first bytes spare most texts the search."""

    def __init__(self, tokens: Iterable[str]) -> None:
        encoded = sorted({token.encode() for token in tokens if token})
        self._source = b"|".join(map(re.escape, encoded))
        self._pattern: re.Pattern[bytes] | None = None  # a thousand tokens take a while to compile
        self._firsts = sorted({token[0] for token in encoded})
        self._followers = np.zeros((min([_FILTER_DEPTH, *(len(token) - 1 for token in encoded)]), 256), bool)
        for depth, allowed in enumerate(self._followers, 1):
            allowed[[token[depth] for token in encoded]] = True

    def holders(self, texts: Ragged) -> Array:
        found = np.zeros(len(texts), bool)
        for start in range(0, len(texts.values), _SLICE):
            for first in self._firsts:
                at = np.flatnonzero(texts.values[start : start + _SLICE] == first) + start
                for depth, allowed in enumerate(self._followers, 1):
                    at = at[allowed[texts.values.take(at + depth, mode="clip")]]
                if len(at):
                    self._confirm(texts, at, found)
        return found

    def _confirm(self, texts: Ragged, candidates: Array, found: Array) -> None:
        self._pattern = self._pattern or re.compile(self._source)
        owners = np.searchsorted(texts.offsets, candidates, "right") - 1
        data = texts.values.data
        for at, owner, end in zip(
            candidates.tolist(), owners.tolist(), texts.offsets[owners + 1].tolist(), strict=True
        ):
            if not found[owner] and self._pattern.match(data, at, end):
                found[owner] = True


def rows_with(ids: Ragged, wanted: Array) -> Array:
    """Which rows hold an id for which the table `wanted` is true. Ids past its end count as its last entry."""
    found = np.zeros(len(ids), bool)
    for start in range(0, len(ids.values), _SLICE):
        at = np.flatnonzero(wanted.take(ids.values[start : start + _SLICE], mode="clip")) + start
        found[np.searchsorted(ids.offsets, at, "right") - 1] = True
    return found
