"""Trace tokens back to the characters that they came from, on both lines of `tokenizers`.

Whitespace is where tokenizers take liberties: they drop it, merge it and add it. Everything else of the normalized
text is in the tokens, byte for byte and in order. So characters and tokens are both weighed in such bytes, and the
running totals are laid side by side. A text whose two totals differ has no offsets; none are ever guessed.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamtok.encode.offsets_normal import Normal, code_points, steps, underivable
from streamtok.encode.offsets_weights import LEADING, SIZE, TRAILING, Reweigher, Weights
from streamtok.ragged import Array, Ragged, offsets_of

if TYPE_CHECKING:
    from streamtok.encode.encoder import Encoder

_BLOCK_BYTES = 1 << 16  # of text at a time: the temporary arrays take up to 50 times this
_PROBES = ("The river, it's said, ran  1984 km.", "a\nb\tc - d_e (f)")


class Traced(NamedTuple):
    values: Array
    """One entry for each token."""
    lost: Array
    """Whether each text could not be traced. Its entries mean nothing."""


class Tracer:
    def __init__(self, encoder: Encoder) -> None:
        document = encoder.spec.document()
        self._normal = Normal(encoder.spec, document)
        self._weights = Weights(encoder.engine, document, self._normal)
        self._trims = any(step.get("trim_offsets") for step in steps(document.get("post_processor")))
        ids = encoder.engine.encode_batch(_PROBES, encoder.traits.dtype)
        if self.spans(Ragged.from_strings(_PROBES), ids).lost.any():
            raise underivable(encoder.spec, "they do not spell the normalized text")

    def spans(self, texts: Ragged, ids: Ragged, *, loose: bool = False) -> Traced:
        """Each token's start and end in characters. Whitespace at its edges is left out unless `loose`."""
        traced = Traced(np.zeros((len(ids.values), 2), np.int32), np.zeros(len(texts), bool))
        for start, end in _blocks(texts):
            spans = traced.values[ids.offsets[start] : ids.offsets[end]]
            if texts.offsets[end] - texts.offsets[start] > 2 * _BLOCK_BYTES:
                traced.lost[start] = not self._trace_long(texts[start], ids[start], spans, loose)
                continue
            block = _slice(texts, start, end), _slice(ids, start, end)
            if loose or not self._trace_verbatim(*block, spans):
                traced.lost[start:end] = self._trace(*block, spans, loose)
        return traced

    def overlapping(self, texts: Ragged, ids: Ragged, stretches: Ragged) -> Traced:
        """Whether each token overlaps one of its text's `stretches`, which are spans of characters in order."""
        owners = np.repeat(np.arange(len(texts)), stretches.lengths)
        trails = _trail_bytes(texts)
        firsts = texts.offsets - trails.searchsorted(texts.offsets)
        wanted = stretches.values + firsts[owners, None]
        if (bounds := self._verbatim_bounds(texts, ids, trails)) is not None:
            wanted += (trails - np.arange(len(trails))).searchsorted(wanted, "right")
            starts, ends, lost = bounds[:-1], bounds[1:], np.zeros(len(texts), bool)
        else:
            spans, lost = self.spans(texts, ids, loose=True)
            spans[np.repeat(lost, ids.lengths)] = 0
            spans += np.repeat(firsts[:-1].astype(np.int32), ids.lengths)[:, None]
            starts, ends = np.maximum.accumulate(spans, out=spans).T
            wanted = wanted.astype(np.int32)
        cuts = np.stack([ends.searchsorted(wanted[:, 0], "right"), starts.searchsorted(wanted[:, 1])], 1)
        cuts = cuts.clip(ids.offsets[owners, None], ids.offsets[owners + 1, None])
        edges = np.maximum.accumulate(np.concatenate([[0], cuts.ravel(), [len(ids.values)]]))
        return Traced(np.repeat(np.arange(len(edges) - 1) % 2 == 1, np.diff(edges)), lost)

    def _verbatim_bounds(self, texts: Ragged, ids: Ragged, trails: Array) -> Array | None:
        """Where tokens begin and end in bytes, if they spell the texts just as they are."""
        if self._weights.verbatim and not (self._normal.changes and len(trails)):
            bounds = offsets_of(self._weights.of_tokens(ids.values, SIZE))
            if np.array_equal(bounds[ids.offsets], texts.offsets):
                return bounds
        return None

    def _trace_verbatim(self, texts: Ragged, ids: Ragged, spans: Array) -> bool:
        """A shortcut to what `_trace` gives, with no work for each character. False where it does not apply."""
        trails = _trail_bytes(texts)
        ids = Ragged(ids.values.astype(np.intp), ids.offsets)
        if (bounds := self._verbatim_bounds(texts, ids, trails)) is None:
            return False
        starts = bounds[:-1] + self._weights.of_tokens(ids.values, LEADING)
        ends = bounds[1:] - self._weights.of_tokens(ids.values, TRAILING)
        blank = np.flatnonzero(starts >= ends)
        starts[blank], ends[blank] = bounds[blank], bounds[blank + 1]
        firsts = texts.offsets[:-1] - trails.searchsorted(texts.offsets[:-1])
        for column, places in enumerate((starts, ends)):
            # Each text's first character and each trailing byte lowers the places from some token on.
            drops = np.bincount(places.searchsorted(trails + column), minlength=len(places) + 1)
            np.add.at(drops, ids.offsets[:-1], np.diff(firsts, prepend=0))
            spans[:, column] = places - drops.cumsum()[:-1]
        return True

    def _trace_long(self, text: Array, ids: Array, spans: Array, loose: bool) -> bool:
        """A block at a time. Each begins at a token of the one before that began cleanly, with a character."""
        at = token = characters = 0
        size = _BLOCK_BYTES
        while True:
            block = str(text[at : at + size].data, "utf-8", "ignore")  # which drops only a cut last character
            last = at + size >= len(text)
            some = ids[token:] if last else ids[token : token + size]
            found = np.zeros((len(some), 2), np.int32)
            pair = Ragged.from_strings([block]), Ragged.from_lengths(some, [len(some)])
            lost = self._trace(*pair, found, loose, cut=not last)[0]
            settled = token > 0  # the first token's leading whitespace was in the block before
            start = spans[token, 0] if settled else None
            spans[token : token + len(some)] = found + characters
            if settled:
                spans[token, 0] = start
            if last:
                return not lost
            if loose:
                self._trace(*pair, found, False, cut=True)
            apart = (found[1:, 0] >= found[:-1, 1]) & (found[1:, 1] < len(block) * 7 // 8)
            clean = np.flatnonzero(apart & (self._weights.of_tokens(some[1:]) > 0)) + 1
            if len(clean) == 0:
                size *= 2
                continue
            taken = int(found[clean[-1], 0])
            at, token, characters = at + len(block[:taken].encode()), token + int(clean[-1]), characters + taken
            size = _BLOCK_BYTES

    def _trace(self, texts: Ragged, ids: Ragged, spans: Array, loose: bool, *, cut: bool = False) -> Array:
        """Fill in `spans`, and say which texts are lost. The tokens of a `cut` text may go on beyond it."""
        text = str(texts.values.data, "utf-8")
        codes = texts.values if text.isascii() else code_points(text)
        firsts = texts.offsets if text.isascii() else texts.offsets - _trail_bytes(texts).searchsorted(texts.offsets)
        character_weights = self._weights.of_characters(codes)
        exceptions = self._normal.exceptions(text, codes, firsts)
        character_weights[list(exceptions)] = [min(self._weights.of_form(form), 255) for form in exceptions.values()]
        owners = np.repeat(np.arange(len(codes), dtype=np.int32), character_weights)  # of each unit of weight
        totals = owners.searchsorted(firsts.astype(np.int32))

        weights = self._weights.of_tokens(ids.values)
        if len(irregular := self._weights.irregular(ids.values, text)):
            reweigher = Reweigher(self._weights, text, owners, self._normal.of(text, exceptions))
            _reweigh(reweigher, weights, irregular, ids, totals)
        before = offsets_of(weights)
        lost: Array = np.diff(before[ids.offsets]) != np.diff(totals)
        if lost.any() and not cut:
            before[:-1] += np.repeat(totals[:-1] - before[ids.offsets[:-1]], ids.lengths)
        owners = np.append(owners, np.int32(len(codes)))
        before = before[:-1]
        spans[:, 0] = owners.take(before, mode="clip")
        spans[:, 1] = owners.take(before + weights - 1, mode="clip") + 1
        which = np.arange(len(weights)) if loose else np.flatnonzero(weights == 0)
        if len(which):
            self._place_whitespace(spans, which, ids, weights, before, owners, firsts)
        spans -= np.repeat(firsts[:-1].astype(np.int32), ids.lengths)[:, None]
        return lost

    def _place_whitespace(
        self, spans: Array, which: Array, ids: Ragged, weights: Array, before: Array, owners: Array, firsts: Array
    ) -> None:
        """Give tokens their share of the gaps between solid characters, from the right: tokenizers add on the left."""
        texts = ids.offsets.searchsorted(which, "right") - 1
        low, high = firsts[texts], firsts[texts + 1]
        leading = self._weights.of_tokens(ids.values, LEADING) * (not self._weights.drops_spaces)
        blanks_before = offsets_of(leading)
        solids = np.append(np.flatnonzero(weights), len(weights))

        def start_of(tokens: Array, weight_before: Array) -> Array:
            through = np.minimum(solids[solids.searchsorted(tokens)] + 1, ids.offsets[texts + 1])
            gap_end = np.minimum(owners.take(weight_before, mode="clip"), high)
            gap_start = np.maximum(owners.take(weight_before - 1, mode="clip") + 1, low) * (weight_before > 0)
            start = gap_end - (blanks_before[through] - blanks_before[tokens])
            clipped: Array = np.minimum(np.maximum(start, np.maximum(gap_start, low)), gap_end)
            return clipped

        starts, ends = start_of(which, before[which]), start_of(which + 1, before[which] + weights[which])
        blank = weights[which] == 0
        ends = np.where(self._weights.of_tokens(ids.values[which], TRAILING) > 0, ends, spans[which, 1])
        if not self._trims:  # `tokenizers` credits a word-start marker that it added to the character after it
            ends = np.where(blank & (ends == starts), np.minimum(starts + 1, high), ends)
        spans[which, 0], spans[which, 1] = starts, np.maximum(ends, starts)


def _reweigh(reweigher: Reweigher, weights: Array, irregular: Array, ids: Ragged, totals: Array) -> None:
    weights[irregular] = 0
    before = offsets_of(weights)
    texts = ids.offsets.searchsorted(irregular, "right") - 1
    starts = totals[texts] + before[irregular] - before[ids.offsets[texts]]
    followers = np.where(
        irregular + 1 < ids.offsets[texts + 1], ids.values.take(irregular + 1, mode="clip"), np.int32(-1)
    )
    columns = (irregular, texts, ids.values[irregular], followers, starts, totals[texts + 1])
    gained, current = 0, -1
    for place, text, id_, follower, start, end in zip(*(column.tolist() for column in columns), strict=True):
        gained, current = gained if text == current else 0, text
        weight = weights[place] = reweigher.weigh(id_, follower if follower >= 0 else None, start + gained, end)
        gained += weight


def _blocks(texts: Ragged) -> Iterator[tuple[int, int]]:
    """Runs of texts of at most two blocks' bytes, or one text."""
    large = np.flatnonzero(texts.lengths > _BLOCK_BYTES)
    marks = texts.offsets.searchsorted(np.arange(0, len(texts.values), _BLOCK_BYTES))
    return pairwise(sorted({0, len(texts), *marks.tolist(), *large.tolist(), *(large + 1).tolist()}))


def _slice(ragged: Ragged, start: int, end: int) -> Ragged:
    offsets = ragged.offsets[start : end + 1]
    return Ragged(ragged.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def _trail_bytes(texts: Ragged) -> Array:
    """The places of the bytes that continue a character."""
    return np.flatnonzero(texts.values.view(np.int8) < -64)
