"""More cuts for a byte-level model with `ignore_merges`, which takes a word that is a token as it stands.

A cut inside a word is wrong there only if a side is a token that the merges would not have made. The engine tells us
which those are. We ask it only about characters of three bytes, the scripts whose words are long and seldom repeat.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from streamtok.encode import cuts as rules
from streamtok.encode.cuts import FLAGS, LAST_CODE, Cuts
from streamtok.encode.engine import Engine
from streamtok.encode.proof.joins import BYTE_OF
from streamtok.encode.proof.unicode import SIZE
from streamtok.ragged import Array

_FIRST_WIDE = 0x800
_TAILS = "\u01c2\u00ac"  # a rare letter and a rare sign


class Tokens(NamedTuple):
    texts: list[str]
    ids: Array
    firsts: Array  # characters
    lasts: Array


def relax(cuts: Cuts, wide: Tokens, engine: Engine) -> Cuts:
    """`cuts` with the unjoined places between wide characters as cuts too. The tokenizer must not normalize."""
    texts, ids, firsts, lasts = wide
    merged = np.zeros(len(texts), bool)
    for tail in _TAILS:
        # With a tail in the same word, the word is not this token. If it still begins with it, merges made it.
        found = rules.judge(cuts.tables, rules.ALL_GUARDS, lasts, ord(tail), 32)
        asked = np.flatnonzero(~merged & (found & rules.GLUED != 0))
        encoded = engine.encode_batch([texts[index] + tail for index in asked], "int32")
        merged[asked] = (encoded.lengths > 1) & (np.append(encoded.values, -1)[encoded.offsets[:-1]] == ids[asked])
    left, right = cuts.left | rules.STRANGE_RIGHT << FLAGS, cuts.right | rules.STRANGE_LEFT << FLAGS
    for side, flag, edges in ((left, rules.STRANGE_LEFT, lasts), (right, rules.STRANGE_RIGHT, firsts)):
        barred = np.arange(SIZE) < _FIRST_WIDE
        barred[edges[~merged]] = True
        side[barred] |= flag << FLAGS
    return replace(cuts, left=left, right=right, enough=rules.SAFE | rules.UNJOINED, depth=None)


def wide_tokens(raw: msgspec.Raw) -> Tokens:
    """The tokens that are whole characters, a wide one among them, and their ids."""
    vocab = msgspec.json.decode(raw, type=dict[str, int])
    texts, ids = [], []
    for token in filter(re.compile("[\xe0-\xef]").search, vocab):
        with suppress(UnicodeError):
            texts.append(token.translate(BYTE_OF).encode("latin-1").decode())
            ids.append(vocab[token])
    edges = (np.array([min(ord(text[at]), LAST_CODE) for text in texts], np.int64) for at in (0, -1))
    return Tokens(texts, np.array(ids, np.int64), *edges)
