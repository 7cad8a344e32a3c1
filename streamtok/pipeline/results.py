"""What a worker hands back for a task."""

from __future__ import annotations

from dataclasses import dataclass, field

from streamtok import digest
from streamtok.errors import TooLargeError
from streamtok.records import Position
from streamtok.rows.maker import Made
from streamtok.sources.chunks import Chunk


@dataclass(slots=True)
class Receipt:
    """What one chunk held."""

    chunk: Chunk  # without its payload
    gain: int = 0  # to the file's digest
    lines: int = 0
    records: int = 0  # that begin in it
    # Record number and line, both within the chunk, and the reason.
    problems: list[tuple[int, int, str | TooLargeError]] = field(default_factory=list)

    def advance(self, before: Position) -> Position:
        return Position(
            offset=self.chunk.end,
            digest=digest.add(before.digest, self.gain),
            lines=before.lines + self.lines,
            records=before.records + self.records,
            rejected=before.rejected + len(self.problems),
            inside=not self.chunk.closes,
        )


@dataclass(slots=True)
class Result:
    receipts: list[Receipt]
    made: Made

    @property
    def lacked_memory(self) -> bool:
        return any(isinstance(reason, TooLargeError) for each in self.receipts for *_, reason in each.problems)
