"""Build the memo with the finest cuts that the tokenizer's model allows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from streamtok.encode.cuts import Cuts
from streamtok.encode.direct import Direct
from streamtok.encode.document import is_byte_level, model_type
from streamtok.encode.memo.memo import Cutter, Memo
from streamtok.encode.memo.misses import FromEngine, Marker, find_marker
from streamtok.encode.memo.native import loops
from streamtok.encode.memo.parts import PartsMemo
from streamtok.encode.memo.table import Table
from streamtok.encode.memo.ties import Ties, within_words
from streamtok.encode.proof import whole_words
from streamtok.units import MIB

_WORDS_SHARE = 12
_TIES_PER_BYTE = 3  # what `Ties` takes, for each byte of the vocabulary's JSON
_TIES_ALLOWED = 4 * MIB  # counted in the memo's fixed cost; the rest comes out of the table


class Groundwork(NamedTuple):
    """The part of a memo that needs no engine, so that another core can lay it while that loads."""

    cuts: Cuts
    ties: Ties | None  # for Unigram, whose words are remembered in parts
    wide_tokens: whole_words.Tokens | None


class Blueprint(NamedTuple):
    """What the memos of one tokenizer share. Unigram has a second cutter and table, for whole words."""

    cutters: list[Cutter]
    tables: list[Table]
    ties: Ties | None
    marker: Marker


def lay_groundwork(
    document: dict[str, Any], derive: Callable[..., Cuts], code: bytes | None, *, in_parts: bool = True
) -> Groundwork:
    model = document["model"]
    in_parts &= model_type(model) == "Unigram" and not model.get("byte_fallback")
    takes_whole_tokens = model.get("ignore_merges") and is_byte_level(document) and not document.get("normalizer")
    cuts_bpe_words = takes_whole_tokens or (model_type(model) == "BPE" and not model.get("ignore_merges"))
    cuts = derive(deep=bool(cuts_bpe_words or in_parts), document=document)
    if not cuts.exist:
        return Groundwork(cuts, None, None)
    loops(code)
    ties = Ties(document) if in_parts and cuts.depth else None
    relaxes = takes_whole_tokens and cuts.depth and not cuts.marks_first
    return Groundwork(cuts, ties, whole_words.wide_tokens(model["vocab"]) if relaxes else None)


def design(direct: Direct, size: int, code: bytes | None, groundwork: Groundwork | None) -> Blueprint | None:
    """None for a tokenizer without cuts."""
    # Groundwork that is laid already has been measured with the tokenizer.
    left_over = size - (0 if groundwork else max(direct.engine.spec.vocab_bytes * _TIES_PER_BYTE - _TIES_ALLOWED, 0))
    in_parts = bool(direct.separator) and left_over * 2 >= size
    cuts, ties, wide_tokens = groundwork or lay_groundwork(
        direct.engine.spec.document(), direct.derive, code, in_parts=in_parts
    )
    if not cuts.exist:
        return None
    if wide_tokens:
        cuts = whole_words.relax(cuts, wide_tokens, direct.engine)
    marker = find_marker(direct, cuts)
    if ties and in_parts:
        tables = [Table(left_over - left_over // _WORDS_SHARE), Table(left_over // _WORDS_SHARE)]
        return Blueprint([Cutter(within_words(cuts)), Cutter(cuts)], tables, ties, marker)
    return Blueprint([Cutter(cuts)], [Table(size)], None, marker)


def assemble(direct: Direct, blueprint: Blueprint) -> tuple[Memo | PartsMemo, list[FromEngine]]:
    """A memo for one thread, and each part of it that calls the engine."""
    cutters, tables, ties, marker = blueprint

    def miss_bytes() -> int:
        return max(direct.call_bytes * 2 // 3, 1)

    if ties:
        memo = PartsMemo(direct, cutters, tables, ties, miss_bytes)
        return memo, memo.sources
    source = FromEngine(direct, cutters[0].cuts, marker)
    return Memo(cutters[0], source, tables[0], dtype=direct.dtype, miss_bytes=miss_bytes), [source]
