"""Decide where a regular expression's splitting of a text survives a cut, for all texts at once.

Splitting looks ahead: where a match ends depends on which longer matches fail. So we build an automaton that guesses.
Its state holds the threads of the current match, best first, and the threads that earlier guesses need to fail.
Exactly one run reaches the end of any text, and that run is the splitting. A cut is then a question about one step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamtok.encode.proof.pattern import Ahead, Chars, Choice, Loop, Node, Row
from streamtok.encode.proof.unicode import Unprovable
from streamtok.ragged import Array

_MOST_STATES = 1500
_MATCH = 0
Threads = tuple[int, ...]
State = tuple[Threads, frozenset[int]]
"""No threads means a gap between matches."""


class Verdicts(NamedTuple):
    """Indexed by the symbols `[a, b, c]` around a cut `a|bc`. The last `c` is the end of the text."""

    splits: Array
    """The text always splits at the cut, and each side splits alone as it does within the whole."""
    keeps: Array
    """Cutting adds a split at the cut at most, and changes no other."""
    may_split: Array
    """`[a, b]`: some text splits here."""


class _Program:
    """The expression as threads that step over symbols in order of preference, as a backtracking engine tries them."""

    def __init__(self, node: Node, members: Mapping[Chars, list[bool]]) -> None:
        self._members = members
        # Each instruction is (symbols it accepts or None, whether it consumes one, what follows).
        self._code: list[tuple[list[bool] | None, bool, list[int]]] = [(None, False, [])]
        self._steps: dict[tuple[Threads, int], tuple[bool, Threads]] = {}
        self.start = self._spread([self._compile(node, _MATCH)])

    def _emit(self, accepts: list[bool] | None, consumes: bool, following: list[int]) -> int:
        self._code.append((accepts, consumes, following))
        return len(self._code) - 1

    def _compile(self, node: Node, then: int) -> int:
        match node:
            case Chars():
                return self._emit([*self._members[node], False], True, [then])
            case Ahead():
                return self._emit([*self._members[node.chars], node.at_end], False, [then])
            case Choice():
                return self._emit(None, False, [self._compile(item, then) for item in node.items])
            case Loop():
                again = [then]
                again.insert(0, self._compile(node.item, self._emit(None, False, again)))
                return again[0]
            case Row():
                for item in reversed(node.items):
                    then = self._compile(item, then)
                return then

    def _spread(self, threads: list[int]) -> Threads:
        """Follow every branch, so that threads with one future look the same."""
        stack, found = threads[::-1], []
        while stack and _MATCH not in found:
            accepts, _, following = self._code[at := stack.pop()]
            if accepts is None and following:
                stack += reversed(following)
            elif at not in found:
                found.append(at)
        return tuple(found)

    def step(self, threads: Threads, symbol: int) -> tuple[bool, Threads]:
        """Whether a match can end before `symbol`, and the threads that consume it and are preferred to that match."""
        if (known := self._steps.get((threads, symbol))) is not None:
            return known
        stack, seen, moved = list(reversed(threads)), set(), list[int]()
        while stack and stack[-1] != _MATCH:
            accepts, consumes, following = self._code[at := stack.pop()]
            if at not in seen and (accepts is None or accepts[symbol]):
                seen.add(at)
                (moved if consumes else stack).extend(reversed(following))
        known = self._steps[threads, symbol] = bool(stack), self._spread(moved)
        return known


def verdicts(node: Node, members: Mapping[Chars, list[bool]], size: int) -> Verdicts:
    """`members` says which of the `size` symbols each set in `node` holds."""
    program = _Program(node, members)
    moves, final = _explore(program, size)
    live = _reaching(final, moves)
    moves = [move for move in moves if move[2] in live]
    before = np.zeros((max(live) + 1, size), bool)
    after = np.zeros((max(live) + 1, size + 1), bool)
    after[list(final), size] = True
    for source, symbol, target, _, _ in moves:
        before[target, symbol] = after[source, symbol] = True
    splits, keeps = np.ones((2, size, size, size + 1), bool)
    may_split = np.zeros((size, size), bool)
    for source, symbol, target, boundary, as_fresh in moves:
        may_split[:, symbol] |= before[source] & boundary
        if not (boundary and source in final):
            spared = ~np.outer(before[source], after[target])
            splits[:, symbol] &= spared
            if not (as_fresh and source in final):
                keeps[:, symbol] &= spared
    return Verdicts(splits, keeps, may_split)


Move = tuple[int, int, int, bool, bool]
"""Source, symbol, target; whether the text splits before the symbol; whether it goes on as a new text would."""


def _explore(program: _Program, size: int) -> tuple[list[Move], set[int]]:
    """Every move from the start of a text, and the states in which a text may end."""
    states: list[State] = [((), frozenset())]
    numbers = {states[0]: 0}
    moves: list[Move] = []
    final = set()
    for source, (threads, failing) in enumerate(states):
        if source > _MOST_STATES:
            raise Unprovable("an intricate pattern")
        ordered = tuple(failing)
        for symbol in range(size + 1):
            contradicted, moved = program.step(ordered, symbol)
            if contradicted:
                continue
            may_end, longer = program.step(threads, symbol) if threads else (True, ())
            if symbol == size:
                final |= {source} if may_end else set()
                continue
            fresh = program.step(program.start, symbol)[1]
            options = [((longer, frozenset(moved)), False, longer == fresh)] if longer else []
            if may_end:
                options += [((fresh, frozenset(moved + longer)), True, True)] if fresh else []
                options += [(((), frozenset(moved + longer + fresh)), bool(threads), True)]
            for state, boundary, as_fresh in options:
                if _MATCH in state[1]:
                    continue
                if state not in numbers:
                    numbers[state] = len(states)
                    states.append(state)
                moves.append((source, symbol, numbers[state], boundary, as_fresh))
    return moves, final


def _reaching(final: set[int], moves: list[Move]) -> set[int]:
    sources = defaultdict(set)
    for source, _, target, _, _ in moves:
        sources[target].add(source)
    live, fringe = set(final), set(final)
    while fringe:
        fringe = set().union(*(sources[target] for target in fringe)) - live
        live |= fringe
    return live
