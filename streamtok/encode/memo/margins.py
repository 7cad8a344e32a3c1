"""Compiled loops that tell whether a Unigram piece's ids could depend on the rest of its word.

They produce no ids. They only check that the engine's tokens beat every other way to spell the piece by a margin.
The scores are in a table of buckets, each of four (fingerprint, cost) pairs, after a filter of 16 bits for each bucket.
A false match adds a rival, which can only fail the check; so a full bucket lets its last pair match everything.
"""

from __future__ import annotations

from streamtok.encode.memo.cutting import Pointer, inlined
from streamtok.encode.memo.intrinsics import load8, times
from streamtok.encode.memo.layout import LONGEST_SPELLING, MARGIN, UNSPELLED

_MIXER = 0x2545F4914F6CDD1D
_ABSENT = 1 << 50  # more than any spelling costs
_UNREACHED = -_ABSENT
_ANY = 2


@inlined
def _extend(digest: int, byte: int) -> int:
    return int(times(digest ^ digest >> 31 ^ byte, _MIXER))


@inlined
def _place(digest: int, mask: int) -> tuple[int, int]:
    """A bucket's first word, and a fingerprint, which is odd."""
    return (digest >> 40 & mask) * 8, digest >> 9 & 0x7FFFFFFF | 1


@inlined
def _filter(digest: int, mask: int) -> tuple[int, int]:
    return (mask + 1) * 8 + (digest >> 40 & mask) // 2, 1 << (digest >> 35 & 31)


def enter(tokens: Pointer, offsets: Pointer, scores: Pointer, count: int, table: Pointer, mask: int) -> int:
    for token in range(count):
        digest = 1
        for at in range(offsets[token + 1] - 1, offsets[token] - 1, -1):
            digest = _extend(digest, load8(tokens, at))
        bucket, fingerprint = _place(digest, mask)
        word, bit = _filter(digest, mask)
        table[word] |= bit
        slot = bucket
        while table[slot] != 0 and slot < bucket + 3:
            slot += 1
        if table[slot] == 0:
            table[slot], table[slot + 4] = fingerprint, -scores[token]
        else:
            table[slot], table[slot + 4] = _ANY, min(table[slot + 4], -scores[token])
    return 0


@inlined
def _best_ending(text: Pointer, end: int, best: Pointer, skip: int, table: Pointer, mask: int, longest: int) -> int:
    """The best score of the spellings of `text[:end]` whose last token does not begin at `skip`."""
    found, digest = _UNREACHED, 1
    for start in range(end - 1, max(end - longest, 0) - 1, -1):
        digest = _extend(digest, load8(text, start))
        word, bit = _filter(digest, mask)
        if table[word] & bit and start != skip:
            bucket, fingerprint = _place(digest, mask)
            cost = table[bucket + 7] | (table[bucket + 3] != _ANY) * _ABSENT
            for slot in range(4):
                cost = min(cost, table[bucket + 4 + slot] | (table[bucket + slot] != fingerprint) * _ABSENT)
            found = max(found, best[start] - cost)
    return found


def doubt(
    ids: Pointer, starts: Pointer, lengths: Pointer, count: int,
    tokens: Pointer, offsets: Pointer, scores: Pointer, known: int, table: Pointer, mask: int, longest: int,
    text: Pointer, best: Pointer, doubtful: Pointer,
) -> int:  # fmt: skip
    """Set `doubtful` for each piece that has a rival, or a token that does not spell its own text."""
    best[0] = 0
    for piece in range(count):
        size = 0
        for index in range(starts[piece], starts[piece] + lengths[piece]):
            token, begin = ids[index], size
            if token >= known or scores[token] == UNSPELLED or size + longest > LONGEST_SPELLING:
                doubtful[piece] = 1
                break
            for at in range(offsets[token], offsets[token + 1]):
                if size > begin:
                    whole = tokens[at] & 0xC0 != 0x80
                    best[size] = _best_ending(text, size, best, -1, table, mask, longest) if whole else _UNREACHED
                text[size] = tokens[at]
                size += 1
            best[size] = best[begin] + scores[token]
            if _best_ending(text, size, best, begin, table, mask, longest) + MARGIN >= best[size]:
                doubtful[piece] = 1
                break
    return 0
