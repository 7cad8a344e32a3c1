"""From records as Python values to samples."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from streamtok.options import Content
from streamtok.ragged import Array, Ragged
from streamtok.samples import Samples
from streamtok.sources import kept
from streamtok.sources.chunks import Parsing

_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {type(None): "null", bool: "true or false", int: "a number", float: "a number", list: "a list", str: "text"}
_ABSENT = object()


class BadRecord(Exception):
    """Its text is the cause and the remedy, without a last full stop: the run loop may add another way out."""


class Unchecked(dict[str, Any]):
    """A record whose strings may hold lone surrogates."""


def text_fields(content: Content) -> list[tuple[str, str]]:
    """The option and the path of each text."""
    fields = [] if content.chat else [("--field", content.field)]
    return [*fields, ("--pair-field", content.pair_field)] if content.pair_field else fields


def needed_fields(content: Content) -> list[tuple[str, str]]:
    """The option and the path of every field that is named."""
    answers = [("--answers-field", content.answers_field)] if content.answers_field else []
    return [*text_fields(content), *answers, *(("--keep", path) for path in content.keep)]


def samples_from_records(records: Sequence[Any], lines: Array, line_count: int, parsing: Parsing) -> Samples:
    """A record that could not be decoded is given as a `BadRecord`."""
    content = parsing.content
    bad: dict[int, str] = {}
    replaced = 0
    if set(map(type, records)) - {dict}:
        records = list(records)
        roots = {name for _, path in needed_fields(content) for name in (path, path.partition(".")[0])}
        for number, record in enumerate(records):
            if isinstance(record, Unchecked):
                for name in list(record) if content.chat else roots & record.keys():
                    record[name], count = _without_surrogates(record[name])
                    replaced += count
                records[number] = dict(record)
            elif not isinstance(record, dict):
                shape = f"the record is {kind_of(record)}, not an object. Mend it"
                bad[number] = str(record) if isinstance(record, BadRecord) else shape
                records[number] = {}

    def required(option: str, path: str, *, text: bool) -> list[Any]:
        values = column_of(records, path, _ABSENT)
        if set(map(type, values)) != {str}:
            for number, value in enumerate(values):
                if value is _ABSENT and number not in bad:
                    bad[number] = _missing(records[number], option, path)
                elif text and not isinstance(value, str):
                    bad.setdefault(number, f'field "{path}" is {kind_of(value)}, not text. Mend the record')
        return values

    def good(values: Sequence[Any]) -> list[Any]:
        return [value for number, value in enumerate(values) if number not in bad] if bad else list(values)

    texts = [required(option, path, text=True) for option, path in text_fields(content)]
    answers = required("--answers-field", content.answers_field, text=False) if content.answers_field else None
    columns = [column_of(records, path) for path in content.keep] if parsing.kept else []
    for values, field in zip(columns, parsing.kept or (), strict=True):
        for number in kept.misfits(values, field.type):
            bad.setdefault(number, kept.misfit_reason(field, kind_of(values[number])))
    encoded = [Ragged.from_strings(good(values)) for values in texts]
    return Samples(
        lines,
        line_count,
        text=encoded[0] if encoded else None,
        pair=encoded[1] if len(encoded) > 1 else None,
        values=good(records) if content.chat else None if answers is None else good(answers),
        kept=kept.batch_from([good(values) for values in columns], parsing.kept) if parsing.kept else None,
        bad=bad,
        tally={"replaced_surrogates": replaced},
    )


def column_of(records: Sequence[dict[str, Any]], path: str, default: Any = None) -> list[Any]:
    """Each record's value at a dotted path, or else under the path as a plain name."""
    if "." not in path:
        return [record.get(path, default) for record in records]
    values: Sequence[Any] = records
    for name in path.split("."):
        values = [value.get(name, _ABSENT) if isinstance(value, dict) else _ABSENT for value in values]
    pairs = zip(records, values, strict=True)
    return [record.get(path, default) if value is _ABSENT else value for record, value in pairs]


def no_such_field(option: str, path: str, names: Iterable[str], texts: Sequence[str] = ()) -> str:
    """`texts` are the fields that hold text, the likeliest first."""
    from difflib import get_close_matches

    names = list(names)[:20]
    guess = next(iter(get_close_matches(path, names, 1) or texts), "NAME")
    has = ", ".join(f'"{name[:60]}"' for name in names) or "none"
    return _SURROGATE.sub("\ufffd", f'no field "{path}" (it has {has}). Pass {option} {guess[:60]}')


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "an object" if isinstance(value, dict) else f"of type {type(value).__name__}")


def _missing(record: dict[str, Any], option: str, path: str) -> str:
    if option == "--field" and any(isinstance(record.get(name), list) for name in ("messages", "conversations")):
        return f'no field "{path}", but a conversation. Pass --chat'
    texts = sorted((name for name in record if isinstance(record[name], str)), key=lambda name: -len(record[name]))
    return no_such_field(option, path, record, texts)


def _without_surrogates(value: Any) -> tuple[Any, int]:
    """The value with U+FFFD for each lone surrogate, and their number."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return _SURROGATE.subn("\ufffd", value)
    elif isinstance(value, list):
        items = list(map(_without_surrogates, value))
        return [item for item, _ in items], sum(count for _, count in items)
    elif isinstance(value, dict):
        (names, in_names), (values, in_values) = map(_without_surrogates, (list(value), list(value.values())))
        return dict(zip(names, values, strict=True)), in_names + in_values
    return value, 0
