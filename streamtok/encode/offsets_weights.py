"""Characters and tokens on one scale: a weight is a count of normalized bytes that are not whitespace."""

from __future__ import annotations

import re
from bisect import bisect_left
from typing import TYPE_CHECKING, Any

import numpy as np

from streamtok.encode.document import model_type
from streamtok.encode.offsets_normal import CODE_POINTS, Normal, code_points, steps
from streamtok.ragged import Array, offsets_of

if TYPE_CHECKING:
    from streamtok.encode.engine import Engine

# Byte-level vocabularies write printable Latin-1 as it is, and the other bytes as U+0100 onwards.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_OF = {0x100 + place: byte for place, byte in enumerate(_UNPRINTABLE)}
_LETTER_OF = {byte: letter for letter, byte in _BYTE_OF.items()}
_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
_ASCII_SPACES = " \t\n\r\v\f"
_OTHER_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_LESSON = 1 << 10  # characters or tokens learnt at once
_AT_ONCE = 1 << 17  # tokens looked up: each takes an index of eight bytes meanwhile
WEIGHT, LEADING, TRAILING, SIZE = range(4)


class Weights:
    """Both tables fill as characters and tokens are met, so that a large vocabulary costs no start-up."""

    def __init__(self, engine: Engine, document: dict[str, Any], normal: Normal) -> None:
        self.engine, self.normal = engine, normal
        model, splitters = document["model"], list(steps(document.get("pre_tokenizer")))
        kind = model_type(model)
        self.byte_level = any(step["type"] == "ByteLevel" for step in splitters)
        self._prefix = model.get("continuing_subword_prefix") or ""
        self._suffix = model.get("end_of_word_suffix") or ""
        self._falls_back = bool(model.get("byte_fallback"))
        self.unknown_words = kind in ("WordPiece", "WordLevel")
        self.fuses = kind != "BPE" or bool(model.get("fuse_unk"))
        self.added: dict[int, dict[str, Any]] = {token["id"]: token for token in document["added_tokens"]}
        self.unknown = engine.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        # With no unknown token, BPE leaves out what its vocabulary lacks.
        self._omits = self.unknown is None and not self._falls_back
        strippers = [id_ for id_, token in self.added.items() if token.get("lstrip") or token.get("rstrip")]
        self._strippers = np.array(strippers, np.int64)

        markers = [step["replacement"] for step in splitters if step["type"] == "Metaspace"]
        markers += [form for form in normal.learn(" ") if len(form) == 1]
        removes = any("Whitespace" in step["type"] or step["type"] == "BertPreTokenizer" for step in splitters)
        self.drops_spaces = removes or any(step.get("behavior") == "Removed" for step in splitters)
        spaces = [space for space in _ASCII_SPACES if self.unknown not in self._ids_of(space)]
        self.blanks = "".join({*spaces, *markers, *(_ASCII_SPACES + _OTHER_SPACES if self.drops_spaces else "")})
        self._without_blanks = dict.fromkeys(map(ord, self.blanks))
        self.verbatim = self.byte_level and not (self.drops_spaces or markers != [" "])
        self.verbatim &= not any(step.get("add_prefix_space") for step in splitters)
        self._characters = np.zeros(CODE_POINTS, np.uint8)  # one more than the weight; 0 until learnt
        self._tokens = np.full((4, 1 << 16), -1, np.int32)

    def of_characters(self, codes: Array) -> Array:
        weights: Array = self._characters.take(codes)
        if not weights.all():
            new = np.unique(codes[weights == 0])
            for at in range(0, len(new), _LESSON):
                lesson = new[at : at + _LESSON]
                forms = self.normal.learn(list(map(chr, lesson.tolist())))
                self._characters[lesson] = [min(self.of_form(form) + 1, 255) for form in forms]
            weights = self._characters.take(codes)
        weights -= 1
        return weights

    def of_form(self, form: str) -> int:
        solid = form.translate(self._without_blanks)
        if self._omits:
            letters = solid.encode().decode("latin-1").translate(_LETTER_OF) if self.byte_level else solid
            solid = "".join(letter for letter in letters if self.engine.token_to_id(letter) is not None)
        return len(solid) if self._omits and self.byte_level else len(solid.encode())

    def of_tokens(self, ids: Array, measure: int = WEIGHT) -> Array:
        """Their weight, their leading or trailing blanks (all of a blank token's are both), or their size in bytes."""
        if (more := int(ids.max(initial=0)) + 1 - self._tokens.shape[1]) > 0:
            self._tokens = np.pad(self._tokens, ((0, 0), (0, more + (1 << 12))), constant_values=-1)
        if len(ids) > _AT_ONCE:
            return np.concatenate(
                [self.of_tokens(part, measure) for part in np.array_split(ids, 1 + len(ids) // _AT_ONCE)]
            )
        values: Array = self._tokens[measure].take(ids)
        if values.min(initial=0) < 0:
            new = list(set(ids[values < 0].tolist()))
            self._tokens[:, new] = np.array([self._measure(id_) for id_ in new]).T
            values = self._tokens[measure].take(ids)
        return values

    def irregular(self, ids: Array, text: str) -> Array:
        """The places of tokens whose weight depends on the text: unknown ones, and those that swallow spaces."""
        found = ids == (-1 if self.unknown is None else self.unknown)
        if len(self._strippers) and not self.drops_spaces and any(space in text for space in _OTHER_SPACES):
            found |= np.isin(ids, self._strippers)
        return np.flatnonzero(found)

    def _ids_of(self, text: str) -> list[int]:
        if self.unknown is None:
            return []
        ids: list[int] = self.engine.encode_batch([text], "int32").values.tolist()
        return ids

    def surface(self, id_: int) -> str:
        """The normalized text that a token stands for. An added token's is what its text would become."""
        if id_ in self.added:
            content: str = self.added[id_]["content"]
            self.of_characters(code_points(content))
            return self.normal.of(content, self.normal.exceptions(content, code_points(content), np.zeros(1, int)))
        token = self.engine.id_to_token(id_) or ""
        token = token.removeprefix(self._prefix) or token
        return token.removesuffix(self._suffix) or token

    def _measure(self, id_: int) -> tuple[int, int, int, int]:
        text, blanks = self.surface(id_), self.blanks
        byte = _FALLBACK.fullmatch(text) if self._falls_back else None
        if id_ in self.added:
            weight, size = self.of_form(text), len(self.added[id_]["content"].encode())
        elif byte or self.byte_level:
            text = chr(int(byte[1], 16)) if byte else text.translate(_BYTE_OF)
            blanks = _ASCII_SPACES
            weight, size = len(b"".join(text.encode("latin-1", "replace").split())), len(text)
        else:
            weight, size = self.of_form(text), len(text.encode())
        return weight, len(text) - len(text.lstrip(blanks)), len(text) - len(text.rstrip(blanks)), size


class Reweigher:
    """Finds how much of a text each irregular token stands for."""

    def __init__(self, weights: Weights, text: str, owners: Array, normal: str) -> None:
        self._weights, self._text, self._owners, self._normal = weights, text, owners.data, normal
        codes = code_points(normal)
        sizes = (codes > 0x7F).astype(np.int8) + (codes > 0x7FF) + (codes > 0xFFFF) + 1
        sizes[np.isin(codes, code_points(weights.blanks))] = 0
        self._places = np.repeat(np.arange(len(codes)), sizes).data
        self._before = offsets_of(sizes).data

    def weigh(self, id_: int, next_id: int | None, at: int, end: int) -> int:
        """The weight of a token that begins `at` this weight into the text, and cannot pass `end`."""
        weights, text = self._weights, self._text
        added = weights.added.get(id_)
        if at >= end:
            return 1
        start = self._owners[at]
        if id_ != weights.unknown:
            assert added
            return self._swallowed(added, start, at, end)
        if added and not weights.engine.literal and text.startswith(added["content"], start):
            return self._swallowed(added, start, at, end)
        known_next = next_id is not None and (next_id in weights.added or not weights.unknown_words)
        follower = weights.surface(next_id) if next_id is not None and known_next else None
        place = self._places[at] + 1
        while weights.fuses and self._before[place] < end and self._runs_on(place, follower):
            place += 1
        return int(self._before[place] - at)

    def _runs_on(self, place: int, follower: str | None) -> bool:
        weights, normal = self._weights, self._normal
        if normal[place] in weights.blanks or (follower and normal.startswith(follower, place)):
            return False
        if not weights.unknown_words and weights.engine.token_to_id(normal[place]) is not None:
            return False
        return weights.normal.word_count(normal[place - 1 : place + 1]) == 1

    def _swallowed(self, added: dict[str, Any], start: int, at: int, end: int) -> int:
        text, spaces = self._text, _ASCII_SPACES + _OTHER_SPACES
        stop = max(start, text.find(added["content"], start)) + len(added["content"])
        while added.get("rstrip") and stop < len(text) and text[stop] in spaces:
            stop += 1
        return bisect_left(self._owners, stop, at, end) - at
