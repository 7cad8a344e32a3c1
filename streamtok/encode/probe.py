"""Learn a tokenizer's traits by asking its engine, so that no post-processor needs code of its own."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
import xxhash

from streamtok.encode.document import model_type
from streamtok.encode.engine import Engine
from streamtok.encode.traits import Template
from streamtok.errors import UsageError

_TEXTS = ("random text</s>", " Two  spaces,\ta tab\r\n\nand 1234567.", "naïve cafe\u0301 Привет 你好，世界 🙂")


def id_dtype(engine: Engine, document: dict[str, Any], templates: Template) -> Literal["uint16", "int32"]:
    if engine.id_to_token(1 << 16) is not None:
        return "int32"
    ids = [token["id"] for token in document["added_tokens"]] + [item for item, _ in templates if isinstance(item, int)]
    vocab = document["model"]["vocab"]
    if model_type(document["model"]) != "Unigram":  # ids may have gaps
        ids.append(max(msgspec.json.decode(vocab, type=dict[str, int]).values(), default=0))
    return "int32" if max(ids, default=0) >> 16 else "uint16"


def templates(engine: Engine) -> tuple[Template, Template]:
    """What the post-processor puts around one text, and around a pair."""
    first, second = _distinct_texts(engine)
    return _template(engine, {"A": first}), _template(engine, {"A": first, "B": second})


def digest(engine: Engine) -> str:
    specials = [text for _, text in sorted(engine.special_tokens.items())]
    texts = [*_TEXTS, *(f"random text{token} and {token}more" for token in specials[:16] + specials[16:][-16:])]
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode([_try(engine, text) for text in texts]))


def _try(engine: Engine, text: str) -> list[int]:
    try:
        return engine.encode_whole(text, special_tokens=False)
    except UsageError:  # a vocabulary without an unknown token need not cover our probes
        return []


def _distinct_texts(engine: Engine) -> tuple[str, str]:
    """Two texts whose ids cannot be taken for each other's, or for the post-processor's."""
    taken = {*engine.encode_whole("", "")}
    found = []
    for text in ("a", "b", "1", "A", "the", *(engine.id_to_token(id_) or "" for id_ in range(2000))):
        ids = _try(engine, text)
        if ids and ids[-1] not in taken:
            found.append(text)
            taken.update(ids)
            if len(found) == 2:
                return found[0], found[1]
    raise UsageError(f"Tokenizer {engine.spec.name} encodes no ordinary text. Check that it has a vocabulary.")


def _template(engine: Engine, texts: dict[Literal["A", "B"], str]) -> Template:
    typed = engine.encode_typed(*texts.values())
    ids = [id_ for id_, _ in typed]
    bare = {name: _try(engine, text) for name, text in texts.items()}
    template: list[tuple[int | Literal["A", "B"], int]] = []
    at = 0
    while at < len(ids):
        matches = [name for name, own in bare.items() if ids[at : at + len(own)] == own]
        name = max(matches, key=lambda name: len(bare[name]), default=None)
        template.append((name or ids[at], typed[at][1]))
        at += len(bare[name]) if name else 1
    return tuple(template)
