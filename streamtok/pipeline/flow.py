"""The pipeline itself: readings to tasks, tasks to workers, results back in order, then rows."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from pathlib import Path
from pickle import PickleBuffer
from typing import Any, NamedTuple

import pyarrow as pa

from streamtok.encode.cuts import Cuts
from streamtok.errors import BudgetError, MachineError, StreamtokError, TooLargeError
from streamtok.pipeline import spool
from streamtok.pipeline.budget import Plan
from streamtok.pipeline.crew import Crew
from streamtok.pipeline.ledger import Ledger
from streamtok.pipeline.pool import WorkerDiedError
from streamtok.pipeline.results import Result
from streamtok.pipeline.tasks import Task, into_tasks, is_large
from streamtok.records import Reading
from streamtok.rows.assembler import Assembler
from streamtok.rows.recipe import Recipe
from streamtok.sources import formats
from streamtok.sources.chunks import Chunk, Cutting
from streamtok.units import format_size

_TASKS_A_WORKER = 6  # in flight, so that one slow task does not stall the rest
_SPOOL_POLL_SECONDS = 0.02


class _Flying(NamedTuple):
    future: Future[Any]
    reading: Reading  # where it begins
    size: int
    task: Task | None = None
    spooled: bool = False


class Flow:
    def __init__(
        self, crew: Crew, recipe: Recipe, ledger: Ledger, feeds: Mapping[str, Any], spool_folder: Path | None = None
    ) -> None:
        self._plan = plan = crew.plan
        self.assembler = Assembler(recipe, 2 * plan.record_bytes, ledger.state.tally)
        self._crew, self._ledger, self._spool_folder = crew, ledger, spool_folder
        self._cutting = Cutting(
            recipe.content, plan.task_bytes, plan.record_bytes, plan.reader_bytes, self._find_cut, feeds
        )

    def steps(self, readings: Iterable[Reading]) -> Iterator[Iterator[pa.RecordBatch]]:
        """The rows of each task in turn. Once those are taken, ledger and assembler agree, and can be committed."""
        spools = bool(self._spool_folder and self._plan.worker_reader_bytes)
        for result in self._results(readings, lambda reading: spools and self._crew.workload.goes_whole(reading)):
            with self._explained():
                first_sample = self._ledger.take(result)
            rows = self._rows(result, first_sample)
            large = is_large([receipt.chunk for receipt in result.receipts], self._plan.task_bytes)
            del result
            yield rows
            self._crew.tidy(always=large)

    def rows(self, readings: Iterable[Reading], enough: Callable[[], bool] = lambda: False) -> Iterator[pa.RecordBatch]:
        """All rows, for a caller that commits nothing."""
        for rows in self.steps(readings):
            yield from rows
            if enough():
                break
        yield from self.assembler.finish()

    def _rows(self, result: Result, first_sample: int) -> Iterator[pa.RecordBatch]:
        with self._explained(result.receipts[0].chunk.reading):
            yield from self.assembler.add(result.made, first_sample)

    def _results(self, readings: Iterable[Reading], goes_whole: Callable[[Reading], bool]) -> Iterator[Result]:
        """Keep the workers fed, within the bytes that may be in flight."""
        plan = self._plan
        flying: deque[_Flying] = deque()
        for work in self._work(readings, goes_whole):
            if isinstance(work, _Flying):
                flying.append(work)
                break
            # Twice as many whole files fly as are read at once.
            size = plan.flight_bytes // (2 * plan.workers) if isinstance(work, Reading) else _weight(work, plan)
            while flying and (
                len(flying) >= _TASKS_A_WORKER * plan.encoders
                or sum(each.size for each in flying) + size > plan.flight_bytes
            ):
                yield from self._land(flying)
            flying.append(self._launch(work, size))
            del work
            while flying and flying[0].future.done():
                yield from self._land(flying)
        while flying:
            yield from self._land(flying)

    def _work(
        self, readings: Iterable[Reading], goes_whole: Callable[[Reading], bool]
    ) -> Iterator[Task | Reading | _Flying]:
        """Tasks, and files for one worker each. A reader's error comes as work that has failed, to take its turn."""
        current: list[Reading] = []

        def chunks(group: Iterable[Reading]) -> Iterator[Chunk]:
            for reading in group:
                current[:] = [reading]
                yield from formats.read_chunks(reading, self._cutting)

        try:
            for whole, group in groupby(readings, goes_whole):
                yield from group if whole else into_tasks(chunks(group), self._plan.task_bytes)  # noqa: B031
        except (StreamtokError, OSError) as error:
            failed: Future[Any] = Future()
            failed.set_exception(error)
            yield _Flying(failed, current[0], 0)

    def _launch(self, work: Task | Reading, size: int) -> _Flying:
        if isinstance(work, Reading):
            return _Flying(self._crew.submit("spool_file", work, self._spool_path(work)), work, size, spooled=True)
        for chunk in work if self._plan.workers else ():
            if isinstance(chunk.payload, bytes):  # it arrives as bytes, without a copy into and out of the pickle
                chunk.payload = PickleBuffer(chunk.payload)
        return _Flying(self._crew.submit("process", work), work[0].reading, size, work)

    def _land(self, flying: deque[_Flying]) -> Iterator[Result]:
        future, reading, _, task, spooled = flying.popleft()
        if not spooled:
            with self._explained(reading):
                result = future.result()
                if result.lacked_memory:
                    wait([each.future for each in flying])
                    result = self._crew.submit("process_alone", task).result()
            del task
            yield result
            return
        path, finished = self._spool_path(reading), False
        for result in spool.drain(path, reading, lambda: not wait([future], _SPOOL_POLL_SECONDS).done):
            finished = result.receipts[-1].chunk.last
            yield result
        wait([future])
        path.unlink()
        if not finished:
            # The worker met trouble, or a record above its share. With the budget to itself, this path says which.
            wait([each.future for each in flying])
            source = self._ledger.source or reading.source
            yield from self._results([spool.continued(reading, source.position, source.head)], lambda _: False)

    def _spool_path(self, reading: Reading) -> Path:
        assert self._spool_folder
        return spool.spool_path(self._spool_folder, reading)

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
            what = f"{error.what} of {format_size(size)}" if size and limit != "stretch_bytes" else error.what
            budget = format_size(self._plan.budget)
            raise BudgetError(f"{place}: {what} does not fit in a budget of {budget}. {remedy}.") from None


def _weight(task: Task, plan: Plan) -> int:
    """A task's share of the bytes in flight. The largest record takes them all."""
    size = sum(chunk.size for chunk in task)
    return size if size <= plan.task_bytes else size * plan.flight_bytes // plan.record_bytes
