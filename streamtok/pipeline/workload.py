"""How much there is to do, and who should read it: for the planner and the progress bar."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from streamtok.options import Content
from streamtok.records import Reading
from streamtok.sources import formats
from streamtok.units import GIB, KIB

_FILE_COST = 16 * KIB  # a file takes as long to open and account for as this much text takes to encode
_WHOLE_FILE_BYTES = 128 * KIB  # as stored; a smaller file is not worth a spool
# A file goes whole to one worker if, with those after it, there are this many times its size to keep others busy.
_WHOLE_FILE_SHARE = 3
_LEAST_WHOLE_FILES = 5


class Workload(NamedTuple):
    stored_bytes: int | None
    text_bytes: int
    reader_bytes: int
    costly_bytes: int  # of the text: what takes a core to decompress or decode,
    whole_bytes: int  # and of that, what workers can read side by side,
    whole_files: frozenset[str]  # from these files

    def goes_whole(self, reading: Reading) -> bool:
        return reading.input.name in self.whole_files


def measure(readings: Iterable[Reading], content: Content) -> Workload:
    stored: int | None = 0
    text = reader = costly = 0
    candidates = []
    for reading in readings:
        file_stored, file_text, file_reader = formats.estimate(reading, content)
        stored = None if stored is None or file_stored is None else stored + file_stored
        reader = max(reader, file_reader)
        if file_text is None:
            file_text = 4 * GIB
            costly += file_text
        elif formats.is_costly_to_read(reading.input, content):
            costly += file_text
            candidates += [(reading.input.name, file_text, text)] if reading.input.size >= _WHOLE_FILE_BYTES else []
        text += file_text + _FILE_COST
    whole = {name: size for name, size, before in candidates if text - before >= _WHOLE_FILE_SHARE * size}
    if len(whole) < _LEAST_WHOLE_FILES:
        whole = {}
    return Workload(stored, text, reader, costly, sum(whole.values()), frozenset(whole))
