"""Use the memo only while it is ahead of the engine, and check a sample of what it gives."""

from __future__ import annotations

import numpy as np
import xxhash

from streamtok.encode.batching import in_batches
from streamtok.encode.direct import Direct
from streamtok.encode.memo.costs import Pace
from streamtok.encode.memo.layout import HOLDS_SPECIAL, RESUMES
from streamtok.encode.memo.memo import Memo
from streamtok.encode.memo.misses import FromEngine
from streamtok.encode.memo.parts import PartsMemo
from streamtok.errors import MachineError
from streamtok.ragged import Array, Ragged

# The memo earns credit by the time it saves. Both are in bytes that the engine would encode in that time.
_MOST_CREDIT = 2 << 20
_TRIAL_CREDIT = 1 << 16
_REST_FACTOR = 32  # a rest lasts this many times the loss that led to it

_LARGEST_BATCH = 6 << 20
_CHECK_EVERY = 2 << 20
_CHECK_BYTES = 1024


class Governor:
    def __init__(self, direct: Direct, memo: Memo | PartsMemo, sources: list[FromEngine], pace: Pace) -> None:
        self.memo = memo
        self._sources = sources
        self._direct = direct
        self._pace = pace
        self._credit: float = _MOST_CREDIT
        self._resting: float = 0
        self._checked = False

    def encode(self, texts: Ragged, continued: Array, special: Array) -> Ragged:
        """`continued` says which texts follow a cut, and `special` which hold special-token text."""
        total = len(texts.values)
        # With little credit, risk it on little text at a time.
        proven = self._checked and self._credit >= _MOST_CREDIT
        stake = _LARGEST_BATCH if proven or self._resting >= total else max(int(self._credit), 2 * _TRIAL_CREDIT)
        size = min(stake, max(self._direct.work_bytes // 5, 1))
        ids = in_batches(
            texts,
            continued,
            lambda batch, continued, owners: self._batch(batch, continued, special[owners]),
            self._direct.next_cut,
            dtype=self._direct.dtype,
            size=size,
        )
        # The text decides what is checked, so that a failure comes back when the run is repeated.
        chance = xxhash.xxh3_64_intdigest(texts.values[:256].tobytes(), seed=total)
        if total and (not self._checked or chance % _CHECK_EVERY < total):
            self._checked = True
            self._check(texts, ids, (chance >> 32) % total, continued)
        return ids

    def _batch(self, texts: Ragged, continued: Array, special: Array) -> Ragged:
        size, memo = len(texts.values), self.memo
        if self._resting > 0 or not size:
            self._resting -= size
            return self._direct.encode(texts, continued, special=bool(special.any()))
        before = self._work()
        ids = memo.encode(texts, special * HOLDS_SPECIAL | continued * RESUMES)
        saved = self._pace.saved(size, *(self._work() - before))
        self._credit = min(self._credit + saved / self._pace.engine_byte, _MOST_CREDIT)
        if self._credit < 0:
            self._resting = (_TRIAL_CREDIT - self._credit) * _REST_FACTOR
            self._credit = _TRIAL_CREDIT
        return ids

    def _work(self) -> Array:
        """So far: pieces looked up, pieces that the engine encoded, and the bytes of those."""
        asked = np.sum([(source.pieces, source.size) for source in self._sources], axis=0)
        return np.append(self.memo.pieces, asked)

    def _check(self, texts: Ragged, ids: Ragged, position: int, continued: Array) -> None:
        """Encode again the text at `position`, or its beginning, and those after it while they are short."""
        first = int(texts.rows_at(position))
        goal = texts.offsets[first] + _CHECK_BYTES
        for index in range(first, min(int(np.searchsorted(texts.offsets, goal)), len(texts), first + 16)):
            text, found = texts[index], ids[index]
            if len(text) > 2 * _CHECK_BYTES:
                cut = self._direct.cuts_at_hand.find(text[_CHECK_BYTES : 2 * _CHECK_BYTES].data)
                if cut is None:
                    continue
                text = text[: _CHECK_BYTES + cut]
            alone = Ragged.from_lengths(text, [len(text)])
            expected = self._direct.encode(alone, continued[index : index + 1]).values
            if not np.array_equal(expected, found if len(text) == len(texts[index]) else found[: len(expected)]):
                raise MachineError(
                    f"The memo and tokenizer {self._direct.engine.spec.name} disagree on the text that begins "
                    f"{str(text[:60].data, 'utf-8', 'ignore')!r}; it was not written. This is a bug in streamtok or "
                    "faulty memory: please report it. A budget too small for the memo avoids it."
                )
