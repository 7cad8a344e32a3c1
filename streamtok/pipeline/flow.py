"""The pipeline itself: readings to tasks, tasks to workers, results back in order, then rows."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pyarrow as pa

from streamtok import machine
from streamtok.encode.cuts import Cuts
from streamtok.errors import BudgetError, MachineError, StreamtokError, TooLargeError
from streamtok.pipeline.crew import Crew
from streamtok.pipeline.ledger import Ledger
from streamtok.pipeline.pool import WorkerDiedError
from streamtok.pipeline.worker import Result, Task
from streamtok.records import Reading
from streamtok.rows.assembler import Assembler
from streamtok.rows.recipe import Recipe
from streamtok.sources import formats
from streamtok.sources.chunks import Cutting
from streamtok.units import KIB, format_size

_TASKS_A_WORKER = 6  # in flight, so that one slow task does not stall the rest
_CHUNK_COST = KIB  # bounds the number of tiny files in a task


class Flow:
    def __init__(self, crew: Crew, recipe: Recipe, ledger: Ledger, feeds: Mapping[str, Any]) -> None:
        plan = crew.plan
        self.assembler = Assembler(recipe, 2 * plan.record_bytes, ledger.state.tally)
        self._crew, self._ledger = crew, ledger
        self._cutting = Cutting(
            recipe.content, plan.task_bytes, plan.record_bytes, plan.reader_bytes, self._find_cut, feeds
        )

    def steps(self, readings: Iterable[Reading]) -> Iterator[Iterator[pa.RecordBatch]]:
        """The rows of each task in turn. Once those are taken, ledger and assembler agree, and can be committed."""
        for result in self._results(self._tasks(readings)):
            with self._explained():
                first_sample = self._ledger.take(result)
            rows = self._rows(result, first_sample)
            large = sum(receipt.chunk.size for receipt in result.receipts) > 2 * self._cutting.task_bytes
            del result
            yield rows
            if large:
                machine.trim_heap()

    def _rows(self, result: Result, first_sample: int) -> Iterator[pa.RecordBatch]:
        with self._explained(result.receipts[0].chunk.reading):
            yield from self.assembler.add(result.made, first_sample)

    def _tasks(self, readings: Iterable[Reading]) -> Iterator[Task | tuple[Reading, Exception]]:
        """A reader's error takes its turn like a task, so that an earlier bad record is reported first."""
        task: Task = []
        size = 0
        for reading in readings:
            try:
                for chunk in formats.read_chunks(reading, self._cutting):
                    if task and (chunk.long or size + chunk.size > self._cutting.task_bytes):
                        yield task
                        task, size = [], 0
                    task.append(chunk)
                    size += chunk.size + _CHUNK_COST
                    if chunk.long or 2 * size > self._cutting.task_bytes:
                        yield task
                        task, size = [], 0
                    del chunk
            except (StreamtokError, OSError) as error:
                yield from [task] if task else []
                yield reading, error
                return
        yield from [task] if task else []

    def _results(self, tasks: Iterator[Task | tuple[Reading, Exception]]) -> Iterator[Result]:
        plan = self._crew.plan
        flying: deque[tuple[Future[Result], Reading, int]] = deque()
        flying_bytes = 0

        def land() -> Result:
            nonlocal flying_bytes
            future, reading, size = flying.popleft()
            flying_bytes -= size
            with self._explained(reading):
                return future.result()

        for task in tasks:
            if isinstance(task, tuple):
                future: Future[Result] = Future()
                future.set_exception(task[1])
                flying.append((future, task[0], 0))
                break
            size = sum(chunk.size for chunk in task)
            while flying and (flying_bytes + size > plan.record_bytes or len(flying) >= _TASKS_A_WORKER * plan.workers):
                yield land()
            flying.append((self._crew.submit("process", task), task[0].reading, size))
            flying_bytes += size
            del task
            while flying and flying[0][0].done():
                yield land()
        while flying:
            yield land()

    @cached_property
    def _cuts(self) -> Cuts:
        cuts: Cuts = self._crew.submit("cuts").result()
        return cuts

    def _find_cut(self, window: bytes) -> int | None:
        return self._cuts.find(window)

    @contextmanager
    def _explained(self, reading: Reading | None = None) -> Iterator[None]:
        """Add the place and the way out to errors whose source knows neither."""
        try:
            yield
        except (TooLargeError, WorkerDiedError) as error:
            place = self._ledger.place_in(reading) if reading else self._ledger.place
            if isinstance(error, WorkerDiedError):
                raise MachineError(
                    f"{place}: the input from here on keeps killing workers ({error}). If the machine is short of "
                    "memory, lower --memory. The same command continues from the last commit."
                ) from None
            size, limit = error.size, error.limit
            remedy = error.remedy or f"Pass --memory {self._crew.budget_for(lambda p: getattr(p, limit) >= size)}"
            what = f"{error.what} of {format_size(size)}" if size and limit != "work_bytes" else error.what
            budget = format_size(self._crew.plan.budget)
            raise BudgetError(f"{place}: {what} does not fit in a budget of {budget}. {remedy}.") from None
