"""From records as Python values to samples."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamtok.ragged import Ragged
from streamtok.samples import Samples
from streamtok.sources.chunks import Parsing

_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {type(None): "null", bool: "true or false", int: "a number", float: "a number", list: "a list"}


class BadRecord(Exception):
    """Its text is the cause and the remedy, without a last full stop: the run loop may add another way out."""


def samples_from_records(records: Iterable[tuple[int, Any]], line_count: int, parsing: Parsing) -> Samples:
    """`records` gives each one's line, and its value or a `BadRecord`."""
    content = parsing.content
    wanted = [] if content.chat else [("--field", content.field)]
    wanted += [("--pair-field", content.pair_field)] if content.pair_field else []
    columns: list[list[bytes]] = [[] for _ in wanted]
    lines: list[int] = []
    values, bad, replaced = [], {}, 0
    for line, record in records:
        try:
            if isinstance(record, BadRecord):
                raise record
            if not isinstance(record, dict):
                raise BadRecord(f"the record is {_kind(record)}, not an object. Mend it")
            texts = [_text(record, option, path) for option, path in wanted]
            if content.chat or content.answers_field:
                path = content.answers_field
                values.append(look_up(record, "--answers-field", path) if path else record)
        except BadRecord as problem:
            bad[len(lines)] = str(problem)
        else:
            for column, text in zip(columns, texts, strict=True):
                try:
                    column.append(text.encode())
                except UnicodeEncodeError:
                    text, count = _SURROGATE.subn("\ufffd", text)
                    column.append(text.encode())
                    replaced += count
        lines.append(line)
    text, pair = [*map(Ragged.from_bytes, columns), None, None][:2]  # type: ignore[assignment]
    return Samples(
        np.array(lines, np.int64),
        line_count,
        text,  # type: ignore[arg-type]
        pair,
        values if content.chat or content.answers_field else None,
        bad=bad,
        tally={"replaced_surrogates": replaced},
    )


def look_up(record: dict[str, Any], option: str, path: str) -> Any:
    value: Any = record
    for name in path.split("."):
        if not isinstance(value, dict) or name not in value:
            return record[path] if path in record else _missing(record, option, path)
        value = value[name]
    return value


def _missing(record: dict[str, Any], option: str, path: str) -> None:
    from difflib import get_close_matches

    names = list(record)[:20]
    strings = sorted((name for name in names if isinstance(record[name], str)), key=lambda name: -len(record[name]))
    guess = next(iter(get_close_matches(path, names, 1) or strings), "NAME")
    has = ", ".join(f'"{name[:60]}"' for name in names) or "none"
    raise BadRecord(f'no field "{path}" (it has {has}). Pass {option} {guess[:60]}')


def _text(record: dict[str, Any], option: str, path: str) -> str:
    value = look_up(record, option, path)
    if not isinstance(value, str):
        raise BadRecord(f'field "{path}" is {_kind(value)}, not text. Mend the record')
    return value


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "text" if isinstance(value, str) else "an object")
