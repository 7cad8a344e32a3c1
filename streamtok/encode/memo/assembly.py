"""Build the memo with the finest cuts that the tokenizer's model allows."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from streamtok.encode.cuts import Cuts
from streamtok.encode.direct import Direct
from streamtok.encode.footprint import MIB, model_type
from streamtok.encode.memo.memo import Memo
from streamtok.encode.memo.misses import FromEngine, FromParts
from streamtok.encode.memo.native import loops
from streamtok.encode.memo.table import Table
from streamtok.encode.memo.ties import Ties, within_words
from streamtok.encode.proof import whole_words
from streamtok.encode.proof.derive import derive
from streamtok.encode.proof.joins import is_byte_level

_TIES_PER_BYTE = 3  # what `Ties` takes, for each byte of the vocabulary's JSON
_TIES_ALLOWED = 4 * MIB  # counted in the memo's fixed cost; the rest comes out of the table


def prepare(document: dict[str, Any], code: bytes) -> dict[bool, Cuts]:
    """The part of `design` that needs no engine, for another core to do while that loads: `Direct.derived`."""
    loops(code)
    deep = _cuts_bpe_words(document) or model_type(document["model"]) == "Unigram"
    return {deep: derive(document, deep=deep)}


def _takes_whole_tokens(document: dict[str, Any]) -> bool:
    return bool(document["model"].get("ignore_merges")) and is_byte_level(document) and not document.get("normalizer")


def _cuts_bpe_words(document: dict[str, Any]) -> bool:
    model = document["model"]
    return (model_type(model) == "BPE" and not model.get("ignore_merges")) or _takes_whole_tokens(document)


class Blueprint(NamedTuple):
    """What the memos of one tokenizer share."""

    cuts: Cuts
    ties: Ties | None  # for Unigram, whose words are remembered in parts too
    tables: list[Table]


def design(direct: Direct, size: int, code: bytes | None) -> Blueprint | None:
    """None for a tokenizer without cuts."""
    document = direct.engine.spec.document()
    model = document["model"]
    left_over = size - max(len(model["vocab"]) * _TIES_PER_BYTE - _TIES_ALLOWED, 0)
    unigram = model_type(model) == "Unigram" and not model.get("byte_fallback")
    in_parts = unigram and bool(direct.separator) and left_over * 2 >= size
    cuts = direct.derive(deep=_cuts_bpe_words(document) or in_parts, document=document)
    if not cuts.exist:
        return None
    loops(code)
    if _takes_whole_tokens(document) and cuts.depth and not cuts.marks_first:
        cuts = whole_words.relax(cuts, model["vocab"], direct.engine)
    if in_parts and cuts.depth:
        return Blueprint(cuts, Ties(document), [Table(left_over // 2), Table(left_over // 2)])
    return Blueprint(cuts, None, [Table(size)])


def assemble(direct: Direct, blueprint: Blueprint) -> tuple[Memo, list[FromEngine]]:
    """A memo for one thread, and each part of it that calls the engine."""
    cuts, ties, tables = blueprint
    memo = partial(Memo, dtype=direct.dtype, miss_bytes=lambda: max(direct.call_bytes * 2 // 3, 1))
    if ties is None:
        whole = FromEngine(direct, cuts)
        return memo(cuts, whole, tables[0]), [whole]
    fine = within_words(cuts)
    whole, part = FromEngine(direct, fine), FromEngine(direct, fine, ties)
    parts = FromParts(direct, memo(fine, part, tables[1]), whole, ties)
    return memo(cuts, parts, tables[0], miss_bytes=lambda: max(direct.work_bytes // 32, 1)), [whole, part]
