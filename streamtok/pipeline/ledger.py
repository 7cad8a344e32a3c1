"""The one place where results, in order, become sample ids, source positions and rejects."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from streamtok.errors import InputError, TooLargeError
from streamtok.options import Content, Run
from streamtok.pipeline.results import Receipt, Result
from streamtok.pipeline.survey import refuse_replaced
from streamtok.records import Reading, Reject, Source
from streamtok.samples import count_into
from streamtok.sources import formats
from streamtok.sources.chunks import Chunk
from streamtok.store.manifest import Checkpoint


class Ledger:
    """Updates `state`, and hands `Source` and `Reject` entries to `log`."""

    def __init__(
        self, state: Checkpoint, content: Content, run: Run, log: Callable[[object], None], *, provisional: bool = False
    ) -> None:
        self.state = state
        self.stored_bytes = self.text_bytes = 0
        self._refused: tuple[Reading, int] | None = None
        # Whether the last commit rests on input that may yet turn out corrupt or wholly bad.
        self.provisional = provisional
        self.rerun_decides = False  # whether a provisional commit outlives the error that ends this run
        self._content, self._run, self._log = content, run, log
        self.source: Source | None = None  # the file that is under way
        self._checked = True
        self._committed_offset = 0

    def take(self, result: Result) -> int:
        """Account for a task, and return the id of its first sample."""
        first_sample = self.state.samples
        for receipt in result.receipts:
            self._take(receipt)
        count_into(self.state.tally, result.made.tally)
        return first_sample

    def checkpoint(self) -> None:
        """Log how far the current file has got, for a commit."""
        self.state.current = self.source.index if self.source else None
        self.provisional = not self._checked
        if source := self.source:
            self._log(source)
            self.source = replace(source, first_sample=self.state.samples, first_record=source.position.records)
            self._committed_offset = source.position.offset

    def place_in(self, reading: Reading) -> str:
        """Where the next record of this reading begins."""
        source = self.source if self.source and self.source.name == reading.input.name else reading.source
        return self._place(reading, source.position.lines)

    @property
    def place(self) -> str:
        """Of the last record that was refused."""
        return self._place(*self._refused) if self._refused else ""

    def _place(self, reading: Reading, line: int) -> str:
        if reading.origin:
            from streamtok.pipeline.parts.cut import lines_before

            line += lines_before(reading, self._content)
        return f"{reading.input.name} {formats.line_word(reading.input, self._content)} {line + 1}"

    def _take(self, receipt: Receipt) -> None:
        chunk = receipt.chunk
        source = self.source or self._begin(chunk.reading)
        before = source.position
        for number, line, reason in receipt.problems:
            self._reject(chunk, self.state.samples + number, before.lines + line, reason)
        position = receipt.advance(before)
        source = replace(source, position=position, head=chunk.head)
        if chunk.opens and not (chunk.terminated and chunk.closes):
            source = replace(source, loose_start=before, loose_sample=self.state.samples if receipt.records else -1)
        elif chunk.terminated and chunk.closes and not chunk.last:
            source = replace(source, loose_start=None, loose_sample=-1)
        self.state.samples += receipt.records
        self.stored_bytes += chunk.stored_bytes
        self.text_bytes += chunk.size

        # Of a file that parts share, only the merge sees all.
        all_bad = chunk.reading.stop is None and 0 < position.records == position.rejected
        if all_bad and chunk.last:
            raise InputError(
                f"{source.name}: all {position.records} records are bad, the last because {self._last_reason}."
            )
        self._checked = not all_bad and (chunk.checked is None or chunk.checked >= chunk.end)
        if not all_bad and (chunk.checked is None or chunk.checked >= self._committed_offset):
            self.provisional = False
        self.source = None if chunk.last else source
        if chunk.last:
            self._log(replace(source, complete=chunk.complete))
            self.state.plan_done += 1

    def _begin(self, reading: Reading) -> Source:
        source, found = reading.source, reading.input
        refuse_replaced(found)
        if source.index < 0:
            source = replace(source, index=self.state.sources)
            self.state.sources += 1
        self._committed_offset = source.position.offset
        self._last_reason = "of the reason in the log of rejects"
        return replace(
            source,
            size=found.size,
            mtime_ns=found.mtime_ns,
            once=found.once,
            complete=False,
            first_sample=self.state.samples,
            first_record=source.position.records,
        )

    def _reject(self, chunk: Chunk, sample_id: int, line: int, reason: str | TooLargeError) -> None:
        self._refused = chunk.reading, line
        if isinstance(reason, str) and self._run.on_error == "skip" and not chunk.long:
            self._log(Reject(chunk.reading.input.name, line + 1, sample_id, reason))
            self.state.rejected += 1
            self._last_reason = reason
            return
        if formats.is_table(chunk.reading.input, self._content):
            self.rerun_decides = True  # skipping goes on from the last commit; a mended table differs throughout
        elif chunk.checked is not None and chunk.checked < chunk.end and not chunk.reading.input.once:
            # A flipped bit shows as a bad record long before its frame's checksum is reached.
            formats.check_through(chunk.reading.input, self._content, chunk.end)
            self.provisional = self.provisional and self._checked_records_are_all_bad()
        if isinstance(reason, TooLargeError):
            raise reason
        way_out = ". A sample this long cannot be skipped" if chunk.long else ", or pass --on-error skip"
        raise InputError(f"{self.place}: {reason}{way_out}.")

    def _checked_records_are_all_bad(self) -> bool:
        return self.source is not None and self.source.position.records == self.source.position.rejected
