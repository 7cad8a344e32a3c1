"""Find special-token text in samples, and control ids that literal text should not have given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from streamtok.ragged import Array, Ragged, places

_SLICE = 1 << 18  # bounds the temporary arrays
_LOST, _FOUND, _ROOT = range(3)  # nodes of the trie


class TokenFinder:
    """Says which texts hold any of some tokens. All the places where one may begin walk a trie in step."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._tokens = sorted({token.encode() for token in tokens if token}, key=len)
        self._firsts = sorted({token[0] for token in self._tokens})

    def holders(self, texts: Ragged) -> Array:
        found = np.zeros(len(texts), bool)
        for first in self._firsts:
            for at in _grouped_places(texts.values, first):
                self._walk(texts, at, first, found)
        return found

    def _walk(self, texts: Ragged, at: Array, first: int, found: Array) -> None:
        columns, steps = self._trie
        nodes, size = np.full(len(at), steps[_ROOT, columns[first]]), 1
        while True:
            if (ended := nodes == _FOUND).any():
                owners = texts.rows_at(at[ended])
                found[owners[at[ended] + size <= texts.offsets[owners + 1]]] = True
            (alive,) = (nodes >= _ROOT).nonzero()
            if not len(alive):
                return
            at = at.take(alive)
            read = columns.take(texts.values.take(at + size, mode="clip"))
            nodes, size = steps.take(nodes.take(alive) * steps.shape[1] + read), size + 1

    @cached_property
    def _trie(self) -> tuple[Array, Array]:
        """Each byte's column, and for each node the one to which each column leads."""
        used = sorted(set(b"".join(self._tokens)))
        columns = np.zeros(256, np.uint8)
        columns[used] = np.arange(len(used)) + 1
        edges: dict[tuple[int, int], int] = {}
        count = _ROOT + 1
        for token in self._tokens:
            node = _ROOT
            for place, byte in enumerate(token, 1):
                node = edges.setdefault((node, byte), _FOUND if place == len(token) else count)
                count += node == count
                if node == _FOUND:  # perhaps by a shorter token, which then suffices
                    break
        steps = np.full((count, len(used) + 1), _LOST, np.int32)
        nodes, read = np.array(list(edges)).T
        steps[nodes, columns[read]] = list(edges.values())
        return columns, steps


def _grouped_places(values: Array, byte: int) -> Iterator[Array]:
    """Where `byte` is, in groups that are bounded but few: each step of a walk has a fixed cost."""
    group: list[Array] = []
    for start in range(0, len(values), _SLICE):
        if len(at := places(values[start : start + _SLICE], byte)):
            group.append(at + start)
        if group and (start + _SLICE >= len(values) or sum(map(len, group)) > _SLICE // 8):
            yield np.concatenate(group)
            group = []


def rows_with(ids: Ragged, wanted: Array) -> Array:
    """Which rows hold an id for which the table `wanted` is true. Ids past its end count as its last entry."""
    found = np.zeros(len(ids), bool)
    for start in range(0, len(ids.values), _SLICE):
        at = np.flatnonzero(wanted.take(ids.values[start : start + _SLICE], mode="clip")) + start
        found[ids.rows_at(at)] = True
    return found
