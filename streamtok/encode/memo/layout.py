"""How the memo lies in memory: what the compiled loops and their Python driver must agree on."""

# An entry is 32 bytes: a key of 16, a value of 15 and a tag.
#   A short piece is its own key, with its length in the last byte. A long piece's key is a digest, and its bytes
#   lie in the arena, to be compared on every hit. The key of an empty entry ends in 8 zero bytes.
#   A value is the ids themselves, or says where in the arena they are.
ENTRY = 32
SHORT_PIECE = 15
LONGEST_PIECE = 1024
LONGEST_JOINED = 4096
"""A longer miss may need cutting further, so it does not share an engine call with the others."""
INLINE = 14
PROBES = 48
"""No look-up goes further, whatever the text. The table has this many spare entries instead of wrapping around."""

# A tag up to INLINE is the size of the ids in bytes. Otherwise:
IN_ARENA = 15
UNTRIED = 16
"""Added to either: not found since it was stored or last swept."""
PENDING = 32
"""The value is the number of a miss that the engine has yet to encode."""
VOID = 33
"""The arena had no room for it."""

# An arena record is its entry's number and its own size (4 bytes each), a long piece's bytes, and the ids.
HEADER = 8

BLOCK = 4096
"""Bytes of text that are cut, then hashed, then looked up: their entries arrive in the cache meanwhile."""
SLACK = 64
"""Spare bytes at the end of a buffer, since copies go 16 bytes at a time."""

# The fields of `state`, an array of int64.
(
    SLOTS,
    ENTRIES,
    MOST_ENTRIES,
    TRIED,
    ARENA_USED,
    ARENA_SIZE,
    SEED_LOW,
    SEED_HIGH,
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
    MISS_OVERHEAD,
    PIECES,
    FIELDS,
) = range(24)

# A miss is a distinct piece for the engine; a gap is a place where the ids of one belong. Both are rows of int64.
START, LENGTH, SLOT, ROLE, MISS_FIELDS = range(5)
GAP_AT, GAP_MISS, GAP_START, GAP_FIELDS = range(4)
LATER, FIRST, RESUMED = range(3)
"""A piece's role: after a cut of ours, first in its text, or first after the caller's cut."""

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
LONGEST_SPELLING = 1024

# The loops that Python calls, and their parameters: pointers to bytes (b), int32 (i) or int64 (q), and integers (n).
SIGNATURES = {
    "scan": "qbqnb" + "qqbbb" + "bb" + "iqbqqq",
    "join": "bqnnqbqbbqn",
    "store": "qbbbqbqq",
    "patch": "qbqbqqqnqbn",
    "sweep": "qbbn",
    "enter": "bqqnin",
    "doubt": "iqqn" + "bqqninn" + "bqb",
}
