"""Which neighbours a model can never join in one token: there a word can be cut without changing its tokens."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streamtok.encode.document import is_byte_level, model_type
from streamtok.encode.proof.unicode import SIZE, codes_of, mask_of, text_of
from streamtok.ragged import Array

BETWEEN = "\U0010ffff"  # parts tokens that are analysed as one text
_STEADY_SCORE = 1 << 10  # from this sum on, adding a score to it rounds away the error of parsing that score
_MOST_DEPTH = 2048
_SHOWN = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {byte: byte for byte in _SHOWN} | dict(enumerate(sorted(set(range(256)) - set(_SHOWN)), 256))
"""The byte that each character of a byte-level vocabulary stands for."""


@dataclass(frozen=True)
class Joins:
    characters: Array
    """The tokens as code points, with BETWEEN for each end and each broken character."""
    byte_pairs: Array | None = None
    """For a model of bytes, `[last byte, first byte]`: a token may join broken or missing characters there."""
    strange: Array | None = None
    """Characters beside which no cut is known to be safe."""
    unknown: Array | None = None
    """Characters that may share one unknown token."""
    depth: tuple[int, int] | None = None
    """See `Cuts.depth`."""


def analyse(document: dict[str, Any]) -> Joins | None:
    """None for a model that reads each word as a whole."""
    model = document["model"]
    if model_type(model) == "Unigram":
        return None if is_byte_level(document) else _unigram(model)
    if model_type(model) != "BPE" or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return None
    vocab = msgspec.json.decode(model["vocab"], type=dict[str, int])
    # This setting takes a word that is a token as it stands. A word with an unjoined place in it is no token.
    depth = (1, 1) if model.get("ignore_merges") else None
    text = BETWEEN.join(vocab)
    if text.count(BETWEEN) != len(vocab) - 1:  # characters beyond the plane are all alike to us
        vocab = {token.replace(BETWEEN, "\U0010fffe"): id_ for token, id_ in vocab.items()}
        text = BETWEEN.join(vocab)
    if is_byte_level(document):
        missing = [byte for code, byte in BYTE_OF.items() if chr(code) not in vocab]
        del vocab  # it is large, and so are the arrays to come
        return None if model.get("byte_fallback") else _bytes(text, missing, depth)
    if not model.get("byte_fallback"):
        return Joins(codes_of(text), strange=~_single(codes_of(text)), depth=depth)
    needed = (byte for byte in range(0xF5) if byte not in (0xC0, 0xC1) and (byte > 0x7F or chr(byte) not in vocab))
    spelled = {f"<0x{byte:02X}>" for byte in range(256)} & vocab.keys()
    if any(f"<0x{byte:02X}>" not in spelled for byte in needed) or text.count("<0x") != len(spelled):
        return None  # some character is unknown after all, or a byte's token is merged
    if not depth and not any(token[1:] in vocab or token[2:] in vocab for token in spelled):
        text = BETWEEN.join(vocab.keys() - spelled)  # no merge can spell these
    return Joins(codes_of(text), depth=depth)


def _single(codes: Array) -> Array:
    """The characters that are tokens."""
    between = np.concatenate([[True], codes == ord(BETWEEN), [True]])
    alone = codes[between[:-2] & between[2:]]
    mask = np.zeros(SIZE, bool)
    mask[alone[alone < SIZE - 2]] = True
    return mask


def _bytes(text: str, missing: list[int], depth: tuple[int, int] | None) -> Joins:
    byte_of = np.full(512, 0xFF, np.uint8)  # no text holds this byte
    byte_of[list(BYTE_OF)] = list(BYTE_OF.values())
    codes = codes_of(byte_of.take(codes_of(text), mode="clip").tobytes().decode("utf-8", "surrogateescape"))
    broken = codes >> 8 == 0xDC
    at = np.flatnonzero((broken[:-1] | broken[1:]) & (codes[:-1] != 0xDCFF) & (codes[1:] != 0xDCFF))
    byte_pairs = np.zeros((256, 256), bool)
    byte_pairs[last_byte(codes[at]), first_byte(codes[at + 1])] = True
    byte_pairs[missing, :] = byte_pairs[:, missing] = True
    return Joins(np.where(broken, ord(BETWEEN), codes), byte_pairs, depth=depth)


def first_byte(codes: Array) -> Array:
    """Of each character in UTF-8. An escaped byte is its own."""
    cases = [codes < 0x80, codes < 0x800, codes >> 8 == 0xDC, codes < 0x10000]
    return np.select(cases, [codes, 0xC0 | codes >> 6, codes & 0xFF, 0xE0 | codes >> 12], 0xF0 | codes >> 18)


def last_byte(codes: Array) -> Array:
    return np.where((codes < 0x80) | (codes >> 8 == 0xDC), codes & 0xFF, 0x80 | codes & 0x3F)


class _Scored(msgspec.Struct, array_like=True, gc=False):
    token: str
    score: float


def scored_tokens(model: dict[str, Any]) -> tuple[str, Array]:
    """A Unigram vocabulary: its tokens parted by BETWEEN, and their scores."""
    vocab = msgspec.json.decode(model["vocab"], type=list[_Scored])
    return BETWEEN.join([entry.token for entry in vocab]), np.array([entry.score for entry in vocab])


def _unigram(model: dict[str, Any]) -> Joins | None:
    """Equal sums of scores are told apart by rounding, which depends on the sum so far: on the whole word.

    Scores from SentencePiece are 32-bit, so deep in a word, where the sum is large, adding them is exact.
    """
    text, scores = scored_tokens(model)
    costs = -scores[scores != 0]
    narrow = np.allclose(scores.astype(np.float32), scores, rtol=2**-51, atol=0)
    if not narrow or not len(costs) or costs.min() < _STEADY_SCORE / _MOST_DEPTH or costs.max() >= 64:
        return None
    codes = codes_of(text)
    ends = np.append(np.flatnonzero(codes == ord(BETWEEN)), len(codes))
    if len(ends) != len(scores):
        return None
    free = mask_of(text_of(codes[ends[scores == 0] - 1]))  # these end tokens that add nothing
    depth = math.ceil(_STEADY_SCORE / costs.min()), 0
    return Joins(codes, strange=free, unknown=~_single(codes), depth=depth)
