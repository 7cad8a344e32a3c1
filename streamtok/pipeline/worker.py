"""What a worker does with a task: parse, encode, shape. With no pool, the parent is the worker."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from streamtok import machine
from streamtok.encode.cuts import Cuts, UncuttableError
from streamtok.encode.spec import TokenizerSpec
from streamtok.encode.traits import Traits
from streamtok.errors import StreamtokError, TooLargeError
from streamtok.options import Content
from streamtok.pipeline import spool
from streamtok.pipeline.budget import RECORD_COST, Plan
from streamtok.pipeline.results import Receipt, Result
from streamtok.pipeline.tasks import Task, into_tasks, is_large
from streamtok.records import Reading
from streamtok.rows.maker import Made, RowMaker
from streamtok.rows.recipe import Recipe, make_recipe
from streamtok.samples import Samples, count_into
from streamtok.sources import formats
from streamtok.sources.chunks import Cutting, Parsing
from streamtok.units import MIB

if TYPE_CHECKING:
    import pyarrow as pa

    from streamtok.encode.head_start import HeadStart


@dataclass(frozen=True)
class Hello:
    """What a worker found on loading the tokenizer."""

    traits: Traits
    recipe: Recipe
    load_bytes: int
    tokenizer_bytes: int


class Worker:
    def __init__(self, spec: TokenizerSpec, content: Content, head_start: HeadStart | None = None) -> None:
        from streamtok.encode.encoder import Encoder

        before, peak_before = machine.resident_bytes(), machine.peak_resident_bytes()
        self._encoder = Encoder(spec, literal=content.special_text == "literal", head_start=head_start)
        recipe = make_recipe(content, self._encoder)
        self._maker = RowMaker(recipe, self._encoder)
        self._parsing = Parsing(content)
        machine.trim_heap()
        loaded, peak = max(0, machine.resident_bytes() - before), machine.peak_resident_bytes()
        # An earlier, higher peak of this process hides that of the load.
        load = peak - before if peak > peak_before else spec.load_bytes[1]
        self._deriving_bytes = 16 * MIB + load // 5  # at its peak, finding the cuts inside words
        self._hello = Hello(self._encoder.traits, recipe, max(load, loaded + self._deriving_bytes), loaded)

    def hello(self) -> Hello:
        return self._hello

    def twin(self) -> Worker:
        """Another worker on the same tokenizer, for another thread."""
        twin = copy(self)
        twin._encoder = self._encoder.twin()
        twin._maker = RowMaker(self._hello.recipe, twin._encoder)
        return twin

    def configure(self, plan: Plan, kept: pa.Schema | None, memo_code: bytes | None) -> None:
        machine.reuse_buffers(plan.task_bytes)
        self._plan, self._parsing = plan, replace(self._parsing, kept=kept)
        self._encoder.configure(work_bytes=plan.work_bytes, memo_bytes=plan.table_bytes, memo_code=memo_code)
        if plan.flight_bytes * RECORD_COST < self._deriving_bytes:
            self.cuts()  # there is room for that only now, before any text is held
        machine.trim_heap()

    def cuts(self) -> Cuts:
        return self._encoder.cuts

    def decode(self, ids: list[int]) -> str:
        return self._encoder.engine.decode(ids)

    def spool_file(self, reading: Reading, path: Path) -> None:
        """Read and convert a whole file. At any trouble it just stops: the run loop will meet and explain that."""
        plan, content = self._plan, self._parsing.content
        record_bytes = plan.record_bytes // plan.workers
        cutting = Cutting(
            content, plan.task_bytes, record_bytes, plan.worker_reader_bytes, lambda w: self.cuts().find(w)
        )

        def results(rest: Reading) -> Iterator[Result]:
            for result in map(self.process, into_tasks(formats.read_chunks(rest, cutting), plan.task_bytes)):
                if result.lacked_memory:
                    return
                yield result

        with suppress(StreamtokError):
            spool.fill(path, reading, results)

    def process_alone(self, task: Task) -> Result:
        """With the other workers idle, a stretch of text with no safe cut can have their memory too."""
        plan = self._plan
        work_bytes = max(plan.work_bytes, plan.stretch_bytes - self._beyond_a_task(task))
        self._encoder.configure(work_bytes=work_bytes, memo_bytes=plan.table_bytes)
        try:
            return self.process(task)
        finally:
            self._encoder.configure(work_bytes=plan.work_bytes, memo_bytes=plan.table_bytes)
            machine.trim_heap()

    def _beyond_a_task(self, task: Task) -> int:
        return max(0, sum(chunk.size for chunk in task) - self._plan.task_bytes) * RECORD_COST

    def process(self, task: Task) -> Result:
        if is_large(task, self._plan.task_bytes):  # the buffers that the heap keeps are too small to serve it
            machine.trim_heap()
        receipts, parsed = [], []
        for chunk in task:
            receipt = Receipt(replace(chunk, payload=None) if chunk.payload is not None else chunk)
            receipts.append(receipt)
            if chunk.payload is not None:
                samples, receipt.gain = formats.parse(chunk, self._parsing)
                receipt.lines, receipt.records = samples.line_count, len(samples) if chunk.opens else 0
                parsed.append(samples)
        if not parsed:
            return Result(receipts, Made())

        samples = Samples.join(parsed)
        problems: dict[int, str | TooLargeError] = dict(samples.bad)
        try:
            first = task[0]
            if first.long:
                made = self._maker.make_piece(samples, opens=first.opens, closes=first.closes)
            else:
                made = self._maker.make(samples)
        except UncuttableError as error:
            made, held = Made(), self._beyond_a_task(task)
            problems[error.index] = TooLargeError(
                "a stretch of text with no safe cut", error.work_bytes + held, "stretch_bytes"
            )
        count_into(made.tally, samples.tally)
        firsts = [0, *accumulate(receipt.records for receipt in receipts)]
        for number, reason in sorted((problems | made.bad).items(), key=lambda item: item[0]):
            place = 0 if first.long else bisect_right(firsts, number) - 1
            receipts[place].problems.append((number - firsts[place], int(samples.lines[number]), reason))
        return Result(receipts, made)
