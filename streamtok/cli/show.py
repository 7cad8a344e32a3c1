"""streamtok show"""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from streamtok.cli.frame import Command, json_option, print_json
from streamtok.cli.text import counted, printable, suggestion
from streamtok.errors import UsageError

if TYPE_CHECKING:
    from streamtok.dataset.decode import Passage

_FIRST_ROWS = 3
_MOST_TOKENS = 256  # of a passage, when no row is named
_BOUNDARY = "│"
_OPEN, _CLOSE = "⟦", "⟧"
# The same characters in the text itself must not pass for marks.
_MARKS = {ord(mark): f"\\u{ord(mark):04x}" for mark in (_BOUNDARY, _OPEN, _CLOSE)}


@click.command(
    "show",
    cls=Command,
    short_help="Print rows decoded, with token boundaries, masks and sources.",
    context_settings={"ignore_unknown_options": True},  # lets -1 be a row
)
@click.argument("out")
@click.argument("rows", metavar="[ROW]...", nargs=-1)
@click.option("--ids", is_flag=True, help="Print ids in place of text.")
@json_option
def command(out: str, rows: tuple[str, ...], ids: bool, as_json: bool) -> None:
    """\b
      streamtok show out
      streamtok show out 0 1500 -1

    Print rows decoded, each sample under its file and record (both rows and records count from 0). A bar divides
    tokens. Tokens that are trained on, or that are the answer, are green and stand in double brackets. With no ROW,
    the start of the first three rows is shown.
    """
    from streamtok.dataset.decode import Decoder
    from streamtok.dataset.reader import Dataset

    dataset = Dataset(out)
    numbers = [_row_number(row, len(dataset)) for row in rows] or range(min(_FIRST_ROWS, len(dataset)))
    decoder = Decoder(dataset)
    decoded = (decoder.row(number, None if rows or as_json else _MOST_TOKENS) for number in numbers)
    if as_json:
        import msgspec

        print_json({"rows": msgspec.to_builtins(list(decoded), enc_hook=str), "exit": 0})
        return
    if not numbers:
        click.echo(f"{printable(out)} has no rows.")
    width = min(shutil.get_terminal_size().columns, 120)
    for place, row in enumerate(decoded):
        facts = [counted(row.tokens, "token")]
        facts += [f"{row.trained:,} {_OPEN}trained on{_CLOSE}"] if row.trained is not None else []
        facts += [f"{row.padding:,} of them padding"] if row.padding else []
        click.echo("\n" * bool(place) + click.style(f"Row {row.number}", bold=True) + f": {', '.join(facts)}")
        for name, value in row.values.items():
            click.echo(_clipped(printable(f"{name}: {value}"), width))
        for passage in row.passages:
            head = f"sample {passage.sample_id}, record {passage.record} of "
            name = printable(passage.file)
            room = max(width - len(head), 20)
            click.secho(head + (name if len(name) <= room else "..." + name[3 - room :]), fg="cyan")
            for line in _wrapped(_cells(passage, ids), width - 2):
                click.echo(f"  {line}")
            if passage.more:
                click.secho(f"  ... and {counted(passage.more, 'more token')}: name the row to see all", dim=True)


def _row_number(text: str, length: int) -> int:
    if not text.removeprefix("-").isdecimal():
        hint = suggestion(text, ["--ids", "--json"])
        raise UsageError(f"{text!r} is neither a row number nor an option.{hint} See --help.")
    if not -length <= int(text) < length:
        raise UsageError(f"there is no row {text}: the dataset has {counted(length, 'row')}, numbered from 0.")
    return int(text) % length


def _clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _cells(passage: Passage, ids: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Stretches of output with their style. A line feed ends the line."""
    marked = False
    for place, token in enumerate(passage.tokens):
        if token.marked != marked:
            yield _OPEN if token.marked else _CLOSE, {"fg": "green", "bold": True}
        elif place:
            yield _BOUNDARY, {"dim": True}
        marked = token.marked
        text = " ".join(map(str, token.ids)) if ids else printable(token.text).translate(_MARKS)
        yield text, {"fg": "green" if marked else "magenta" if token.special else None, "bold": token.special or None}
        if token.text.endswith("\n") and not ids:
            yield "\n", {}
    if marked:
        yield _CLOSE, {"fg": "green", "bold": True}


def _wrapped(cells: Iterable[tuple[str, dict[str, Any]]], width: int) -> Iterator[str]:
    from rich.cells import cell_len, chop_cells

    line, used = "", 0
    for text, style in cells:
        for part in [text] if cell_len(text) <= width else chop_cells(text, width):
            if line and (part == "\n" or used + cell_len(part) > width):
                yield line
                line, used = "", 0
            if part != "\n":
                line += click.style(part, **style) if any(style.values()) else part
                used += cell_len(part)
    if line:
        yield line
