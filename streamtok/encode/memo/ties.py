"""Which parts of Unigram words can be remembered on their own.

Rounding breaks ties between spellings, and it depends on all the word before. Only a part with no tie is the same
in every word.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from streamtok.encode.cuts import BOTH_UNKNOWN, FLAGS, SAFE, UNJOINED, Cuts
from streamtok.encode.memo import layout
from streamtok.encode.memo.native import addresses, loops
from streamtok.encode.memo.table import aligned
from streamtok.encode.proof.joins import BETWEEN, scored_tokens
from streamtok.encode.proof.splitting import flatten
from streamtok.ragged import Array, Ragged


def within_words(cuts: Cuts) -> Cuts:
    """Every unjoined place as a cut. Without ties, the sum of scores that a long anchor provides does not matter."""
    left = cuts.left & ~(BOTH_UNKNOWN << FLAGS)  # misses.py puts runs of unknown characters together again
    anchors = tuple(anchor[:1] for anchor in cuts.anchors)
    return replace(cuts, left=left, enough=SAFE | UNJOINED, depth=None, anchors=anchors)


class Ties:
    def __init__(self, document: dict[str, Any]) -> None:
        model = document["model"]
        text, scores = scored_tokens(model)
        parts = np.frombuffer(text.encode().replace(BETWEEN.encode(), b"\xff") + b"\xff", np.uint8)
        self._tokens = Ragged.from_lengths(parts[parts != 0xFF], np.diff(np.flatnonzero(parts == 0xFF), prepend=-1) - 1)
        self._scores = np.rint(scores * layout.SCORE_UNITS).astype(np.int64)
        self._mask = min(1 << (len(scores) * 3 // 2).bit_length(), 1 << 24) - 1
        self._table = aligned(34 * (self._mask + 1))
        self._vocabulary = *addresses(self._tokens.values, self._tokens.offsets, self._scores), len(scores)
        loops().enter(*self._vocabulary, *addresses(self._table), self._mask)
        self.unknown = -1 if model.get("unk_id") is None else model["unk_id"]
        added = [token["id"] for token in document["added_tokens"]]
        self._scores[[id_ for id_ in (*added, self.unknown) if 0 <= id_ < len(scores)]] = layout.UNSPELLED
        mark = (BETWEEN + text + BETWEEN).find(f"{BETWEEN}▁{BETWEEN}")
        self._mark = text.count(BETWEEN, 0, mark) if mark >= 0 else -1
        last = [*flatten(document.get("pre_tokenizer"), "pretokenizers")][-1:]
        marks = any(step["type"] == "Metaspace" and step.get("prepend_scheme", "always") == "always" for step in last)
        self.always_fuses = marks and last[0].get("add_prefix_space") is not False and mark >= 0
        """Every word begins with a known mark, so the model never gives two unknown tokens in a row."""
        self._longest = int(self._tokens.lengths.max())

    def __call__(self, ids: Array, starts: Array, lengths: Array) -> Array:
        """Which pieces may have other ids elsewhere. `ids` must go on for two more after the last piece."""
        ids, doubtful = ids.astype(np.int32, copy=False), np.zeros(len(starts), bool)
        text, best = np.empty(layout.LONGEST_SPELLING, np.uint8), np.empty(layout.LONGEST_SPELLING + 1, np.int64)
        loops().doubt(
            *addresses(ids, starts, lengths), len(starts),
            *self._vocabulary, *addresses(self._table), self._mask, self._longest,
            *addresses(text, best, doubtful),
        )  # fmt: skip
        # Any token beats the unknown one by far. So where that stands alone, or after the mark, none matched.
        marked = ids[starts] == self._mark
        doubtful &= (lengths != 1 + marked) | (ids[starts + marked] != self.unknown)
        return doubtful
