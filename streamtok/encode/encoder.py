"""Batches of text to flat arrays of ids."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from streamtok.encode import probe
from streamtok.encode.cuts import Cuts, UncuttableError
from streamtok.encode.direct import Direct
from streamtok.encode.engine import Engine
from streamtok.encode.memo import costs
from streamtok.encode.spec import TokenizerSpec
from streamtok.encode.special import TokenFinder, rows_with
from streamtok.encode.traits import Traits
from streamtok.errors import UsageError
from streamtok.ragged import Array, Ragged

if TYPE_CHECKING:
    from streamtok.encode.head_start import HeadStart
    from streamtok.encode.memo.assembly import Blueprint, Groundwork
    from streamtok.encode.memo.governor import Governor

__all__ = ["Encoded", "Encoder", "UncuttableError"]

_DEFAULT_WORK_BYTES = 64 << 20


class Encoded(NamedTuple):
    ids: Ragged
    """Without the post-processor's tokens."""
    special: Array
    """Whether each text holds special-token text."""
    bad: Array
    """Whether each text gave a control id although it was to be taken literally."""


class Encoder:
    def __init__(self, spec: TokenizerSpec, *, literal: bool = False, head_start: HeadStart | None = None) -> None:
        self.spec = spec
        document = spec.document()
        self._groundwork: Groundwork | None
        engine, derived, self._groundwork = head_start or (Engine(spec, literal=literal, document=document), {}, None)
        self.engine = engine
        single, pair = probe.templates(engine)
        dtype = probe.id_dtype(engine, document, single + pair)
        self.traits = Traits(dtype, single, pair, frozenset(engine.special_tokens), probe.digest(engine))
        self._direct = Direct(engine, document, dtype, _DEFAULT_WORK_BYTES)
        self._direct.derived |= derived
        self._memo_bytes = 0
        self._blueprints: dict[int, Blueprint | None] = {}  # by size; twins share it
        self._governor: Governor | None = None
        self._special_text = TokenFinder(engine.special_tokens.values())
        model = document["model"]
        unknown = engine.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        self._controls = np.zeros(max(engine.special_tokens, default=0) + 2, bool)
        self._controls[[id_ for id_ in engine.special_tokens if id_ != unknown]] = True
        # The unknown token is a control id only where the model reads its text as that token.
        text = "" if unknown is None else engine.special_tokens.get(unknown, "")
        spelled = literal and unknown in engine.encode_whole(text, special_tokens=False)
        self._unknown_text = TokenFinder([text] if spelled else [])

    @property
    def cuts(self) -> Cuts:
        return self._direct.cuts

    def token_id(self, role: Literal["eos", "pad"], override: str | None = None) -> int:
        """The id of the end or pad token: `override`, or else the one token that the side files name."""
        option, noun = f"--{role}-token", {"eos": "end", "pad": "pad"}[role]
        ids = {}
        for token in self.spec.named[role] if override is None else [override]:
            text = token if isinstance(token, str) else self.engine.id_to_token(token)
            id_ = None if text is None else self.engine.token_to_id(text)
            if id_ is None:
                raise UsageError(
                    f"The {noun} token {token!r} is not in the vocabulary of {self.spec.name}. "
                    f"Pass {option} with one that is."
                )
            ids[id_] = text
        if len(ids) == 1:
            return next(iter(ids))
        said = f"several {noun} tokens ({', '.join(map(repr, ids.values()))})" if ids else f"no {noun} token"
        raise UsageError(f"The files of tokenizer {self.spec.name} name {said}. Pass {option} TOKEN.")

    def twin(self) -> Encoder:
        """An encoder for another thread. It shares the engine, the cuts and, if configured alike, the table."""
        twin = copy(self)
        twin._direct, twin._governor, twin._memo_bytes = copy(self._direct), None, 0
        return twin

    def configure(self, *, work_bytes: int, memo_bytes: int, memo_code: bytes | None = None) -> None:
        """`work_bytes` bounds what `encode` takes beyond its input and output; `memo_bytes` is 0 for no memo.

        `memo_code`, from `costs.machine_code()`, spares this process compiling where nothing can be cached.
        """
        self._direct.work_bytes = work_bytes
        if memo_bytes == self._memo_bytes:
            return
        self._blueprints.pop(self._memo_bytes, None)
        self._memo_bytes, self._governor = memo_bytes, None
        if memo_bytes:
            from streamtok.encode.memo.assembly import assemble, design
            from streamtok.encode.memo.governor import Governor

            if memo_bytes not in self._blueprints:
                self._blueprints[memo_bytes] = design(self._direct, memo_bytes, memo_code, self._groundwork)
                self._groundwork = None  # the blueprint has what is still needed
            if blueprint := self._blueprints[memo_bytes]:
                self._governor = Governor(self._direct, *assemble(self._direct, blueprint), costs.pace(self.spec))

    def encode(self, texts: Ragged, *, continues: bool = False) -> Encoded:
        """The ids of each text. With `continues`, text 0 is the rest of a longer one, after one of `cuts`."""
        special = self._special_text.holders(texts)
        continued = np.zeros(len(texts), bool)
        continued[:1] = continues
        if self._governor:
            ids = self._governor.encode(texts, continued, special)
        else:
            ids = self._direct.encode(texts, continued, special=bool(special.any()))
        bad = np.zeros(len(texts), bool)
        if self.engine.literal:
            bad = rows_with(ids, self._controls) | self._unknown_text.holders(texts)
        return Encoded(ids, special, bad)
