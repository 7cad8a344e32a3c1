"""Read chosen records of a converted file again."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from streamtok.errors import InputChangedError, InputError, TooLargeError, UsageError
from streamtok.options import Content
from streamtok.ragged import Ragged
from streamtok.records import Reading, Source
from streamtok.samples import Samples
from streamtok.sources import formats
from streamtok.sources.chunks import Cutting, Parsing
from streamtok.sources.find import find_inputs
from streamtok.units import GIB, KIB, MIB

MOST_TEXT_BYTES = 16 * MIB  # plain `tokenizers` takes up to 170 bytes for each
_TOO_LONG = "too long to encode whole"


class Unavailable(Exception):
    """Why the rest of a file's records cannot be had."""


def read_records(
    history: list[Source], records: list[int], content: Content, kept: pa.Schema | None
) -> Iterator[tuple[int, Samples | str]]:
    """Each of `records`, in rising order, as one sample or a reason. `history` is what the log says of the file."""
    source = history[-1]
    if source.once:
        raise Unavailable("from an input that could be read only once")
    try:
        found = None if source.displaced else next(iter(find_inputs([source.name], content).inputs), None)
    except UsageError:
        found = None
    if found is None:
        raise Unavailable("from a file that is gone")
    # A plain file is entered at the last commit before each record. Anything else is read from its start.
    starts = [Source(source.index, source.name)]
    if formats.can_read_while_written(found, content):
        starts += [entry for entry in history if not entry.position.inside and entry.loose_start is None]
    starts.sort(key=lambda entry: entry.position.records)
    try:
        for place, group in groupby(records, lambda n: bisect_right(starts, n, key=lambda s: s.position.records) - 1):
            yield from _pick(Reading(found, starts[place]), deque(group), Parsing(content, kept))
    except InputChangedError:
        raise _changed(source.name, "starts differently") from None
    except TooLargeError:
        raise Unavailable("after a record too large to read") from None


def _pick(reading: Reading, wanted: deque[int], parsing: Parsing) -> Iterator[tuple[int, Samples | str]]:
    # The pieces of a long sample are joined again, so any cut between characters will do.
    cutting = Cutting(parsing.content, 256 * KIB, GIB, 4 * GIB, _between_characters)
    first = reading.source.position.records
    text = bytearray()
    for chunk in formats.read_chunks(reading, cutting):
        if chunk.payload is None:
            continue
        samples, _ = formats.parse(chunk, parsing)
        if not (chunk.opens and chunk.closes):
            if first == wanted[0] and len(text) <= MOST_TEXT_BYTES and samples.text is not None:
                text += samples.text.values.data
            if not chunk.closes:
                continue
            samples = Samples(np.zeros(1, np.int64), 1, Ragged.from_bytes([bytes(text)]))
            text.clear()
        while wanted and wanted[0] < first + len(samples):
            record = wanted.popleft()
            one = _single(samples, record - first)
            yield record, _TOO_LONG if one.text is not None and len(one.text.values) > MOST_TEXT_BYTES else one
        if not wanted:
            return
        first += len(samples)
    raise _changed(reading.source.name, f"has no record {wanted[0]}")


def _changed(name: str, how: str) -> InputError:
    return InputError(
        f"{name} has changed since it was converted: it {how}. Put it back, or leave out --against-source."
    )


def _between_characters(window: bytes) -> int | None:
    return next((at for at in range(len(window) // 2, len(window)) if at and window[at] & 0xC0 != 0x80), None)


def _single(samples: Samples, number: int) -> Samples:
    lines = samples.lines[number : number + 1]
    if number in samples.bad:
        return Samples(lines, 1, None, bad={0: samples.bad[number]})
    place = number - sum(bad < number for bad in samples.bad)
    text, pair = (each.take(np.array([place])) if each is not None else None for each in (samples.text, samples.pair))
    values = samples.values[place : place + 1] if samples.values is not None else None
    return Samples(lines, 1, text, pair, values, samples.kept.slice(place, 1) if samples.kept is not None else None)
