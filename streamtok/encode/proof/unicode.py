"""What we know of each character, whichever Unicode version the engine was built with.

Tables cover the Basic Multilingual Plane. A character is `certain` if it has had one category since Unicode 3.2.
Of any other, and of all beyond the plane, we know only that it is not whitespace.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np

from streamtok.ragged import Array

SIZE = 1 << 16
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co Cn".split()  # noqa: SIM905
# These change with case in ways that depend on the engine: long s and Kelvin fold to ASCII, sigma has a final form.
_FICKLE = "\u017f\u212a\u03a3"


class Unprovable(Exception):
    """A part of the tokenizer whose behaviour we cannot derive."""


def codes_of(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def text_of(codes: Array) -> str:
    return codes.astype(np.uint32, copy=False).tobytes().decode("utf-32-le", "surrogatepass")


def mask_of(characters: str) -> Array:
    mask = np.zeros(SIZE, bool)
    codes = codes_of(characters)
    mask[codes[codes < SIZE]] = True
    return mask


def category_code(name: str) -> int:
    return ord(name[0]) << 8 | ord(name[1])


def in_category(categories: Array, name: str) -> Array:
    found: Array = categories >> 8 == ord(name) if len(name) == 1 else categories == category_code(name)
    return found


@cache
def categories() -> Array:
    return _categories(unicodedata.category)


@cache
def certain() -> Array:
    now = categories()
    settled = (now == _categories(unicodedata.ucd_3_2_0.category)) & ~mask_of(_FICKLE)
    known: Array = settled & ~in_category(now, "Cn") & ~in_category(now, "Cs")
    return known


@cache
def whitespace() -> Array:
    return mask_of(WHITESPACE)


@cache
def attaches() -> Array:
    """Characters that may compose, reorder or form one grapheme with the character before them."""
    mask: Array = ~certain() | in_category(categories(), "M") | mask_of("\u0e33\u0eb3\u200c\u200d\uff9e\uff9f")
    mask[0x1100:0x1200] = True  # Hangul jamo
    return mask


def _categories(category: Callable[[str], str]) -> Array:
    # Most of the plane is long runs of one category: ideographs, Hangul syllables, surrogates, private use.
    runs = ((0x3400, 0x4DB6), (0x4E00, 0x9FA6), (0xAC00, 0xD7A4), (0xD800, 0xE000), (0xE000, 0xF900), (SIZE, SIZE))
    names, done = [], 0
    for start, end in runs:
        names += ["".join(map(category, text_of(np.arange(done, start)))), category(chr(start)) * (end - start)]
        done = end
    return np.frombuffer("".join(names).encode(), ">u2").astype(np.uint16)
