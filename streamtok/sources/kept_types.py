"""The types of the `--keep` columns: a table's own, or those of the first records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa

from streamtok.errors import TooLargeError, UsageError
from streamtok.options import Content
from streamtok.records import Input, Reading, Source
from streamtok.sources import formats, kept, tables
from streamtok.sources.chunks import Cutting, Parsing
from streamtok.sources.fields import column_of, no_such_field
from streamtok.units import GIB, KIB, MIB

TYPED_RECORDS = 1000
# No budget is settled yet, nor may it decide a type. A larger record ends the look, unless it is the first.
_RECORD_BYTES = 8 * MIB
_ABSENT = object()


def find_types(readings: Iterable[Reading], content: Content, feeds: Mapping[str, Any]) -> pa.Schema:
    rows: list[list[Any]] = []
    seen: dict[str, None] = {}
    for reading in readings:
        found = reading.input
        if formats.is_table(found, content):
            if not rows and (schema := tables.kept_types(found, content, feeds)):
                return schema
            continue
        for record in islice(_records(found, content, feeds), TYPED_RECORDS - len(rows)):
            rows.append([column_of([record], path, _ABSENT)[0] for path in content.keep])
            seen = seen or dict.fromkeys(record)
        if len(rows) == TYPED_RECORDS:
            break
    fields = []
    for place, path in enumerate(content.keep):
        values = [row[place] for row in rows if row[place] is not _ABSENT]
        if rows and not values:
            raise UsageError(f"--keep: the first {len(rows):,} records have {no_such_field('--keep', path, seen)}.")
        fields.append((path, kept.infer_type(values)))
    return pa.schema(fields)


def _records(found: Input, content: Content, feeds: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    whole_records = Parsing(replace(content, chat=True, pair_field=None, answers_field=None, keep=()))
    count = 0
    for limit in (_RECORD_BYTES, GIB):
        cutting = Cutting(content, 256 * KIB, limit, 4 * GIB, lambda _: None, feeds)
        with feeds[found.name].recording() if found.once else nullcontext():
            try:
                for chunk in formats.read_chunks(Reading(found, Source(-1, found.name)), cutting):
                    for record in () if chunk.last else formats.parse(chunk, whole_records)[0].values or ():
                        count += 1
                        yield record
            except TooLargeError:
                if not count:
                    continue
        return
