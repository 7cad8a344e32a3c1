"""One JSON object a line."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from streamtok.ragged import places
from streamtok.records import Reading
from streamtok.samples import Samples
from streamtok.sources.chunks import Chunk, Cutting, Parsing
from streamtok.sources.delimited import NEWLINE, Cutter, Stretch
from streamtok.sources.json_records import parse_values, trimmed
from streamtok.sources.sniff import refuse_bare_returns
from streamtok.sources.windows import Window


def stretches(window: Window, head: bytes, reading: Reading, cutting: Cutting) -> Iterator[Stretch]:
    refuse_bare_returns(reading.input.name, head, r"Change them to newlines: tr '\r' '\n'")
    return Cutter(window, NEWLINE, cutting).stretches(reading)


def parse(body: memoryview, chunk: Chunk, parsing: Parsing) -> Samples:
    view = np.frombuffer(body, np.uint8)
    newlines = places(view, ord("\n"))
    starts, ends = trimmed(view, np.append(0, newlines + 1), np.append(newlines, len(view)))
    lines = np.flatnonzero(ends > starts)
    return parse_values(view, starts[lines], ends[lines], lines, len(newlines), parsing)
