"""The compiled loop that finds cuts: a table for pairs of ASCII characters, and `cuts.judge` for the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.extending import register_jitable

from streamtok.encode import cuts
from streamtok.encode.cuts import ALL_GUARDS, KIND, LAST_CODE, ORDINARY_GUARDS, SAFE_BEFORE_WORD, judge
from streamtok.encode.memo.intrinsics import load8, load16, load64

Function = TypeVar("Function", bound=Callable[..., Any])
Pointer = Any

_HIGH_BITS = -0x7F7F7F7F7F7F7F80
_FOLLOWERS = 2 << 16  # `quick` holds a table of pairs without special tokens, one with them, and then the followers
_SPACE = 32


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
def find_cuts(
    text: Pointer, begin: int, at: int, stop: int, end: int, special: int, rules: Any, found: Pointer, count: int
) -> tuple[int, int]:
    """Append to `found` the cuts from `at` to about `stop` in the text `begin:end`. Returns how far, and the count."""
    left, right, verdicts, pairs, quick, enough, origin = rules
    table = special << 16
    guards = ALL_GUARDS if special else ORDINARY_GUARDS
    while at < stop:
        while at < stop and at + 8 < end and (load64(text, at - 1) | load64(text, at)) & _HIGH_BITS == 0:
            for step in range(8):
                allowed = load8(quick, table + load16(text, at + step - 1))
                found[count] = at + step - origin
                count += allowed & load8(quick, _FOLLOWERS + load8(text, at + step + 1)) != 0
            at += 8
        back = at - 1
        while back > begin and load8(text, back) & 0xC0 == 0x80:
            back -= 1
        a, size = decode(text, back, end)
        at = max(at, back + size)
        b, size = decode(text, at, end)
        again = at + 8
        while at < stop and (at < again or a | b > 0x7F):
            c, following = decode(text, at + size, end)
            found[count] = at - origin
            if a | b < 0x80:
                count += load8(quick, table + (b << 8 | a)) & load8(quick, _FOLLOWERS + min(c, 0x80)) != 0
            elif a != _SPACE:
                again = at + 6  # a space between two words is not worth leaving this loop for
                if verdicts[(left[a] >> KIND & 0xFF) << 8 | right[b] >> KIND & 0xFF] & (enough | SAFE_BEFORE_WORD):
                    count += judge(left, right, verdicts, pairs, guards, a, b, c) & enough != 0
            at += size
            a, b, size = b, c, following
    return at, count
