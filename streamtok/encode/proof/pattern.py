"""Parse the regular expressions of pre-tokenizers. Any construct not listed here is `Unprovable`.

Supported: alternatives, groups, `(?i:...)` over ASCII, classes, greedy repeats, possessive repeats of one character,
look-ahead of one character, and Oniguruma's `$`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtok.encode.proof.unicode import CATEGORIES, WHITESPACE, Unprovable, in_category
from streamtok.ragged import Array

_MOST_REPEATS = 16
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v"}


@dataclass(frozen=True)
class Chars:
    """One character out of code ranges, general categories and other sets."""

    parts: tuple[range | str | Chars, ...]
    negated: bool = False

    @classmethod
    def of(cls, characters: str) -> Chars:
        return cls(tuple(range(ord(character), ord(character) + 1) for character in characters))

    def mask(self, codes: Array, categories: Array) -> Array:
        found = np.zeros(len(codes), bool)
        for part in self.parts:
            if isinstance(part, range):
                found |= (codes >= part.start) & (codes < part.stop)
            else:
                found |= in_category(categories, part) if isinstance(part, str) else part.mask(codes, categories)
        return ~found if self.negated else found

    def leaves(self) -> Iterator[range | str]:
        for part in self.parts:
            yield from part.leaves() if isinstance(part, Chars) else (part,)


@dataclass(frozen=True)
class Ahead:
    """Succeeds, consuming nothing, before one of `chars`, and at the end of the text if `at_end`."""

    chars: Chars
    at_end: bool


@dataclass(frozen=True)
class Row:
    items: tuple[Node, ...]


@dataclass(frozen=True)
class Choice:
    """The first option that leads to a match wins."""

    items: tuple[Node, ...]


@dataclass(frozen=True)
class Loop:
    """Greedy, and at least once."""

    item: Node


Node = Chars | Ahead | Row | Choice | Loop
NOTHING = Row(())
SPACE = Chars.of(WHITESPACE)
WORD = Chars(("L", "M", "Nd", "Pc"))
_SHORTHANDS = {"s": SPACE, "d": Chars(("Nd",)), "w": WORD}


def other_than(chars: Chars) -> Chars:
    return Chars((chars,), negated=True)


def optional(node: Node) -> Node:
    return Choice((node, NOTHING))


def from_json(pattern: dict[str, Any]) -> Node:
    """The `pattern` of a Split or a Replace, in either dialect of tokenizer.json."""
    node: Node
    if "String" in pattern:
        characters = tuple(map(Chars.of, pattern["String"]))
        node = characters[0] if len(characters) == 1 else Row(characters)
    elif isinstance(regex := pattern["Regex"], dict):
        node = parse(regex["pattern"], oniguruma=regex.get("syntax") == "oniguruma")
    else:
        node = parse(regex)
    if may_be_empty(node):
        raise Unprovable("a pattern that matches nothing")
    return node


def parse(source: str, *, oniguruma: bool = True) -> Node:
    parser = _Parser(source, oniguruma)
    node = parser.choice(fold=False)
    if parser.at < len(source):
        raise Unprovable(source)
    return node


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.items if isinstance(node, Row | Choice) else (node.item,) if isinstance(node, Loop) else ():
        yield from walk(child)


def may_be_empty(node: Node) -> bool:
    if isinstance(node, Row | Choice):
        return (all if isinstance(node, Row) else any)(map(may_be_empty, node.items))
    return isinstance(node, Ahead)


class _Parser:
    def __init__(self, source: str, oniguruma: bool) -> None:
        self.source = source
        self.oniguruma = oniguruma
        self.at = 0

    def take(self, expected: str) -> re.Match[str] | None:
        if match := re.compile(expected, re.DOTALL).match(self.source, self.at):
            self.at = match.end()
        return match

    def need(self, expected: str) -> str:
        if match := self.take(expected):
            return match[0]
        raise Unprovable(self.source)

    def sees(self, *texts: str) -> bool:
        return self.source.startswith(texts, self.at)

    def choice(self, fold: bool) -> Node:
        options: list[Node] = []
        while not options or self.take(r"\|"):
            items = []
            while self.at < len(self.source) and not self.sees("|", ")"):
                items.append(self.repeated(self.atom(fold)))
            options.append(items[0] if len(items) == 1 else Row(tuple(items)))
        return options[0] if len(options) == 1 else Choice(tuple(options))

    def atom(self, fold: bool) -> Node:
        if self.take(r"\("):
            start, kind = self.at, self.need(r"\?i:|\?[:=!]|")
            node = self.choice(fold or kind == "?i:")
            self.need(r"\)")
            if kind == "?i:" and re.search("(?i)ss|st|ff|fi|fl", self.source[start : self.at]):
                raise Unprovable("letters that one ligature folds to")
            if kind not in ("?=", "?!"):
                return node
            if not isinstance(node, Chars):
                raise Unprovable("a long look-ahead")
            return Ahead(node, at_end=False) if kind == "?=" else Ahead(other_than(node), at_end=True)
        if self.take(r"\$"):
            return Ahead(Chars.of("\n" if self.oniguruma else ""), at_end=True)
        if self.take(r"\."):
            return other_than(Chars.of("\n"))
        if self.sees("^", "*", "+", "?", "{"):
            raise Unprovable(self.source)
        member = self.member(fold)
        return _cased(member, fold) if isinstance(member, str) else member

    def repeated(self, node: Node) -> Node:
        if sign := self.take(r"([?*+])(\+?)"):
            least, most = int(sign[1] == "+"), 1 if sign[1] == "?" else None
        elif count := self.take(r"\{(\d+)(,(\d*))?\}"):
            least, most = int(count[1]), None if count[3] == "" else int(count[3] or count[1])
        else:
            return node
        if may_be_empty(node) or not least <= (least if most is None else most) <= _MOST_REPEATS:
            raise Unprovable(self.source)
        stop: Node = NOTHING
        if sign and sign[2]:  # a possessive repeat stops only where it cannot go on
            if not isinstance(node, Chars):
                raise Unprovable("a possessive group")
            stop = Ahead(other_than(node), at_end=True)
        if most is None:
            return Row((*[node] * (least - 1), Loop(node) if least else optional(Loop(node)), stop))
        rest: Node = NOTHING
        for _ in range(most - least):
            rest = Choice((Row((node, rest)), stop))
        return Row((*[node] * least, rest))

    def member(self, fold: bool) -> str | Chars:
        """A literal character, or a set of them."""
        if self.take(r"\["):
            return self.bracket(fold)
        if not self.take(r"\\"):
            return self.need(".")
        if code := self.take(r"x\{([0-9a-fA-F]{1,5})\}|x([0-7][0-9a-fA-F])|u([0-9a-fA-F]{4})"):
            return chr(int(code[1] or code[2] or code[3], 16))
        if not fold and (name := self.take(r"([pP])\{([LMNPSZC][a-z]?)\}")):
            if len(name[2]) == 2 and name[2] not in CATEGORIES:
                raise Unprovable(name[0])
            return Chars((name[2],), negated=name[1] == "P")
        escaped = self.need(r"[sSdDwWnrtfv]|[^A-Za-z0-9<>]")
        if shorthand := _SHORTHANDS.get(escaped.lower()):
            return other_than(shorthand) if escaped.isupper() else shorthand
        return _CONTROLS.get(escaped, escaped)

    def bracket(self, fold: bool) -> Chars:
        negated = bool(self.take(r"\^"))
        parts: list[range | Chars] = []
        while not parts or not self.take(r"\]"):
            if self.sees("]", "&&", "--", "~~", "[:"):
                raise Unprovable(self.source)
            member = self.member(fold)
            if self.take(r"-(?!\])"):
                end = self.member(fold)
                if fold or not isinstance(member, str) or not isinstance(end, str):
                    raise Unprovable(self.source)
                parts.append(range(ord(member), ord(end) + 1))
            else:
                parts.append(_cased(member, fold) if isinstance(member, str) else member)
        return Chars(tuple(parts), negated)


def _cased(character: str, fold: bool) -> Chars:
    if fold and not character.isascii():
        raise Unprovable("case folding beyond ASCII")
    return Chars.of(character.lower() + character.upper() if fold else character)
