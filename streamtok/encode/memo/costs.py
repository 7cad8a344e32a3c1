"""What the memo costs and when it pays. The planner reads this, so it imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass

from streamtok.encode.footprint import is_v1
from streamtok.encode.memo.native import is_compiled, machine_code
from streamtok.encode.spec import TokenizerSpec
from streamtok.units import MIB

__all__ = ["Pace", "is_compiled", "machine_code", "pace"]

PRIVATE_BYTES = 20 * MIB
"""What the memo adds to each process, beside its table."""
SHARED_BYTES = 8 * MIB
"""What stays of LLVM once the loops are loaded. Loading takes 40 MiB more, before the table or any text is held."""
COMPILE_BYTES = 192 * MIB
"""The peak of the child process that compiles, for a few seconds, when `is_compiled()` is false."""
COMPILE_SECONDS = 5
LEAST_TABLE_BYTES = 4 * MIB
MOST_TABLE_BYTES = 96 * MIB


@dataclass(frozen=True, slots=True)
class Pace:
    """Rough nanoseconds of work on ordinary text. They decide only whether the memo is used."""

    engine_byte: float
    miss: float
    """For each miss, beyond what the engine would have spent on its bytes anyway."""
    start: float = 150e6
    memo_byte: float = 0.6
    piece: float = 3

    def saved(self, size: int, pieces: int, misses: int, missed_bytes: int) -> float:
        spent = size * self.memo_byte + pieces * self.piece + misses * self.miss
        return (size - missed_bytes) * self.engine_byte - spent

    @property
    def engine_rate(self) -> int:
        """Bytes a second on one core, without the memo."""
        return int(1e9 / self.engine_byte)

    @property
    def pays_from(self) -> int:
        """Bytes of input for one process, on a warm cache. Early on, about half of them are misses."""
        return max(int(self.start / (self.engine_byte * 0.6)), MIB)


def pace(spec: TokenizerSpec) -> Pace:
    if not is_v1():
        return Pace(engine_byte=200, miss=2500)
    if spec.byte_level:  # the engine is quick, so the time to read a large vocabulary decides
        return Pace(engine_byte=5, miss=80, start=50e6 + 40 * spec.vocab_bytes)
    return Pace(engine_byte=45, miss=400)
