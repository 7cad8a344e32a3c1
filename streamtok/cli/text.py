"""Text for people."""

from __future__ import annotations

import click


def printable(text: str, *, keep_lines: bool = False) -> str:
    """`text` with everything that a terminal could act on written out as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or (keep_lines and c == "\n") else repr(c)[1:-1] for c in text)


def say(line: str) -> None:
    click.echo(line, err=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def some(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + more


def suggestion(typed: str, known: list[str]) -> str:
    from difflib import get_close_matches

    return "".join(f" Did you mean {name}?" for name in get_close_matches(typed, known, 1))
