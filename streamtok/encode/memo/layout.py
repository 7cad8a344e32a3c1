"""How the memo lies in memory: what the compiled loops and their Python drivers must agree on."""

# An entry is 32 bytes: a key of 16, a value of 15 and a tag. A search begins at a cache line, which holds two.
#   A short piece is its own key, with its length in the last byte. A long piece's key is a digest, and its bytes
#   lie in the arena, to be compared on every hit. The key of an empty entry ends in 8 zero bytes.
#   A value is the ids themselves, or says where in the arena they are.
# Threads read the table while one of them adds to it. The end of a key is written last and read first.
ENTRY, LINE = 32, 64
SHORT_PIECE = 15
LONGEST_PIECE = 1024
LONGEST_JOINED = 4096
"""A longer miss may need cutting further, so it does not share an engine call with the others."""
PROBES = 48
"""No look-up goes further, whatever the text. The table has this many spare entries instead of wrapping around."""

INLINE = 16
"""A tag up to this is the size of the ids in bytes. It may stand in place of their last byte, if that is 0."""
IN_ARENA = 17
VOID = 18
"""An entry that a sweep is about to drop."""
UNTRIED = 32
"""Added to a tag: not found since it was stored or last swept."""

# An arena record is its entry's number and its own size (4 bytes each), a long piece's bytes, and the ids.
HEADER = 8

BLOCK = 4096
"""Bytes of text that are cut, and then looked up."""
AHEAD = 32
"""A piece's line is fetched this many pieces before it is looked up."""
STRETCH = 1024
"""Bytes of text that Unigram's memo does again, word by word, around a doubtful part."""
SLACK = 64
"""Spare bytes at the end of a buffer, since copies go 16 bytes at a time."""

# The fields of a table's `shape`, an array of int64.
LINES, SEED_LOW, SEED_HIGH, ENTRIES, MOST_ENTRIES, ARENA_USED, ARENA_SIZE, SHAPE_FIELDS = range(8)

# The fields of one thread's `state`, another.
(
    PAIR_MASK,
    ENOUGH,  # Cuts.enough
    MARKS_FIRST,  # whether a text's first piece is encoded otherwise than the same piece later
    TEXT,  # the text that is being read,
    POSITION,  # how far cuts have been sought,
    PIECE_START,  # and where the next piece begins
    HIT_BYTES,  # ids written so far, in bytes
    HIT_ROOM,
    MISSES,
    GAPS,
    MOST_GAPS,
    MISSED_BYTES,
    MOST_MISSED_BYTES,
    PIECES,
    FIELDS,
) = range(15)

# A miss is a distinct piece for the engine; a gap is a place where the ids of one belong. Both are rows of int64.
START, LENGTH, ROLE, KEY_LOW, KEY_HIGH, MISS_FIELDS = range(6)
GAP_AT, GAP_MISS, GAP_START, GAP_FIELDS = range(4)
LATER, FIRST, RESUMED = range(3)
"""A piece's role: after a cut of ours, first in its text, or first after the caller's cut."""
MISS_OVERHEAD = 16
"""Bytes of separator and anchor."""
RECENT = 1 << 16
"""Slots that remember a miss each, so that a piece that comes again before it is stored is asked for once."""

MARKER_LEAD = 255
"""The lead that is a marker: a character that parts misses more cheaply than a special token does."""
BEFORE_MARKER, AFTER_MARKER = 1, 2
"""For each character: there is a cut between it and a marker that follows, and one that precedes."""

HOLDS_SPECIAL, RESUMES, FOLLOWS = 1, 2, 4
"""The note on each text: it may hold special-token text; it comes after the caller's cut; after a cut of ours."""

# For margins.py. Scores are whole numbers of units, and the margin is far above the engine's rounding.
SCORE_UNITS, MARGIN = 1 << 24, 16
UNSPELLED = 1
"""In place of the score of a token that does not stand for its own text."""
UNKNOWN_RUN = 0xFFFF
"""The character that stands for the text of an unknown token."""
LONGEST_SPELLING, MOST_RIVALS = 1024, 1 << 13

# The loops that Python calls, and their parameters: pointers to bytes (b), int32 (i) or int64 (q), and integers (n).
SIGNATURES = {
    "scanning.scan": "qbqnb" + "qqbbb" + "qbb" + "biqqii" + "bqqq",
    "cutting.stretch": "bqnb" + "qqbbbnn" + "iqq",
    "splicing.join": "bqnnqbqbbqnn",
    "splicing.patch": "qbqbqqqnqbn",
    "upkeep.store": "qbbbqnbqq",
    "upkeep.sweep": "qbbn",
    "margins.enter": "binin",
    "margins.doubt": "iqqn" + "binninn" + "qqb",
}
