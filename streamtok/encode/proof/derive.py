"""Put the normalizers', pre-tokenizers', model's and added tokens' conditions together into the tables of `Cuts`."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from streamtok.encode import cuts
from streamtok.encode.cuts import FLAGS, FOLLOWER, KIND, LAST_CODE, Cuts
from streamtok.encode.document import model_type
from streamtok.encode.proof import joins, splitting, unicode
from streamtok.encode.proof.joins import BETWEEN
from streamtok.encode.proof.normalizing import Images
from streamtok.encode.proof.unicode import SIZE, Unprovable, codes_of, mask_of
from streamtok.ragged import Array

_VAGUE, _LOST = LAST_CODE, LAST_CODE - 1  # the codes of an unknown character that is not blank, and of any at all
_NO_KIND = 0xFF
_EVERY = slice(None)
_ANCHORS = "\n0.a " + string.punctuation + "§¶°×" + string.ascii_uppercase
_SLOTS_FOR_A_PAIR, _LEAST_SLOTS = 32, 1 << 14
_MOST_ANCHORS = 32
_DEEP = cuts.UNJOINED | cuts.GLUED


def derive(document: dict[str, Any], *, deep: bool = True) -> Cuts:
    """The cuts that can be proved for a tokenizer.json: none, if we cannot follow some part of it.

    Without `deep`, the cuts inside words are left out, which spares reading the vocabulary.
    """
    try:
        return _Tables(document, deep).finish()
    except Unprovable:
        nothing = np.zeros(SIZE, np.int64)
        return Cuts(nothing, nothing, np.zeros(SIZE, np.uint8), np.zeros(cuts.OWN_SLOTS + 1, np.uint8))


class _Tables:
    def __init__(self, document: dict[str, Any], deep: bool) -> None:
        self.images = images = Images(document)
        self.words = words = splitting.analyse(document)
        self.pairs = np.zeros(cuts.OWN_SLOTS + cuts.SHARED_SLOTS, np.uint8)
        self.has_prefix = bool(images.prefix or images.strips_start or words.prefixed.any())
        self.lost_end = images.lost | images.unsure_end
        self.unclear = images.lost | images.vague
        # A space and the mark for it share a code, and so do all the characters that we cannot name.
        self.code = np.where(unicode.certain(), np.arange(SIZE), _VAGUE)
        if "▁" in (words.mark, chr(images.last[ord(" ")])):
            self.code[ord("▁")] = ord(" ")
        self.last = np.where(self.lost_end, _LOST, np.where(images.vague, _VAGUE, self.code[images.last]))
        self.first = np.where(images.lost, _LOST, np.where(images.vague, _VAGUE, self.code[images.first]))
        self.left, self.right = self.last.copy(), self.first.copy()
        self.word_start = np.zeros(SIZE, bool)
        self.flag(cuts.ONE_RUN, images.runs, images.runs)
        self.verdicts = self._kinds()
        self.joins = joins.analyse(document) if deep else None
        self.sums_scores = model_type(document["model"]) == "Unigram"
        self._model()
        for special in (False, True):
            self._added([token for token in document["added_tokens"] if bool(token.get("special")) == special], special)

    def flag(self, flag: int, left: Any, right: Any) -> None:
        self.left[left] |= flag << FLAGS
        self.right[right] |= flag << FLAGS

    def _kinds(self) -> Array:
        """A kind is a symbol of the pre-tokenizers; then come "any that is not blank" and "any"."""
        images, words = self.images, self.words
        size = len(words.blank)
        vague, lost = size, size + 1
        before = np.where(images.vague | (words.symbols[images.last] < 0), vague, words.symbols[images.last])
        after = np.where(words.symbols[images.first] < 0, vague, words.symbols[images.first])
        before = np.where(images.never_last, _NO_KIND, np.where(self.lost_end, lost, before))
        after = np.where(images.binds | images.lost, _NO_KIND, np.where(images.vague, vague, after))
        self.left |= before << KIND
        self.right |= after << KIND
        self.prefixed = np.append(words.prefixed, words.prefixed.any()).take(after, mode="clip")
        self.prefixed |= bool(images.prefix) or images.strips_start
        self.flag(cuts.UNSURE_LEFT, self.lost_end, self.prefixed)  # the left side may vanish, and its prefix with it

        def widen(table: Any) -> Array:
            table = np.vstack([table, table[~words.blank].all(axis=0), table.all(axis=0)])
            return np.column_stack([table, table[:, ~words.blank].all(axis=1)])

        verdicts = np.zeros((256, 256), np.uint8)
        known = verdicts[: size + 2, : size + 1]
        known[widen(words.splits.all(axis=2))] |= cuts.SAFE
        known[widen(words.keeps.all(axis=2))] |= cuts.UNJOINED
        known[widen(words.glued)] |= cuts.GLUED
        # Most patterns give the last space of a run to the word after it.
        space = words.symbols[ord(" ")]
        starts_word = words.splits[space, space, :size] & ~words.blank
        everything = (starts_word | words.blank).all()
        if images.keeps_blanks and starts_word.any() and (everything or not images.pliable.any()):
            blanks = np.outer(words.blank, words.blank)
            known[:size, :size][words.splits[:, :, :size][:, :, starts_word].all(axis=2) & blanks] |= (
                cuts.SAFE_BEFORE_WORD
            )
            self.word_start = np.append(starts_word, everything).take(after, mode="clip") & (after != _NO_KIND)
        mixed = images.mixed() | ((images.first != np.arange(SIZE)) & (verdicts[before, after] & cuts.GLUED == 0))
        self.flag(cuts.MIXED_LEFT, mixed, _EVERY)
        self.flag(cuts.MIXED_RIGHT, _EVERY, mixed)
        return verdicts.ravel()

    def _pair_up(self, bit: int, codes: Array) -> None:
        """Mark the neighbours in `codes`, which are normalized tokens parted by BETWEEN."""
        inner = np.flatnonzero(np.maximum(codes[:-1], codes[1:]) != ord(BETWEEN))
        a, b = self.code.take(codes[inner], mode="clip"), self.code.take(codes[inner + 1], mode="clip")
        self.pairs[cuts.pair_slot(a, b)] |= bit
        blank = unicode.whitespace()
        self.pairs[cuts.pair_slot(_VAGUE, _members(b[~blank[a]]))] |= bit
        self.pairs[cuts.pair_slot(_members(a[~blank[b]]), _VAGUE)] |= bit
        self.pairs[cuts.pair_slot(_LOST, _members(b))] |= bit
        if len(inner):
            self.pairs[cuts.pair_slot(np.array([_VAGUE, _LOST]), _VAGUE)] |= bit

    def _model(self) -> None:
        if self.joins is None:
            self.verdicts &= ~np.uint8(cuts.UNJOINED)
            return
        images, found = self.images, self.joins
        for start in range(0, len(found.characters), SIZE):  # in slices, to spare memory
            self._pair_up(cuts.JOINED, found.characters[start : start + SIZE + 1])
        last, first = (np.where(side == ord(" "), ord(self.words.mark), side) for side in (images.last, images.first))
        strange = np.zeros(SIZE, bool) if found.strange is None else found.strange
        # Where the model knows every character, one that we cannot name is no obstacle.
        unclear = self.unclear & (found.strange is not None or found.byte_pairs is not None)
        self.flag(cuts.STRANGE_LEFT, strange[last] | unclear | self.lost_end, _EVERY)
        self.flag(cuts.STRANGE_RIGHT, _EVERY, strange[first] | unclear)
        if found.unknown is not None:
            self.flag(cuts.BOTH_UNKNOWN, found.unknown[last], found.unknown[first])
        if found.byte_pairs is not None:
            self.pairs[:SIZE][found.byte_pairs.ravel()] |= cuts.BYTES_JOINED
            self.left |= joins.last_byte(last) << cuts.EDGE_BYTE
            self.right |= joins.first_byte(first) << cuts.EDGE_BYTE

    def _added(self, tokens: list[dict[str, Any]], special: bool) -> None:
        """Added tokens are found first, and each stretch between them is then a text of its own."""
        shift = cuts.SPECIAL_SHIFT * special
        for normalized in (False, True):
            group = [token for token in tokens if token["content"] and token.get("normalized", False) == normalized]
            if not group:
                continue
            texts = [token["content"] for token in group]
            if normalized:
                texts = self.images.of(texts)
                self._pair_up(cuts.INSIDE_NORMALIZED, codes_of(BETWEEN.join(texts)))
            else:
                codes = codes_of(BETWEEN.join(texts)).astype(np.int64)
                inner = np.flatnonzero(np.maximum(codes[:-1], codes[1:]) != ord(BETWEEN))
                codes = np.minimum(codes, LAST_CODE)
                self.pairs[cuts.pair_slot(codes[inner], codes[inner + 1])] |= cuts.INSIDE << shift
                self.flag(cuts.IN_SOME_TOKEN, codes[inner], codes[inner + 1])
            self._edges(list(zip(group, texts, strict=True)), normalized, shift)

    def _edges(self, tokens: list[tuple[dict[str, Any], str]], normalized: bool, shift: int) -> None:
        def giving(characters: str, side: Array) -> Array:
            """The raw characters that may be one of these where the tokens are sought."""
            mask = mask_of(characters)
            mask[LAST_CODE] |= any(ord(character) > LAST_CODE for character in characters)
            if not normalized:
                return mask
            codes = np.zeros(SIZE, bool)
            codes[self.code[mask]] = True
            codes[_LOST] = mask.any()
            codes[_VAGUE] = (mask & ~unicode.whitespace()).any()
            found: Array = codes[side]
            return found

        def firsts(option: str | None = None) -> Array:
            return giving("".join(text[0] for token, text in tokens if not option or token.get(option)), self.first)

        def lasts(option: str | None = None) -> Array:
            return giving("".join(text[-1] for token, text in tokens if not option or token.get(option)), self.last)

        self.word_start &= ~firsts()  # for the pre-tokenizer, the text may end there
        self.flag(cuts.MIXED_LEFT, lasts(), _EVERY)
        self.flag(cuts.MIXED_RIGHT, _EVERY, firsts())
        closing = lasts() if self.has_prefix else lasts("single_word")
        if any(token.get("lstrip") or token.get("rstrip") for token, _ in tokens):
            spaces = giving(unicode.WHITESPACE, self.last), giving(unicode.WHITESPACE, self.first)
            self.flag(cuts.STRIPS << shift, spaces[0] | lasts("rstrip"), spaces[1] | firsts("lstrip"))
            if self.has_prefix and lasts("rstrip").any():
                closing = closing | spaces[0]
        self.flag(cuts.CLOSES << shift, closing, _EVERY)
        self.flag(cuts.OPENS << shift, _EVERY, firsts("single_word"))

    def _fold_pairs(self) -> None:
        """Halve the shared slots while few are taken: a table that fits the processor's cache is far quicker."""
        own, shared = np.split(self.pairs, [cuts.OWN_SLOTS])
        taken = int(np.count_nonzero(shared))
        while len(shared) > max(taken * _SLOTS_FOR_A_PAIR * 2, _LEAST_SLOTS):
            shared = np.bitwise_or(*np.split(shared, 2))
        self.pairs = np.concatenate([own, shared])

    def finish(self) -> Cuts:
        self._fold_pairs()
        follower = self.images.binds * cuts.BINDS | self.word_start * cuts.WORD_START
        self.right |= (follower | self.images.pliable * cuts.PLIABLE) << FOLLOWER
        depth = self.joins.depth if self.joins else None
        enough = cuts.SAFE if depth else cuts.SAFE | cuts.UNJOINED
        anchors = [""]
        kind = self.right >> KIND & 0xFF
        waiting = self.prefixed & (kind != _NO_KIND)
        if depth and self.sums_scores:
            # The rest of a word needs an anchor long enough to make the sum of scores large, and a new word must not.
            never_begins: Any = ~(self.verdicts.reshape(256, 256) & (cuts.SAFE | cuts.SAFE_BEFORE_WORD)).any(axis=0)
            candidates = [anchor for anchor in _ANCHORS if self._judge(anchor, ord(anchor)) & _DEEP == _DEEP]
            repeated = [anchor * (depth[0] + 1) for anchor in candidates]
            served = self._anchor(never_begins[kind], repeated, [_DEEP], anchors)
            self.flag(cuts.STRANGE_RIGHT, _EVERY, ~served)
            waiting &= ~never_begins[kind]
        findings = [finding for finding in (cuts.SAFE, cuts.UNJOINED) if finding & enough]
        served = self._anchor(waiting, list(_ANCHORS), findings, anchors)
        self.right[waiting & ~served] |= _NO_KIND << KIND
        marks_first = self.has_prefix or self.sums_scores
        return Cuts(self.left, self.right, self.verdicts, self.pairs, enough, depth, tuple(anchors), marks_first)

    def _judge(self, a: str, b: Any) -> Any:
        tables = Cuts(self.left, self.right, self.verdicts, self.pairs).tables
        return cuts.judge(tables, cuts.ALL_GUARDS, ord(a), b, ord(" "))

    def _anchor(self, wanted: Array, candidates: list[str], findings: list[int], anchors: list[str]) -> Array:
        """Give each wanted character an anchor from which it can safely be cut. Returns those that got one."""
        served = np.zeros(SIZE, bool)
        waiting = np.flatnonzero(wanted)
        for anchor in candidates:
            if len(anchors) > _MOST_ANCHORS or not len(waiting):
                break
            verdict = self._judge(anchor[-1], waiting)
            fits = np.any([verdict & finding == finding for finding in findings], axis=0)
            if fits.any() and not self.unclear[ord(anchor[-1])]:
                self.right[waiting[fits]] |= len(anchors) << cuts.ANCHOR
                served[waiting[fits]] = True
                anchors.append(anchor)
                waiting = waiting[~fits]
        return served


def _members(codes: Array) -> Array:
    present = np.zeros(SIZE, bool)
    present[codes] = True
    return np.flatnonzero(present)
