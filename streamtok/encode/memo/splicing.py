"""The compiled loops that lay misses out for the engine, and put their ids in among the hits."""

from __future__ import annotations

from streamtok.encode.cuts import ANCHOR
from streamtok.encode.memo import layout as at
from streamtok.encode.memo.cutting import Pointer, decode
from streamtok.encode.memo.entries import copy, copy_exactly
from streamtok.encode.memo.intrinsics import load8

_MARKED_RUN = 64  # SentencePiece's BPE takes such a run for one word, and a long word is slower for each byte


def join(
    text: Pointer, misses: Pointer, count: int, most_role: int, right: Pointer,
    leads: Pointer, lead_offsets: Pointer, beside: Pointer, joined: Pointer, used: Pointer, marker: int, separator: int,
) -> int:  # fmt: skip
    """Write the misses end to end, each after its lead: a marker, or else the separator and an anchor.

    `used` gets the lead, or -1 for a miss that is left out, such as one that holds the marker or the first `separator`
    bytes of `leads`.
    """
    size = follows = 0
    for number in range(count):
        row = number * at.MISS_FIELDS
        start, length, role = misses[row + at.START], misses[row + at.LENGTH], misses[row + at.ROLE]
        left_out = role > most_role or length > at.LONGEST_JOINED
        for index in range(start, start if left_out else start + length):
            left_out |= load8(text, index) == marker
        for index in range(start, start if left_out or not separator else start + length - separator + 1):
            matched = 0
            while matched < separator and text[index + matched] == leads[matched]:
                matched += 1
            left_out |= matched == separator
        if left_out:
            used[number] = -1
            continue
        first = decode(text, start, start + length)[0]
        if follows and number % _MARKED_RUN and role == at.LATER and beside[first] & at.AFTER_MARKER:
            used[number], joined[size], lead_size = at.MARKER_LEAD, marker, 1
        else:
            lead = used[number] = right[first] >> ANCHOR & 0xFF if role == at.LATER else 0
            lead_size = lead_offsets[lead + 1] - lead_offsets[lead]
            copy(joined, size, leads, lead_offsets[lead], lead_size)
        copy_exactly(joined, size + lead_size, text, start, length)
        size += lead_size + length
        last = start + length - 1
        while last > start and load8(text, last) & 0xC0 == 0x80:
            last -= 1
        follows = load8(beside, decode(text, last, start + length)[0]) & at.BEFORE_MARKER
    return size


def patch(
    state: Pointer, hits: Pointer, gaps: Pointer, ids: Pointer, starts: Pointer, sizes: Pointer,
    offsets: Pointer, text: int, ends: Pointer, out: Pointer, base: int,
) -> int:  # fmt: skip
    """Write the hits to `out` with their gaps filled, and move the `ends` from `text` on to match, plus `base`."""
    read = added = 0
    for number in range(state[at.GAPS]):
        row = number * at.GAP_FIELDS
        while text < state[at.TEXT] and offsets[text + 1] <= gaps[row + at.GAP_START]:
            ends[text] += base + added
            text += 1
        gap, miss = gaps[row + at.GAP_AT], gaps[row + at.GAP_MISS]
        copy(out, read + added, hits, read, gap - read)
        copy(out, gap + added, ids, starts[miss], sizes[miss])
        read = gap
        added += sizes[miss]
    copy(out, read + added, hits, read, state[at.HIT_BYTES] - read)
    for index in range(text, state[at.TEXT]):
        ends[index] += base + added
    return int(state[at.HIT_BYTES] + added)
