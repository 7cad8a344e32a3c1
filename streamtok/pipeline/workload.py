"""How much there is to do, for the planner and the progress bar."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from streamtok.options import Content
from streamtok.records import Reading
from streamtok.sources import formats
from streamtok.units import GIB, KIB

_FILE_COST = 16 * KIB  # a file takes as long to open and account for as this much text takes to encode


class Workload(NamedTuple):
    stored_bytes: int | None
    text_bytes: int
    reader_bytes: int


def measure(readings: Iterable[Reading], content: Content) -> Workload:
    stored: int | None = 0
    text = reader = 0
    for reading in readings:
        file_stored, file_text, file_reader = formats.estimate(reading, content)
        stored = None if stored is None or file_stored is None else stored + file_stored
        text += 4 * GIB if file_text is None else file_text + _FILE_COST
        reader = max(reader, file_reader)
    return Workload(stored, text, reader)
