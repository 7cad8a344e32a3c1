"""Which parts of Unigram words can be remembered on their own.

Rounding breaks ties between spellings, and it depends on all the word before. Only a part with no tie is the same
in every word.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from streamtok.encode.cuts import BOTH_UNKNOWN, FLAGS, KIND, SAFE, UNJOINED, Cuts
from streamtok.encode.document import flatten
from streamtok.encode.memo import layout
from streamtok.encode.memo.native import addresses, loops
from streamtok.encode.memo.table import aligned
from streamtok.encode.proof.joins import BETWEEN, scored_tokens
from streamtok.encode.proof.unicode import codes_of, text_of
from streamtok.ragged import Array


def within_words(cuts: Cuts) -> Cuts:
    """Every unjoined place as a cut. Without ties, the sum of scores that a long anchor provides does not matter."""
    left = cuts.left & ~(BOTH_UNKNOWN << FLAGS)  # parts.py puts runs of unknown characters together again
    anchors = tuple(anchor[:1] for anchor in cuts.anchors)
    return replace(cuts, left=left, enough=SAFE | UNJOINED, depth=None, anchors=anchors)


def word_openers(cuts: Cuts) -> Array:
    """For each byte, whether it is a character before which every cut is one between words."""
    within = (cuts.verdicts.reshape(256, 256) & (SAFE | UNJOINED) == UNJOINED).any(axis=0)
    return np.append(~within[cuts.right[:128] >> KIND & 0xFF], np.zeros(128, bool))


class Ties:
    def __init__(self, document: dict[str, Any]) -> None:
        model = document["model"]
        text, scores = scored_tokens(model)
        self.unknown = -1 if model.get("unk_id") is None else model["unk_id"]
        known, codes = len(scores), codes_of(text + BETWEEN)
        holders, bridges = _beside_unknown(codes, self.unknown)
        codes = np.append(codes, codes_of("".join(bridge + BETWEEN for bridge in bridges)))
        starts = np.append(0, np.flatnonzero(codes == ord(BETWEEN)) + 1)
        self._codes = codes.astype(np.uint16)  # characters that this confuses can only add rivals
        self._tokens = tokens = np.ones((len(starts), 2), np.int32)  # a bridge has a positive score
        tokens[:, 0], tokens[:known, 1] = starts, np.rint(scores * layout.SCORE_UNITS)
        mask = min(1 << (known * 3 // 2).bit_length(), 1 << 24) - 1
        self._table = aligned(34 * (mask + 1))
        vocabulary, table = addresses(self._codes, tokens), (*addresses(self._table), mask)
        loops().enter(*vocabulary, len(starts) - 1, *table)
        free = self.unknown >= 0 and scores[self.unknown] == 0  # otherwise other tokens may tie with its own spelling
        self._trusted = self.unknown if free else -1
        self._lasting = *vocabulary, known, self._trusted, *table, int(np.diff(starts).max()) - 1
        added = [token["id"] for token in document["added_tokens"] if token["id"] < known]
        tokens[[*added, *holders, self.unknown], 1] = layout.UNSPELLED
        mark = (BETWEEN + text + BETWEEN).find(f"{BETWEEN}▁{BETWEEN}")
        self._mark = text.count(BETWEEN, 0, mark) if mark >= 0 else -1
        last = [*flatten(document.get("pre_tokenizer"), "pretokenizers")][-1:]
        marks = any(step["type"] == "Metaspace" and step.get("prepend_scheme", "always") == "always" for step in last)
        plain = any(token["id"] == self.unknown and not token.get("special") for token in document["added_tokens"])
        self.always_fuses = marks and last[0].get("add_prefix_space") is not False and mark >= 0 and not plain
        """Every word begins with a known mark, so only special-token text gives two unknown tokens in a row."""

    def __call__(self, ids: Array, starts: Array, lengths: Array) -> Array:
        """Which pieces may have other ids elsewhere. `ids` must go on for `SLACK` more after the last piece."""
        ids, doubtful = ids.astype(np.int32, copy=False), np.zeros(len(starts), bool)
        scratch = np.empty((layout.LONGEST_SPELLING + 1, 4), np.int64), np.empty((layout.MOST_RIVALS, 2), np.int64)
        loops().doubt(*addresses(ids, starts, lengths), len(starts), *self._lasting, *addresses(*scratch, doubtful))
        # Any token beats the unknown one by far. So where that stands alone, or after the mark, none matched.
        marked = ids[starts] == self._mark
        doubtful &= (lengths != 1 + marked) | (ids[starts + marked] != self._trusted)
        return doubtful


def _beside_unknown(codes: Array, unknown: int) -> tuple[list[int], set[str]]:
    """The tokens that hold a character which is no token, and the bridges.

    The engine does not say which text an unknown token stands for: such characters, or its own spelling. No other
    spelling goes around it unless a token reaches into that text from beside it. A bridge is how that would look.
    """
    ends = np.flatnonzero(codes == ord(BETWEEN))
    lengths = np.diff(ends, prepend=-1) - 1
    strange = np.ones(ord(BETWEEN) + 1, bool)
    strange[codes[ends[lengths == 1] - 1]] = strange[-1] = False
    found = np.flatnonzero(strange[codes])
    holders = np.unique(np.searchsorted(ends, found)).tolist()
    run = chr(layout.UNKNOWN_RUN)
    before: set[str] = set()
    after: set[str] = set()
    for holder in holders:
        own = codes[ends[holder] - lengths[holder] : ends[holder]]
        stretches = re.split(f"{run}+", text_of(np.where(strange[own], layout.UNKNOWN_RUN, own)))
        before.update(stretches[:-1])
        after.update(stretches[1:])
    if unknown >= 0 and lengths[unknown]:
        first, last = codes[ends[unknown] - lengths[unknown]], codes[ends[unknown] - 1]
        before.update(text_of(codes[:-1][codes[1:] == first]))
        after.update(text_of(codes[1:][codes[:-1] == last]))
    nothing = {"", BETWEEN}
    return holders, {text + run for text in before - nothing} | {run + text for text in after - nothing}
