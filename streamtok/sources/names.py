"""The table of formats, and what a file's name says about it."""

from __future__ import annotations

import re
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from streamtok.options import Content
from streamtok.records import Input
from streamtok.sources.archives import SUFFIXES


class Format(NamedTuple):
    """The module of a table format has `open_table`. Any other has `stretches` and `parse`."""

    module: str
    extensions: tuple[str, ...]
    table: bool = False
    costly: bool = False  # its reader, not its parser, does the heavy work


FORMATS = {
    "text": Format("text", (".txt", ".text", ".raw")),
    "jsonl": Format("jsonl", (".jsonl", ".ndjson")),
    "json": Format("json_array", (".json",), costly=True),
    "csv": Format("csv_rows", (".csv", ".tsv"), costly=True),
    "parquet": Format("parquet", (".parquet",), table=True, costly=True),
    "arrow": Format("arrow", (".arrow", ".feather"), table=True),
}
STDIN = "<stdin>"
ITERATOR = "<iterator"  # these two begin the names of Python objects
TABLE = "<table"

_BY_EXTENSION = {extension: name for name, format in FORMATS.items() for extension in format.extensions}
_ROTATION = re.compile(r"(?<=\D)[.-]\d[\d.-]*$")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]+://")
_MARKERS = ("_SUCCESS", "_temporary", "_streamtok", "__MACOSX", "dataset_dict.json")
_PARTIAL = (".tmp", ".part", ".partial", ".crdownload", ".incomplete")


@cache
def module_of(format: str) -> Any:
    return import_module(f"streamtok.sources.{FORMATS[format].module}")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def compression_of(name: str) -> str | None:
    return SUFFIXES.get(_suffix(name)) or SUFFIXES.get(_suffix(_ROTATION.sub("", name)))


def extension_of(name: str) -> str:
    """In lower case, before any rotation and compression suffix."""
    name = _ROTATION.sub("", name.rpartition("/")[2])
    return _suffix(_ROTATION.sub("", name.rpartition(".")[0]) if _suffix(name) in SUFFIXES else name)


def format_of(name: str) -> str | None:
    return _BY_EXTENSION.get(extension_of(name))


def declared_format(found: Input, content: Content) -> str:
    """By option or name. Only the content tells JSON from JSONL."""
    if found.once and found.name.startswith((ITERATOR, TABLE)):
        return "jsonl" if found.name.startswith(ITERATOR) else "arrow"
    return content.format or format_of(found.name) or "text"


def is_table(found: Input, content: Content) -> bool:
    return FORMATS[declared_format(found, content)].table


def is_passed_over(name: str) -> bool:
    """Whether an entry of a folder is hidden, a marker or a partial download, and not worth a mention."""
    return name.startswith(".") or name in _MARKERS or name.lower().endswith(_PARTIAL)
