"""Encode with the engine alone, in calls small enough for the memory that we may use."""

from __future__ import annotations

import threading
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from streamtok.encode import footprint
from streamtok.encode.batching import in_batches
from streamtok.encode.cuts import Cuts, UncuttableError
from streamtok.encode.document import model_type
from streamtok.encode.engine import V1, Engine
from streamtok.ragged import Array, Ragged

_LARGEST_CALL = 1 << 18  # larger calls are no quicker
_SHORT_TEXT = 512  # below this mean length, one call on the joined texts beats a batch
_WINDOW = 256


class Direct:
    def __init__(self, engine: Engine, document: dict[str, Any], dtype: str, work_bytes: int) -> None:
        self.engine = engine
        self.dtype = dtype
        self.work_bytes = work_bytes
        self.model = model_type(document["model"])
        self._outline = document | {"model": {"type": self.model}}
        self.derived: dict[bool, Cuts] = {}  # copies share this and its lock
        self._deriving = threading.Lock()
        self.separator, self.separator_id = _separator(engine, document)
        steps = msgspec.json.encode([document.get("pre_tokenizer"), document.get("piece_normalizer")])
        self.marks_start = b'"first"' in steps
        """Whether a text after the separator is encoded otherwise than at the start of a call."""

    @property
    def cuts(self) -> Cuts:
        return self.derive(deep=True)

    @property
    def common_cuts(self) -> Cuts:
        """All but the cuts inside words, which take time and memory to derive."""
        return self.derive(deep=False)

    @property
    def cuts_at_hand(self) -> Cuts:
        return self.derived.get(True) or self.common_cuts

    def derive(self, *, deep: bool, document: dict[str, Any] | None = None) -> Cuts:
        with self._deriving:
            if deep not in self.derived:
                from streamtok.encode.proof.derive import derive

                document = document or (self.engine.spec.document() if deep else self._outline)
                self.derived[deep] = derive(document, deep=deep)
            return self.derived[deep]

    @property
    def largest_stretch(self) -> int:
        return max(self.work_bytes // footprint.work_per_byte(self.model), 1)

    @property
    def call_bytes(self) -> int:
        fits = self.work_bytes // footprint.call_per_byte(self.model)
        return max(min(fits, _LARGEST_CALL), 1)

    def encode(self, texts: Ragged, continued: Array, *, special: bool = True) -> Ragged:
        """`continued` says which texts follow a cut; `special`, that some may hold special-token text."""
        return in_batches(
            texts,
            continued,
            lambda batch, continued, _: self._call(batch, continued, special),
            self.next_cut,
            dtype=self.dtype,
            size=self.call_bytes,
        )

    def split_joined(self, joined: bytes | memoryview, count: int, marker: int = -1) -> tuple[Array, Array] | None:
        """Encode `count` texts that each follow the separator or the token `marker`: the ids, and where those are.

        None if there are others among the ids. No text can hide one, so then each that we find is one that we put.
        """
        ids = self.engine.encode_batch([str(joined, "utf-8")], self.dtype, literal=False).values
        at = np.flatnonzero((ids == self.separator_id) | (ids == marker))
        return (ids, at) if len(at) == count else None

    def _call(self, texts: Ragged, continued: Array, special: bool) -> Ragged:
        data, edges = texts.values.data, texts.offsets.tolist()
        parts = [data[start:end] for start, end in pairwise(edges)]
        short = len(data) < _SHORT_TEXT * len(parts) and len(parts) > 8
        may_join = self.separator and not self.marks_start and not special and not continued.any()
        if V1 and short and may_join:
            split = self.split_joined(self.separator.join([b"", *parts]), len(parts))
            if split:
                ids, at = split
                return Ragged(ids[ids != self.separator_id], np.append(at, len(ids)) - np.arange(len(at) + 1))
        return self._batch([str(part, "utf-8") for part in parts], continued)

    def _batch(self, strings: list[str], continued: Array) -> Ragged:
        anchors = {index: self._anchor(strings[index]) for index in np.flatnonzero(continued).tolist()}
        anchors = {index: anchor for index, anchor in anchors.items() if anchor}
        for index, anchor in anchors.items():
            strings[index] = anchor + strings[index]
        ids = self.engine.encode_batch(strings, self.dtype)
        if not anchors:
            return ids
        sizes = {anchor: len(self.engine.encode_whole(anchor, special_tokens=False)) for anchor in {*anchors.values()}}
        keep, lengths = np.ones(len(ids.values), bool), ids.lengths
        for index, anchor in anchors.items():
            keep[ids.offsets[index] : ids.offsets[index] + sizes[anchor]] = False
            lengths[index] -= sizes[anchor]
        return Ragged.from_lengths(ids.values[keep], lengths)

    def _anchor(self, rest: str) -> str:
        cuts = self.cuts_at_hand
        return (cuts if not cuts.marks_first or cuts.may_precede(rest) else self.cuts).anchor(rest)

    def next_cut(self, data: memoryview, start: int, size: int) -> int:
        """Where the part that begins at `start` ends: within `size` bytes if there is a cut, else at the first."""
        goal = start + size
        if goal >= len(data):
            return len(data)
        near = max(goal - _WINDOW, start)
        if (cut := self.cuts_at_hand.find(data[near:goal])) is not None:
            return near + cut
        best = None
        for found in self.cuts.scan(data[start:]):
            within = found[found <= size]
            best = int(within[-1]) if len(within) else best or int(found[0])
            if len(within) < len(found):
                break
        stretch = best or len(data) - start
        if stretch > max(size, self.largest_stretch):
            # The longest in this text, so that the budget which the user is told takes all of it.
            edges = [0, *(edge for found in self.cuts.scan(data[start:]) for edge in _wide_gaps(found))]
            stretch = int(np.diff([*edges, len(data) - start])[::2].max())
            raise UncuttableError(
                f"A stretch of {stretch:,} bytes has no place where tokenizer {self.engine.spec.name} "
                "can safely be cut, and does not fit in memory whole. Raise --memory.",
                work_bytes=stretch * footprint.work_per_byte(self.model),
            )
        return start + stretch


def _wide_gaps(cuts: Array) -> tuple[int, ...]:
    """The first of these cuts, the two around their widest gap, and the last."""
    widest = int(np.argmax(np.diff(cuts, append=cuts[-1])))
    return cuts[0], cuts[widest], cuts[min(widest + 1, len(cuts) - 1)], cuts[-1]


def _separator(engine: Engine, document: dict[str, Any]) -> tuple[bytes, int]:
    """A special token that parts texts whatever they hold, so that many can share one call. Empty if there is none."""
    if engine.literal and not V1:
        return b"", -1
    tokens, model = document["added_tokens"], document["model"]
    unknown = model.get("unk_id") if "unk_id" in model else engine.token_to_id(model.get("unk_token") or "")
    contents = [token["content"] for token in tokens]
    common = engine.spec.named["eos"] + engine.spec.named["bos"]  # corpora often hold these
    plain = [
        token["content"]
        for token in tokens
        if token.get("special") and not any(map(token.get, ("lstrip", "rstrip", "single_word", "control")))
    ]
    for text in sorted(plain, key=lambda text: (text in common, len(text.encode())))[:8]:
        id_ = engine.token_to_id(text)
        beginnings = tuple(text[:size] for size in range(1, len(text)))
        # Another token could begin before it and end inside it, or see it as part of a word or as whitespace.
        hidden = any(other.endswith(beginnings) or (text in other and other != text) for other in contents)
        if id_ is not None and id_ != unknown and not hidden and {text[:1], text[-1:]} <= set("<>[]|"):
            return text.encode(), id_
    return b"", -1
