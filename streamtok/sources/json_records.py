"""Samples out of JSON values whose bounds are known.

`decode_all` alone says what a record means. Arrow is a shortcut for clean chunks, taken only where it must agree.
"""

from __future__ import annotations

import codecs
import json
from dataclasses import replace
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from streamtok.columns import POOL, ragged_values
from streamtok.ragged import Array, Ragged
from streamtok.samples import Samples
from streamtok.sources.chunks import Parsing
from streamtok.sources.fields import BadRecord, Unchecked, samples_from_records, text_fields
from streamtok.sources.utf8 import encoding_problem, is_utf8
from streamtok.units import KIB

DEEPEST = 200  # levels of nesting: fixed, so that the room left on Python's stack does not decide
SHORTCUT_BYTES = 8 * KIB
_LARGEST_SHORTCUT = 999_000  # Arrow 27 refuses a record of a million bytes
_SHAPE_BYTES, _SHAPE_FIELDS = 512 * KIB, 16  # of a first record that is taken as the pattern for the others

_TOO_DEEP = f"the JSON is nested more than {DEEPEST} levels deep. Mend the record"
_IS_SPACE = np.bincount(list(b" \t\r\n"), minlength=256).astype(bool)
_strict = msgspec.json.Decoder().decode
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode_lines
# Python writes NaN and lone surrogates, which msgspec refuses. `int` refuses thousands of digits.
_lenient = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 600 else float(digits)).decode


def trimmed(view: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The bounds without the whitespace at their edges."""
    starts, ends = starts.copy(), ends.copy()
    for edges, step, inward in ((ends, -1, -1), (starts, 1, 0)):
        moving = np.arange(len(edges))
        for _ in range(16):
            moving = moving[starts[moving] < ends[moving]]
            moving = moving[_IS_SPACE[view[edges[moving] + inward]]]
            if not len(moving):
                break
            edges[moving] += step
        for index in moving.tolist():
            data = view[starts[index] : ends[index]].tobytes()
            edges[index] += step * (len(data) - len((data.lstrip if step > 0 else data.rstrip)(b" \t\r\n")))
    return starts, ends


def parse_values(view: Array, starts: Array, ends: Array, lines: Array, line_count: int, parsing: Parsing) -> Samples:
    """Between the values, which are `trimmed` and not empty, `view` holds only whitespace."""
    content = parsing.content
    if len(view) >= SHORTCUT_BYTES and len(starts) and not (content.chat or content.answers_field or content.keep):
        large = np.flatnonzero(ends - starts >= _LARGEST_SHORTCUT)
        if len(large) and len(starts) > 1:
            runs = pairwise(sorted({0, *large.tolist(), *(large + 1).tolist(), len(starts)}))
            parts = [_parse_run(view, starts[a:b], ends[a:b], lines[a:b], parsing) for a, b in runs]
            return replace(Samples.join(parts), line_count=line_count)
        texts = not len(large) and _clean_texts(view, starts, ends, tuple(path for _, path in text_fields(content)))
        if texts:
            return Samples(lines, line_count, texts[0], texts[1] if len(texts) > 1 else None)
    return samples_from_records(decode_all(view, starts, ends), lines, line_count, parsing)


def _parse_run(view: Array, starts: Array, ends: Array, lines: Array, parsing: Parsing) -> Samples:
    return parse_values(view[starts[0] : ends[-1]], starts - starts[0], ends - starts[0], lines, 0, parsing)


def decode_all(view: Array, starts: Array, ends: Array) -> list[Any]:
    """Each value, or a `BadRecord`."""
    data = view.data
    values = [_decode(data[start:end]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    openers = np.flatnonzero(_opens(view))
    for index in np.flatnonzero(np.searchsorted(openers, ends) - np.searchsorted(openers, starts) > DEEPEST).tolist():
        if _is_too_deep(values[index]):
            values[index] = BadRecord(_TOO_DEEP)
    return values


def _decode(data: memoryview) -> Any:
    try:
        try:
            value = _strict(data)
        except (msgspec.MsgspecError, ValueError):
            value = _lenient(codecs.decode(data, "utf-8-sig"))  # files that were joined keep their BOMs
            value = Unchecked(value) if isinstance(value, dict) else value
    except json.JSONDecodeError as error:
        place = f"column {error.colno}" + (f" of the record's line {error.lineno}" if error.lineno > 1 else "")
        return BadRecord(f"not valid JSON ({error.msg.removesuffix(' at')} at {place}). Mend the record")
    except RecursionError:
        return BadRecord(_TOO_DEEP)
    except UnicodeDecodeError:
        problem = encoding_problem(bytes(data))
        assert problem
        return BadRecord(problem[1])
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST):
        if not level:
            break
        level = [
            item
            for outer in level
            for item in (outer if type(outer) is list else outer.values())  # type: ignore[union-attr]
            if type(item) is dict or type(item) is list
        ]
    return bool(level)


def _clean_texts(view: Array, starts: Array, ends: Array, paths: tuple[str, ...]) -> list[Ragged] | None:
    # Arrow ignores our bounds. If each value starts and ends an object, and the counts agree, each holds exactly one.
    if not ((view[starts] == ord("{")) & (view[ends - 1] == ord("}"))).all():
        return None
    names = _text_names(view[starts[0] : ends[0]], paths)
    batch = _read(view, _parse_options(names, "error"), len(starts)) if names else None
    # Arrow checks all of a string. It does not look closely at what it ignores, and takes any n-word for null.
    only_strings = batch is not None and not any(column.null_count for column in batch.columns)
    if not only_strings:
        try:
            _check_syntax(view.data)
        except (msgspec.MsgspecError, UnicodeError, RecursionError):
            return None
    if batch is None:
        batch = _read(view, _parse_options(paths, "ignore"), len(starts))
    if batch is None or not (_arrow_checks_utf8() or is_utf8(view.data)):
        return None
    texts: list[Ragged] = []
    for path in paths:
        column = batch.to_struct_array()
        for name in path.split("."):
            column = column.field(name)
            if column.null_count:
                return None
        texts.append(ragged_values(column))
    if only_strings:
        return texts
    # Only a record with many brackets besides those of its text can be too deep.
    roomy = np.flatnonzero(ends - starts - texts[0].lengths > 2 * DEEPEST).tolist()
    if len(roomy) > 16 and _openers(view) - _openers(texts[0].values) - len(starts) < DEEPEST:
        return texts
    for index in roomy:
        record = view[starts[index] : ends[index]]
        if _openers(record) - _openers(texts[0][index]) > DEEPEST:
            value = _decode(record.data)
            if isinstance(value, BadRecord) or _is_too_deep(value):
                return None
    return texts


def _text_names(record: Array, paths: tuple[str, ...]) -> tuple[str, ...]:
    """The fields of a record that holds nothing but a few strings, ours among them; otherwise none."""
    value: Any = _decode(record.data) if len(record) <= _SHAPE_BYTES else None
    plain = type(value) is dict and all(type(text) is str and "." not in name for name, text in value.items())
    return tuple(value) if plain and len(value) <= _SHAPE_FIELDS and value.keys() >= set(paths) else ()


def _read(view: Array, options: pyarrow.json.ParseOptions, count: int) -> pa.RecordBatch | None:
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(view)),
            read_options=pyarrow.json.ReadOptions(use_threads=False, block_size=len(view) + 1),
            parse_options=options,
            memory_pool=POOL,
        )
    except (pa.ArrowException, OverflowError):
        return None
    return batches[0] if table.num_rows == count and len(batches := table.to_batches()) == 1 else None


@cache
def _arrow_checks_utf8() -> bool:
    """Newer versions do."""
    return _read(np.frombuffer(b'{"a": "", "b": "\xff"}', np.uint8), _parse_options(("a",), "ignore"), 1) is None


def _opens(view: Array) -> Array:
    return np.asarray(view | 0x20 == ord("{"))  # "[" differs in that bit alone


def _openers(view: Array) -> int:
    return int(np.count_nonzero(_opens(view)))


@lru_cache(64)
def _parse_options(paths: tuple[str, ...], other_fields: str) -> pyarrow.json.ParseOptions:
    schemas = []
    for path in paths:
        kind = pa.string()
        for name in reversed(path.split(".")):
            kind = pa.struct([(name, kind)])
        schemas.append(pa.schema(kind))
    return pyarrow.json.ParseOptions(explicit_schema=pa.unify_schemas(schemas), unexpected_field_behavior=other_fields)
