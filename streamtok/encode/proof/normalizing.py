"""What the normalizers do at a cut: we run each over every character, and track where neighbours could interfere."""

from __future__ import annotations

import unicodedata
from typing import Any

import msgspec
import numpy as np

from streamtok.encode.document import flatten
from streamtok.encode.footprint import is_v1
from streamtok.encode.proof import pattern, unicode
from streamtok.encode.proof.charsmap import Charsmap
from streamtok.encode.proof.unicode import SIZE, Unprovable, codes_of, mask_of, text_of
from streamtok.ragged import Array

_BETWEEN = 0x10FFFF  # parts the images, and no normalizer touches it
_BERT_IDEOGRAPHS = ((0x3400, 0x4DC0), (0x4E00, 0xA000), (0xF900, 0xFB00))
_NMT_REMOVED = "".join(map(chr, (*range(1, 9), 0xB, *range(0xE, 0x20), 0x7F, 0x8F, 0x9F)))
_NMT_SPACES = "\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd"
# These join the grapheme of the character after them.
_PREPENDED = [*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E, 0x110BD, 0x110CD, 0x111C2, 0x111C3]
_PREPENDED += [0x113D1, 0x1193F, 0x11941, 0x11A3A, *range(0x11A84, 0x11A8A), 0x11D46, 0x11F02]


class Images:
    """For each character, what it is normalized to and how far that can be trusted."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.vague: Array = ~unicode.certain()
        """Its image ends in something unknown that is not blank, and may begin with anything."""
        self.lost: Array = np.zeros(SIZE, bool)
        """Its image may be anything, or nothing."""
        self.binds: Array = np.zeros(SIZE, bool)
        """It may be normalized together with the character before it."""
        self.pliable: Array = np.zeros(SIZE, bool)
        """Its image may change if the character after it binds."""
        self.never_last: Array = np.zeros(SIZE, bool)
        """It is normalized otherwise at the end of a text, or together with the next character."""
        self.unsure_end: Array = np.zeros(SIZE, bool)
        """Its image begins as we think but may end otherwise."""
        self.runs: Array = np.zeros(SIZE, bool)
        """Two of these side by side may be replaced as one."""
        self.prefix = ""
        """What is put before a text."""
        self.strips_start = False
        self.keeps_blanks = True
        """Whitespace stays as it is and nothing else becomes whitespace."""
        self._codes = np.full(2 * SIZE, _BETWEEN, np.uint32)
        self._codes[::2] = np.where(self.vague, ord("?"), np.arange(SIZE))
        self._measure()
        steps = list(flatten(document.get("normalizer"), "normalizers"))
        self._normalizes = bool(steps)
        self._document = document
        for step in steps:
            if self.prefix and step["type"] != "Replace":
                raise Unprovable("a prefix that is normalized further")
            following = document.get("piece_normalizer") or document.get("pre_tokenizer")
            self._apply(step, following if step is steps[-1] else None)
            self.keeps_blanks &= step["type"] == "NFC"

    def of(self, texts: list[str]) -> list[str]:
        """The images of added tokens, each after the prefix."""
        if not self._normalizes:
            return texts
        unsure = self.lost | self.binds | self.vague | self.unsure_end | self.never_last
        codes = np.minimum(codes_of("".join(texts)), SIZE - 1)
        runs = [self.runs.take(codes_of(text), mode="clip") for text in texts]
        if unsure[codes].any() or self.strips_start or any((run[1:] & run[:-1]).any() for run in runs):
            return _normalized_by_engine(self._document, texts)
        images = {code: text_of(self._codes[self._starts[code] : self._ends[code]]) for code in set(codes.tolist())}
        return [self.prefix + text.translate(images) for text in texts]

    def mixed(self) -> Array:
        """Images that hold several different characters."""
        differs = (self._codes[1:] != self._codes[:-1]) & (np.maximum(self._codes[1:], self._codes[:-1]) != _BETWEEN)
        return self._owners(np.flatnonzero(differs))

    def _measure(self) -> None:
        self._ends = np.flatnonzero(self._codes == _BETWEEN)
        self._starts = np.append(0, self._ends[:-1] + 1)
        self.first: Array = np.minimum(self._codes[self._starts], SIZE - 1).astype(np.intp)
        self.last: Array = np.minimum(self._codes[self._ends - 1], SIZE - 1).astype(np.intp)
        self.lost |= self._starts == self._ends
        self.vague |= self._holding(~unicode.certain())
        self.lost |= self.vague & unicode.whitespace()[self.last]

    def _owners(self, positions: Array) -> Array:
        found = np.zeros(SIZE, bool)
        found[np.searchsorted(self._ends, positions)] = True
        return found

    def _holding(self, characters: Array) -> Array:
        return self._owners(np.flatnonzero(characters.take(self._codes, mode="clip") & (self._codes != _BETWEEN)))

    def _rewrite(self, text: str) -> None:
        self._codes = codes_of(text)
        self._measure()

    def _remove(self, characters: Array) -> None:
        self._codes = self._codes[~characters.take(self._codes, mode="clip") | (self._codes == _BETWEEN)]
        self.lost |= self.vague
        self._measure()

    def _substitute(self, table: dict[int, str]) -> None:
        at = np.flatnonzero(mask_of("".join(map(chr, table))).take(self._codes, mode="clip"))
        at = at[self._codes[at] != _BETWEEN].tolist()
        text = text_of(self._codes)
        kept = (text[start + 1 : end] for start, end in zip([-1, *at], [*at, len(text)], strict=True))
        new = [*(table[ord(text[index])] for index in at), ""]
        self.lost |= self.vague
        self._rewrite("".join(map(str.__add__, kept, new)))

    def _apply(self, step: dict[str, Any], following: dict[str, Any] | None) -> None:
        match step["type"]:
            case "NFC" | "NFD" | "NFKC" | "NFKD":
                self._unicode_form(step["type"])
            case "Lowercase":
                self._rewrite(text_of(self._codes).lower())
            case "StripAccents":
                self._remove(unicode.in_category(unicode.categories(), "M"))
            case "BertNormalizer":
                self._bert(step)
            case "Nmt":
                self._substitute(dict.fromkeys(map(ord, _NMT_REMOVED), "") | dict.fromkeys(map(ord, _NMT_SPACES), " "))
            case "Prepend":
                self.prefix = step["prepend"] + self.prefix
            case "Strip":
                self.never_last |= self.lost | self.unsure_end | unicode.whitespace()[self.last]
                self.strips_start |= step["strip_left"]
            case "Replace":
                self._replace(pattern.from_json(step["pattern"]), step["content"], following)
            case "Precompiled":
                self._precompiled(step["precompiled_charsmap"])
            case other:
                raise Unprovable(other)

    def _unicode_form(self, form: Any) -> None:
        before = unicode.attaches()[self.first]
        self._rewrite(unicodedata.normalize(form, text_of(self._codes)))
        attached = before | unicode.attaches()[self.first] & ~self._from_syllable() | self.vague
        self.binds |= attached | self.lost
        # Marks are reordered and composed among themselves, but a mark at the end leaves no blank there.
        self.lost |= attached & unicode.whitespace()[self.last]
        self.vague |= attached
        if form in ("NFC", "NFKC"):
            self.pliable |= ~unicode.whitespace()[self.first]

    def _from_syllable(self) -> Array:
        """A Hangul syllable decomposes to a leading consonant, which composes with nothing before it."""
        leading: Array = (self.first >= 0x1100) & (self.first < 0x1113)
        return leading

    def _bert(self, step: dict[str, Any]) -> None:
        categories = unicode.categories()
        if step.get("clean_text", True):
            self._remove(unicode.in_category(categories, "C") & ~mask_of("\t\n\r") | mask_of("\ufffd"))
            self._substitute(dict.fromkeys(map(ord, unicode.WHITESPACE), " "))
        if step.get("handle_chinese_chars", True):
            ideograph = np.zeros(len(self._codes), bool)
            for start, end in _BERT_IDEOGRAPHS:
                ideograph |= (self._codes >= start) & (self._codes < end)
            at = np.flatnonzero(ideograph)
            self._codes = np.insert(self._codes, np.stack([at, at + 1], axis=1).ravel(), ord(" "))
            self.lost |= self.vague
            self._measure()
        lowercase = step.get("lowercase", True)
        if lowercase if step.get("strip_accents") is None else step["strip_accents"]:
            self._unicode_form("NFD")
            self._remove(unicode.in_category(categories, "Mn"))
        if lowercase:
            self._rewrite(text_of(self._codes).lower())

    def _replace(self, node: pattern.Node, content: str, following: dict[str, Any] | None) -> None:
        parts = list(pattern.walk(node))
        if any(isinstance(part, pattern.Ahead) for part in parts):
            raise Unprovable("a replacement that looks ahead")
        sets = pattern.Chars(tuple(part for part in parts if isinstance(part, pattern.Chars)))
        matched = sets.mask(np.arange(SIZE), unicode.categories())
        only_blanks = not (matched & ~unicode.whitespace()).any()
        if "Pc" in sets.leaves() or (not only_blanks and self.prefix):
            raise Unprovable("a replacement of unclear reach")
        if isinstance(node, pattern.Chars):
            lost = self.lost.copy()
            self._substitute(dict.fromkeys(np.flatnonzero(matched).tolist(), content))
            if only_blanks and content:
                self.lost = lost
            self.prefix = "".join(content if matched[min(ord(c), SIZE - 1)] else c for c in self.prefix)
            return
        if following and following["type"] == "Metaspace" and content == following["replacement"]:
            content = " "  # the next step makes them the same
        if not content or unicode.attaches()[np.minimum(codes_of(content), SIZE - 1)].any():
            raise Unprovable("a replacement that brings characters together")
        unsure = self.lost | (self.vague & (not only_blanks))
        self.runs |= unsure | self.unsure_end | matched[self.first] | matched[self.last]
        self.lost |= unsure | self._holding(matched & ~mask_of(content if len(content) == 1 else ""))

    def _precompiled(self, encoded: str | None) -> None:
        """A short grapheme is replaced whole by the shortest key that begins it; any other, a character at a time."""
        if not encoded:
            raise Unprovable("no rules")
        charsmap = Charsmap(encoded)
        if charsmap.look_up(np.array(_PREPENDED))[1].any():
            raise Unprovable("rules for characters that join the next")
        replaced, begins = charsmap.look_up(np.arange(SIZE))
        attached = self._holding(unicode.attaches()) | self.vague
        self.binds |= attached | self.lost
        self.lost |= attached
        # Even a whole key: a character that joins the next can make its grapheme long, and then its marks are kept.
        self.pliable |= begins[self.first]
        # CR LF is one grapheme.
        self.never_last |= self.last == ord("\r")
        self.unsure_end |= self.last == ord("\n")
        self.binds |= (self.first == ord("\n")) & (begins[ord("\r")] and ord("\r") not in replaced)
        self._substitute(replaced)


def _normalized_by_engine(document: dict[str, Any], texts: list[str]) -> list[str]:
    """Only 0.23 runs a normalizer alone. Before a model that spells everything in bytes, both lines show its work."""
    import tokenizers

    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)}
    spelling = {
        "version": document.get("version", "1.0"),
        "added_tokens": [],
        "normalizer": document["normalizer"],
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True},
    }
    library: Any = tokenizers  # the two lines have different stubs
    try:
        tokenizer = library.Tokenizer.from_str(msgspec.json.encode(spelling).decode())
        tokenizer = tokenizer.compile() if is_v1() else tokenizer
        images = [bytes(tokenizer.encode(text).ids).decode() for text in texts]
    except Exception as error:  # 0.23 raises nothing narrower
        raise Unprovable("a normalizer that does not run alone") from error
    if not all(images) or chr(_BETWEEN) in "".join(images):
        raise Unprovable("an added token that is normalized to nothing that we can follow")
    return images
