"""Compiled loops that tell whether a Unigram piece's ids could depend on the rest of its word.

They produce no ids. They only check that the engine's tokens beat every other way to spell the piece by a margin.
The costs are in a table of buckets, each of four (fingerprint, cost) pairs, after a filter of 16 bits for each bucket.
A false match adds a rival, which can only fail the check; so a full bucket lets its last pair match everything.

`codes` has two bytes for each character of the tokens, and one character between them. `tokens` has for each its
place in `codes` and its score.
"""

from __future__ import annotations

from typing import Any

from streamtok.encode.memo.cutting import Pointer, inlined
from streamtok.encode.memo.intrinsics import load16, prefetch, times
from streamtok.encode.memo.layout import LONGEST_SPELLING, MARGIN, MOST_RIVALS, UNKNOWN_RUN, UNSPELLED

_MIXER = 0x2545F4914F6CDD1D
_ABSENT = 1 << 50  # more than any spelling costs
_ANY = 2
_CODE, _BEGIN, _BEST, _LIMIT, _FIELDS = range(5)  # for each place in a spelling


@inlined
def _extend(digest: int, code: int) -> int:
    return int(times(digest ^ digest >> 31 ^ code, _MIXER))


@inlined
def _place(digest: int, mask: int) -> tuple[int, int]:
    """A bucket's first word, and a fingerprint, which is odd."""
    return (digest >> 40 & mask) * 8, digest >> 9 & 0x7FFFFFFF | 1


@inlined
def _filter(digest: int, mask: int) -> tuple[int, int]:
    """A word, and a bit's number in it."""
    return (mask + 1) * 8 + (digest >> 40 & mask) // 2, digest >> 35 & 31


def enter(codes: Pointer, tokens: Pointer, count: int, table: Pointer, mask: int) -> int:
    for token in range(count):
        digest, cost = 1, -tokens[2 * token + 1]
        for at in range(tokens[2 * token + 2] - 2, tokens[2 * token] - 1, -1):
            digest = _extend(digest, load16(codes, 2 * at))
        bucket, fingerprint = _place(digest, mask)
        word, bit = _filter(digest, mask)
        table[word] |= 1 << bit
        slot = bucket
        while table[slot] != 0 and slot < bucket + 3:
            slot += 1
        if table[slot] == 0:
            table[slot], table[slot + 4] = fingerprint, cost
        else:
            table[slot], table[slot + 4] = _ANY, min(table[slot + 4], cost)
    return 0


@inlined
def _spell(ids: Pointer, first: int, last: int, vocabulary: Any, places: Pointer) -> int:
    """Write out these tokens, with the score so far where each ends. Returns their characters, or -1."""
    codes, tokens, known, unknown = vocabulary
    size = score = 0
    for index in range(first, last):
        prefetch(tokens, 2 * min(ids[index + 32], known))
        prefetch(codes, 2 * tokens[2 * min(ids[index + 16], known)])
        token, begin = ids[index], size
        if token >= known or (tokens[2 * token + 1] == UNSPELLED and token != unknown):
            return -1
        length = 1 if token == unknown else tokens[2 * token + 2] - 1 - tokens[2 * token]
        if size + length > LONGEST_SPELLING:
            return -1
        for at in range(tokens[2 * token], tokens[2 * token] + length):
            size += 1
            row = size * _FIELDS
            places[row + _CODE] = UNKNOWN_RUN if token == unknown else load16(codes, 2 * at)
            places[row + _BEGIN], places[row + _BEST], places[row + _LIMIT] = -1, -_ABSENT, _ABSENT
        score += 0 if token == unknown else tokens[2 * token + 1]
        row = size * _FIELDS
        places[row + _BEGIN], places[row + _BEST], places[row + _LIMIT] = begin, score, score - MARGIN
    return size


@inlined
def _list_rivals(places: Pointer, size: int, table: Pointer, mask: int, longest: int, rivals: Pointer) -> int:
    """The other stretches that may be tokens, by their ends: a digest and a span each. -1 if there are too many.

    Nothing here waits for the table, so its buckets are fetched side by side.
    """
    count = 0
    for end in range(1, size + 1):
        if count + longest > MOST_RIVALS:
            return -1
        digest, own = 1, places[end * _FIELDS + _BEGIN]
        for start in range(end - 1, max(end - longest, 0) - 1, -1):
            digest = _extend(digest, places[(start + 1) * _FIELDS + _CODE])
            word, bit = _filter(digest, mask)
            listed = table[word] >> bit & (start != own)
            rivals[2 * count], rivals[2 * count + 1] = digest, start << 16 | end
            prefetch(table, _place(digest, mask)[0] * listed)
            count += listed
    return count


@inlined
def _comes_close(places: Pointer, rivals: Pointer, count: int, table: Pointer, mask: int) -> bool:
    close = False
    for rival in range(count):
        bucket, fingerprint = _place(rivals[2 * rival], mask)
        start, end = (rivals[2 * rival + 1] >> 16) * _FIELDS, (rivals[2 * rival + 1] & 0xFFFF) * _FIELDS
        cost = table[bucket + 7] if table[bucket + 3] == _ANY else _ABSENT
        for slot in range(4):
            cost = min(cost, table[bucket + 4 + slot] + (table[bucket + slot] != fingerprint) * _ABSENT)
        score = places[start + _BEST] - cost
        close |= (score >= places[end + _LIMIT]) | (cost < 0)
        places[end + _BEST] = max(places[end + _BEST], score)
    return close


def doubt(
    ids: Pointer, starts: Pointer, lengths: Pointer, count: int,
    codes: Pointer, tokens: Pointer, known: int, unknown: int, table: Pointer, mask: int, longest: int,
    places: Pointer, rivals: Pointer, doubtful: Pointer,
) -> int:  # fmt: skip
    """Set `doubtful` for each piece with a close rival, one of negative cost, or a token that is not its own text."""
    places[_BEST] = 0
    for piece in range(count):
        size = _spell(ids, starts[piece], starts[piece] + lengths[piece], (codes, tokens, known, unknown), places)
        found = _list_rivals(places, size, table, mask, longest, rivals)
        doubtful[piece] = size < 0 or found < 0 or _comes_close(places, rivals, found, table, mask)
    return 0
