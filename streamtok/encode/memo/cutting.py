"""The compiled loops that find cuts: a table for pairs of ASCII characters, and `cuts.judge` for the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.extending import register_jitable

from streamtok.encode import cuts
from streamtok.encode.cuts import ALL_GUARDS, KIND, LAST_CODE, ORDINARY_GUARDS, SAFE_BEFORE_WORD, judge
from streamtok.encode.memo.intrinsics import load8, load16, lowest_bit, places, prefetch, without_lowest_bit
from streamtok.encode.memo.layout import HOLDS_SPECIAL, STRETCH

Function = TypeVar("Function", bound=Callable[..., Any])
Pointer = Any

_FOLLOWERS = 2 << 16  # `quick` holds a table of pairs without special tokens, one with them, and then the followers
_SPACE = 32
_READ_AHEAD = 1024


def inlined(function: Function) -> Function:
    return cast(Function, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))


inlined(cuts.pair_slot)
inlined(judge)


@inlined
def decode(text: Pointer, at: int, end: int) -> tuple[int, int]:
    """The character at `at` and its size. The end of a text counts as a space."""
    if at >= end:
        return _SPACE, 0
    lead = load8(text, at)
    if lead < 0x80:
        return lead, 1
    if lead < 0xE0 and at + 1 < end:
        return (lead & 0x1F) << 6 | load8(text, at + 1) & 0x3F, 2
    if lead < 0xF0 and at + 2 < end:
        return (lead & 0x0F) << 12 | (load8(text, at + 1) & 0x3F) << 6 | load8(text, at + 2) & 0x3F, 3
    return LAST_CODE, min(4, end - at)


@inlined
def _ascii_cuts(text: Pointer, at: int, asked: int, rules: Any, table: int, found: Pointer, count: int) -> int:
    _, quick, _, origin = rules
    while asked:
        place = at + lowest_bit(asked)
        asked = without_lowest_bit(asked)
        found[count] = place - origin
        count += load8(quick, table + load16(text, place - 1)) & load8(quick, _FOLLOWERS + load8(text, place + 1)) != 0
    return count


@inlined
def _other_cuts(
    text: Pointer, begin: int, at: int, stop: int, end: int, rules: Any, table: int, found: Pointer, count: int
) -> tuple[int, int]:
    """A character at a time, until ASCII goes on for a while."""
    tables, quick, enough, origin = rules
    left, right, verdicts, _, _ = tables
    guards = ALL_GUARDS if table else ORDINARY_GUARDS
    back = at - 1
    while back > begin and load8(text, back) & 0xC0 == 0x80:
        back -= 1
    a, size = decode(text, back, end)
    at = max(at, back + size)
    b, size = decode(text, at, end)
    again = at + 1
    while at < stop and (at < again or a | b > 0x7F):
        c, following = decode(text, at + size, end)
        found[count] = at - origin
        if a | b < 0x80:
            count += load8(quick, table + (b << 8 | a)) & load8(quick, _FOLLOWERS + min(c, 0x80)) != 0
        elif a != _SPACE:
            again = at + 4
            if verdicts[(left[a] >> KIND & 0xFF) << 8 | right[b] >> KIND & 0xFF] & (enough | SAFE_BEFORE_WORD):
                count += judge(tables, guards, a, b, c) & enough != 0
        at += size
        a, b, size = b, c, following
    return at, count


@inlined
def find_cuts(
    text: Pointer, span: Any, at: int, stop: int, special: int, rules: Any, found: Pointer, count: int
) -> tuple[int, int]:
    """Append to `found` the cuts from `at` to about `stop`. Returns how far it came, and the new count.

    `span` is where this text begins and ends, and where the last text does.
    """
    begin, end, total = span
    table = special << 16
    while at < stop:
        if at + 65 <= total:
            prefetch(text, at + _READ_AHEAD)
            asked, wide = places(text, at)
            if wide == 0 and at + 65 <= end:
                count = _ascii_cuts(text, at, asked, rules, table, found, count)
                at += 64
                continue
            plain = min(lowest_bit(wide), end - 1 - at, 63)  # the last byte of a text has no follower
            count = _ascii_cuts(text, at, asked & (1 << plain) - 1, rules, table, found, count)
            at += plain
        at, count = _other_cuts(text, begin, at, max(stop, at + 1), end, rules, table, found, count)
    return at, count


def stretch(
    text: Pointer, offsets: Pointer, texts: int, notes: Pointer,
    left: Pointer, right: Pointer, verdicts: Pointer, pairs: Pointer, quick: Pointer, mask: int, enough: int,
    edges: Pointer, bounds: Pointer, firsts: Pointer,
) -> int:  # fmt: skip
    """Cut the texts into stretches of `STRETCH` bytes or more. `firsts` gets the number of each text's first."""
    count = 0
    for index in range(texts):
        begin, end, special = offsets[index], offsets[index + 1], load8(notes, index) & HOLDS_SPECIAL
        bounds[count], firsts[index] = begin, count
        count += 1
        at = begin + STRETCH
        while at < end:
            origin = at
            rules = (left, right, verdicts, pairs, mask), quick, enough, origin
            at, found = find_cuts(text, (begin, end, offsets[texts]), at, min(at + 16, end), special, rules, edges, 0)
            if found:
                bounds[count] = origin + edges[0]
                at = bounds[count] + STRETCH
                count += 1
    bounds[count], firsts[texts] = offsets[texts], count
    return count
