"""What a tokenizer's normalizer and pre-tokenizer do to characters, learnt from tiny tokenizers that share them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from streamtok.encode.engine import Engine
from streamtok.encode.spec import TokenizerSpec
from streamtok.errors import UsageError
from streamtok.ragged import Array

CODE_POINTS = 0x110000
_FRAME = "|"  # keeps a character away from the ends of the text, which normalizers strip and prepend to
_CACHED = 1 << 12
_WHITESPACE_PATTERN = re.compile(r"(\s|\\[snrtfv]|\{[\d,]+\}|[][()|+*?^$])+")
# Besides marks: Hangul vowels and finals in three forms, joiners, half-width voicing, Thai and Lao AM, skin tones.
_ATTACHES = re.compile("[\u1160-\u11ff\u3131-\u318e\uff9e-\uffdc\u200c\u200d\u0e33\u0eb3\U0001f3fb-\U0001f3ff]")


@dataclass(frozen=True)
class _Shadow(TokenizerSpec):
    parts: dict[str, Any] = field(default_factory=dict, hash=False)

    def document(self) -> dict[str, Any]:
        absent = ("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder")
        return {"version": "1.0", "added_tokens": [], **dict.fromkeys(absent), **self.parts}


def steps(component: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """A normalizer, pre-tokenizer or post-processor with its sequences flattened."""
    if component and component["type"] == "Sequence":
        for step in component.get("normalizers") or component.get("pretokenizers") or component.get("processors") or ():
            yield from steps(step)
    elif component:
        yield component


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def underivable(spec: TokenizerSpec, cause: str) -> UsageError:
    return UsageError(
        f"The tokens of {spec.name} cannot be traced back to the text: {cause}. "
        "--offsets, --answers-field and --chat need that, so pass another tokenizer."
    )


class Normal:
    """The normal form of each character of a text. Joined, they are the normalized text, but for whitespace."""

    def __init__(self, spec: TokenizerSpec, document: dict[str, Any]) -> None:
        self._spec, self._pre_tokenizer = spec, document.get("pre_tokenizer")
        self.changes = any(steps(document.get("normalizer")))
        self.forms: dict[int, str] = {}  # of the characters learnt so far that change
        self._attaches = np.zeros(CODE_POINTS, bool)
        self._cluster_forms = lru_cache(_CACHED)(self._cluster_forms_of)
        self.word_count = lru_cache(_CACHED)(self._word_count)
        self._phrases: list[str] = []
        for step in steps(document.get("normalizer")):
            if step["type"] == "Replace":
                ((kind, pattern),) = step["pattern"].items()
                if kind == "Regex" and not _WHITESPACE_PATTERN.fullmatch(pattern):
                    raise underivable(spec, f"its normalizer rewrites whatever matches {pattern!r}")
                self._phrases += [pattern] if kind == "String" and len(pattern) > 1 and pattern.strip() else []
        if self.changes:
            vocab = {f"<0x{byte:02X}>": byte for byte in range(256)}
            model = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True}
            self._bytes = self._shadow(normalizer=document["normalizer"], model=model)
            self._before, _, self._after = self._normalize([_FRAME])[0].partition(_FRAME)

    def learn(self, characters: Sequence[str]) -> list[str]:
        """The form of each character when it stands alone."""
        if not self.changes:
            return list(characters)
        forms = self._framed(characters)
        for character, form in zip(characters, forms, strict=True):
            if form != character:
                self.forms[ord(character)] = form
            self._attaches[ord(character)] = unicodedata.category(character)[0] == "M" or _ATTACHES.match(character)
        return forms

    def exceptions(self, text: str, codes: Array, starts: Array) -> dict[int, str]:
        """By position, the forms that neighbours change. `text` is learnt already, and holds texts from `starts` on."""
        found: dict[int, str] = {}
        if self.changes and not text.isascii():
            attached = np.append(self._attaches.take(codes), False)
            attached[starts] = False
            for start, last in np.flatnonzero(attached[1:] != attached[:-1]).reshape(-1, 2).tolist():
                if forms := self._cluster_forms(text[start : last + 1]):
                    found.update(enumerate(forms, start))
        for phrase in self._phrases:
            at = text.find(phrase)
            while at >= 0:
                whole = starts.searchsorted(at, "right") == starts.searchsorted(at + len(phrase))
                if whole:  # `tokenizers` credits a replacement to the last character replaced
                    found.update(enumerate([""] * (len(phrase) - 1) + self._framed([phrase]), at))
                at = text.find(phrase, at + (len(phrase) if whole else 1))
        return found

    def of(self, text: str, exceptions: dict[int, str]) -> str:
        parts, done = [], 0
        for at, form in sorted(exceptions.items()):
            parts += [text[done:at].translate(self.forms), form]
            done = at + 1
        return "".join(parts) + text[done:].translate(self.forms)

    def _cluster_forms_of(self, cluster: str) -> list[str] | None:
        """A composed character is credited to the first of its parts. Marks that survive keep their own place."""
        (whole,) = self._framed([cluster])
        alone = [character.translate(self.forms) for character in cluster]
        if whole == "".join(alone):
            return None
        forms = [""] * len(cluster)
        for place in range(len(cluster) - 1, 0, -1):
            if not (whole.endswith(alone[place]) and len(whole) > len(alone[place])):
                break
            forms[place], whole = alone[place], whole.removesuffix(alone[place])
        return [whole, *forms[1:]]

    def _word_count(self, normal: str) -> int:
        """How many words the pre-tokenizer makes of normalized text."""
        return len(self._words.encode_batch([normal], "uint16").values)

    @cached_property
    def _words(self) -> Engine:
        model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
        return self._shadow(pre_tokenizer=self._pre_tokenizer, model=model)

    def _framed(self, texts: Sequence[str]) -> list[str]:
        framed = self._normalize([f"{_FRAME}{text}{_FRAME}" for text in texts])
        return [form[len(self._before) + 1 : len(form) - len(self._after) - 1] for form in framed]

    def _normalize(self, texts: Sequence[str]) -> list[str]:
        encoded = self._bytes.encode_batch(texts, "uint16")
        return [encoded[index].astype(np.uint8).tobytes().decode() for index in range(len(texts))]

    def _shadow(self, **parts: Any) -> Engine:
        return Engine(_Shadow(**vars(self._spec), parts=parts))
