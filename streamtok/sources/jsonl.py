"""One JSON object a line."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from streamtok.columns import POOL, ragged_values
from streamtok.ragged import Ragged
from streamtok.samples import Samples
from streamtok.sources.chunks import Chunk, Parsing
from streamtok.sources.fields import BadRecord, samples_from_records
from streamtok.sources.text import encoding_problem
from streamtok.units import KIB

_WORTH_ARROW_BYTES = 8 * KIB


def parse(body: memoryview, chunk: Chunk, parsing: Parsing) -> Samples:
    """Arrow reads clean chunks straight into UTF-8 buffers. Whatever it doubts, the line-by-line reader decides."""
    content = parsing.content
    text_only = not (content.chat or content.answers_field or content.keep)
    if text_only and len(body) >= _WORTH_ARROW_BYTES and (samples := _parse_clean(body, parsing)):
        return samples
    lines = bytes(body).split(b"\n")
    return samples_from_records(_records(lines), len(lines) - 1, parsing)


def _records(lines: list[bytes]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines):
        if line.strip():
            yield number, _decode(line)


def _decode(line: bytes) -> Any:
    try:
        return json.loads(line.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        return BadRecord(f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno}). Mend the line")
    except RecursionError:
        return BadRecord("the JSON is nested too deeply. Mend the line")
    except ValueError as error:
        problem = encoding_problem(line)
        return BadRecord(problem[1] if problem else f"not valid JSON ({error}). Mend the line")


def _parse_clean(body: memoryview, parsing: Parsing) -> Samples | None:
    view = np.frombuffer(body, np.uint8)
    newlines = np.flatnonzero(view == ord("\n"))
    starts, ends = np.append(0, newlines + 1), np.append(newlines, len(view))
    ends -= (ends > starts) & (view[ends - 1] == ord("\r"))
    lines = np.flatnonzero(ends > starts)
    # Arrow ignores line ends. If each line starts and ends an object, and the counts agree, each holds exactly one.
    if not ((view[starts[lines]] == ord("{")) & (view[ends[lines] - 1] == ord("}"))).all():
        return None
    paths = tuple(filter(None, (parsing.content.field, parsing.content.pair_field)))
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(body)),
            read_options=pyarrow.json.ReadOptions(use_threads=False, block_size=len(body) + 1),
            parse_options=_parse_options(paths),
            memory_pool=POOL,
        )
    except (pa.ArrowException, OverflowError):
        return None
    if table.num_rows != len(lines) or len(batches := table.to_batches()) != 1:
        return None
    texts: list[Ragged] = []
    for path in paths:
        column = batches[0].to_struct_array()
        for name in path.split("."):
            column = column.field(name)
            if column.null_count:
                return None
        texts.append(ragged_values(column))
    return Samples(lines, len(newlines), texts[0], texts[1] if len(texts) > 1 else None)


@cache
def _parse_options(paths: tuple[str, ...]) -> pyarrow.json.ParseOptions:
    schemas = []
    for path in paths:
        kind = pa.string()
        for name in reversed(path.split(".")):
            kind = pa.struct([(name, kind)])
        schemas.append(pa.schema(kind))
    return pyarrow.json.ParseOptions(explicit_schema=pa.unify_schemas(schemas), unexpected_field_behavior="ignore")
