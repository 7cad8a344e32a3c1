"""What the pre-tokenizers do at a cut. Each is written as a regular expression, which automaton.py then judges."""

from __future__ import annotations

import re
import string
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtok.encode.document import flatten
from streamtok.encode.proof import automaton, pattern, unicode
from streamtok.encode.proof.pattern import SPACE, WORD, Ahead, Chars, Choice, Loop, Node, Row, optional, other_than
from streamtok.encode.proof.unicode import Unprovable
from streamtok.ragged import Array

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_PUNCTUATION = Chars(("P", Chars.of(string.punctuation)))
_NUMBER = Chars(("N",))
_DIGIT_GROUPS = re.compile(r"(\\d|\\p\{Nd?\}|\[0-9\])\{1,[1-9]\}\(\?=\((\?:)?\1\{[1-9]\}\)\*(\\b|\(\?!\1\))\)")
_MOST_SYMBOLS = 100


@dataclass(frozen=True)
class Split:
    node: Node
    drops_space: bool = False


@dataclass(frozen=True)
class Prefix:
    """Spaces become `mark`. If `adds`, a part that does not begin with it gains one."""

    mark: str
    adds: bool


@dataclass(frozen=True)
class Within:
    """Splits only in and beside runs of `chars`, by the run and the character after it."""

    chars: Chars


Stage = Split | Prefix | Within | None
"""None works within each part in a way that we do not follow."""


@dataclass(frozen=True)
class Splitting:
    """What all the stages together do at a cut `a|bc`, over symbols: characters that no stage tells apart."""

    symbols: Array
    """For each character; -1 where it could be any symbol that is not blank."""
    blank: Array
    """For each symbol: whitespace, or the mark that stands for a space."""
    splits: Array
    """`[a, b, c]`: the model sees the two sides apart, just as if they were cut."""
    keeps: Array
    """`[a, b, c]`: cutting changes only this: the model may see apart what it would have seen together."""
    glued: Array
    """`[a, b]`: the model always sees them together."""
    prefixed: Array
    """`[b]`: a text that begins with this gains a prefix, which the rest of a text would not."""
    mark: str
    """What the model sees for a space."""


def stages(document: dict[str, Any]) -> list[Stage]:
    found: list[Stage] = []
    if piece := document.get("piece_normalizer"):  # 1.x saves these two apart from the pre-tokenizer
        if piece["type"] == "PrefixSpace":
            found.append(Prefix(" ", adds=True))
        elif piece["type"] != "Metaspace":
            raise Unprovable(piece["type"])
        elif piece.get("whitespace_match", "only_space") == "only_space":
            found.append(Prefix(piece["replacement"], piece["prepend"] != "never"))
        elif piece["prepend"] == "always" and _splits_before(document.get("pre_tokenizer"), piece["replacement"]):
            found += [Split(SPACE, drops_space=True), Prefix(piece["replacement"], adds=True)]
        else:
            raise Unprovable("a word-start mark for each run of whitespace")
    for step in flatten(document.get("pre_tokenizer"), "pretokenizers"):
        found += _stages(step)
    return found


def _splits_before(step: dict[str, Any] | None, mark: str) -> bool:
    return step == {"type": "Split", "pattern": {"String": mark}, "behavior": "MergedWithNext", "invert": False}


def _stages(step: dict[str, Any]) -> list[Stage]:
    match step["type"]:
        case "ByteLevel":  # later stages see characters that stand for bytes
            prefix = [Prefix(" ", adds=True)] if step.get("add_prefix_space", True) else []
            return [*prefix, *([Split(pattern.parse(_GPT2))] if step.get("use_regex", True) else []), None]
        case "Metaspace":
            adds = step.get("prepend_scheme") != "never" and step.get("add_prefix_space") is not False
            words = [_split(Chars.of(step["replacement"]), "MergedWithNext")] if step.get("split") is not False else []
            return [Prefix(step["replacement"], adds), *words]
        case "WhitespaceSplit":
            return [Split(SPACE, drops_space=True)]
        case "BertPreTokenizer":
            return [Split(SPACE, drops_space=True), Split(_PUNCTUATION)]
        case "Whitespace":
            return [Split(SPACE, drops_space=True), Split(Loop(WORD))]
        case "Punctuation":
            return [_split(_PUNCTUATION, step.get("behavior", "Isolated"))]
        case "Digits":
            return [_split(_NUMBER, "Isolated" if step["individual_digits"] else "Contiguous")]
        case "CharDelimiterSplit":
            return [Split(Chars.of(step["delimiter"]))]
        case "Split":
            behavior = step.get("behavior", "Isolated")
            if step.get("invert") and behavior not in ("Isolated", "Removed"):
                return [None]
            try:
                return [_split(pattern.from_json(step["pattern"]), behavior)]
            except Unprovable:
                regex = step["pattern"].get("Regex", "")
                from_the_right = _DIGIT_GROUPS.fullmatch(regex["pattern"] if isinstance(regex, dict) else regex)
                return [Within(_NUMBER) if from_the_right and behavior == "Isolated" else None]
        case "UnicodeScripts" | "FixedLength":
            return [None]
    raise Unprovable(step["type"])


def _split(node: Node, behavior: str) -> Stage:
    if behavior in ("Isolated", "Removed"):  # which parts are dropped does not move the splits
        return Split(node)
    if not isinstance(node, Chars):
        return None
    others = Loop(other_than(node))
    merged: dict[str, Node] = {
        "Contiguous": Loop(node),
        "MergedWithNext": Row((Choice((node, other_than(node))), optional(others))),
        "MergedWithPrevious": Choice((Row((others, optional(node))), node)),
    }
    return Split(merged[behavior]) if behavior in merged else None


def analyse(document: dict[str, Any]) -> Splitting:
    steps = stages(document)
    marks = {step.mark for step in steps if isinstance(step, Prefix)} - {" "}
    if marks - {"▁"}:
        raise Unprovable("unusual word-start marks")
    mark = next(iter(marks), " ")
    blanks = Chars((SPACE, Chars.of(mark)))
    sets = [SPACE, blanks, Chars.of(" "), Chars.of(mark)]
    sets += [chars for step in steps if isinstance(step, Split) for chars in _sets(step.node)]
    sets += [step.chars for step in steps if isinstance(step, Within)]
    symbols, members = _alphabet(list(dict.fromkeys(sets)))
    size = len(members[SPACE])
    seen = np.arange(size)  # the symbol that the next stage sees for each
    splits, keeps = np.zeros((size, size, size + 1), bool), np.ones((size, size, size + 1), bool)
    glued = np.ones((size, size), bool)
    dropped, prefixed = np.zeros((2, size), bool)
    for index, step in enumerate(steps):
        if isinstance(step, Prefix):
            seen = np.where(seen == symbols[ord(" ")], symbols[ord(step.mark)], seen)
            if step.adds:
                # A part gains a prefix or not by where it begins, and the rest of a text cannot tell us that.
                # So cut only where a part always begins, whatever came before, or where none can.
                prefixed |= ~dropped & (seen != symbols[ord(step.mark)])
                splits &= (splits.all(axis=0) | ~prefixed[:, None])[None]
                keeps &= glued[:, :, None] & ~splits
        elif isinstance(step, Split):
            own = _verdicts(step.node, members, seen)
            # An earlier stage may end the part between b and c.
            for table in (own.splits, own.keeps):
                table[:, :, :size] &= glued[None] | table[:, :, size:]
            splits |= keeps & own.splits
            keeps &= own.keeps
            glued &= ~own.may_split
            dropped |= members[SPACE][seen] & step.drops_space & splits.all(axis=(0, 2))
        elif isinstance(step, Within):
            inside = members[step.chars][seen]
            keeps[inside] = False
            glued &= ~(inside[:, None] | inside)
        elif index < len(steps) - 1 or not _ends_in_bytes(document):
            keeps[:], glued[:] = False, False
    return Splitting(symbols, members[blanks], splits, keeps, glued, prefixed, mark)


def _ends_in_bytes(document: dict[str, Any]) -> bool:
    return [step["type"] for step in flatten(document.get("pre_tokenizer"), "pretokenizers")][-1:] == ["ByteLevel"]


def _sets(node: Node) -> list[Chars]:
    leaves = (part.chars if isinstance(part, Ahead) else part for part in pattern.walk(node))
    return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Chars)))


def _alphabet(sets: list[Chars]) -> tuple[Array, dict[Chars, Array]]:
    """Sort characters into symbols by the sets that hold them: each one's symbol, and each set's symbols."""
    # Between two ends of ranges, only the category matters.
    spans = [leaf for chars in sets for leaf in chars.leaves() if isinstance(leaf, range)]
    starts = np.array(sorted({0, unicode.SIZE, *(end for span in spans for end in (span.start, span.stop))}))
    stretch = np.searchsorted(starts, np.arange(unicode.SIZE), "right") - 1
    names = np.array(sorted(map(unicode.category_code, unicode.CATEGORIES)))
    column = np.zeros(1 << 15, np.intp)
    column[names] = np.arange(len(names))
    cell = stretch * len(names) + column[unicode.categories()]
    certain = unicode.certain()
    possible = np.zeros((len(starts), len(names)), bool)
    possible.flat[cell[certain]] = True
    # An uncertain character may be of any category but a separator.
    possible[stretch[~certain]] |= ~unicode.in_category(names, "Z")
    possible[starts >= unicode.SIZE] |= ~unicode.in_category(names, "Z")
    rows, columns = np.nonzero(possible)
    held = np.array([chars.mask(starts[rows], names[columns]) for chars in sets])
    firsts, symbol = _distinct(held)
    if len(firsts) > _MOST_SYMBOLS:
        raise Unprovable("too many kinds of character")
    of_cell = np.zeros(possible.size, np.intp)
    of_cell[possible.ravel()] = symbol
    symbols = np.where(certain, of_cell[cell], -1)
    if any(leaf == "Pc" for chars in sets for leaf in chars.leaves()):  # engines differ on whether `\w` holds these
        for name in ("Nl", "No", "So", "Cf"):
            symbols[unicode.in_category(unicode.categories(), name)] = -1
    return symbols, dict(zip(sets, held[:, firsts], strict=True))


def _distinct(held: Array) -> tuple[list[int], Array]:
    """Group equal columns: the first of each group, and each column's group."""
    groups: dict[bytes, int] = {}
    group = np.array([groups.setdefault(column.tobytes(), len(groups)) for column in np.ascontiguousarray(held.T)])
    return [int(np.argmax(group == number)) for number in range(len(groups))], group


def _verdicts(node: Node, members: dict[Chars, Array], seen: Array) -> automaton.Verdicts:
    """The automaton is far smaller over only the symbols that this one stage tells apart."""
    sets = _sets(node)
    held = np.array([members[chars][seen] for chars in sets])
    firsts, own = _distinct(held)
    found = automaton.verdicts(node, dict(zip(sets, held[:, firsts].tolist(), strict=True)), len(firsts))
    triple = np.ix_(own, own, np.append(own, len(firsts)))
    return automaton.Verdicts(found.splits[triple], found.keeps[triple], found.may_split[np.ix_(own, own)])
