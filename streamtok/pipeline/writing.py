"""The run loop: rows from the flow go into shards, and each closed shard is committed."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from streamtok import __version__
from streamtok.errors import InputChangedError, InputError, MismatchError, TryAgainError
from streamtok.pipeline.crew import Crew
from streamtok.pipeline.flow import Flow
from streamtok.pipeline.job import Job
from streamtok.pipeline.ledger import Ledger
from streamtok.records import Reading
from streamtok.report import Progress
from streamtok.rows.recipe import Recipe
from streamtok.store.manifest import RunEntry, work_folder
from streamtok.store.shards import ShardWriter, token_count
from streamtok.store.store import Store


class Writing:
    def __init__(
        self, job: Job, store: Store, crew: Crew, recipe: Recipe, feeds: Mapping[str, Any], total_bytes: int | None
    ) -> None:
        self._job, self._store, self._budget, self._total_bytes = job, store, crew.plan.budget, total_bytes
        self._before = store.manifest.state
        self._state = deepcopy(self._before)
        self._state.runs += 1
        self._tokens = 0
        provisional = store.manifest.fallback is not None
        self.ledger = Ledger(self._state, job.content, job.run, store.log, provisional=provisional)
        self._flow = Flow(crew, recipe, self.ledger, feeds, work_folder(store.folder))

    def run(self, readings: Iterable[Reading], names: Iterable[str], *, last: bool = True) -> None:
        """Convert one plan, ending with a short shard. `last` says that no other plan follows in this run."""
        writer = ShardWriter(self._store.folder, self._store.manifest)
        try:
            self._begin(writer, names)
            for rows in self._flow.steps(readings):
                self._write(writer, rows)
                if writer.closed:
                    self._commit(writer)
                    self._stop_if_late()
            self._write(writer, self._flow.assembler.finish())
            writer.finish()
            self._state.unfinished = False
            self._commit(writer)
        except BaseException as error:
            writer.abandon()
            with suppress(OSError):  # the next run tidies, and the first error is the one to tell
                self._settle(error)
            raise
        self._store.publish()
        if not last:
            self._stop_if_late()

    def _begin(self, writer: ShardWriter, names: Iterable[str]) -> None:
        """Record the plan, and take up what the last commit carried."""
        state = self._state
        state.plan, state.plan_done, state.unfinished = self._store.write_plan(names), 0, True
        self._store.commit(state, fallback=self._store.manifest.fallback)
        if state.carry:
            rows, held = self._store.read_carry(state.carry)
            self._flow.assembler.restore(held)
            self._write(writer, rows)

    def _write(self, writer: ShardWriter, rows: Iterable[pa.RecordBatch]) -> None:
        for batch in rows:
            writer.add(batch)
            self._tokens += token_count(batch)
        ledger = self.ledger
        self._job.watch(Progress(ledger.stored_bytes, self._total_bytes, ledger.text_bytes, self._tokens, self._budget))

    def _commit(self, writer: ShardWriter) -> None:
        store, state = self._store, self._state
        last_sound = store.manifest.fallback if self.ledger.provisional else store.manifest.state
        self.ledger.checkpoint()
        state.carry = store.write_carry(writer.carried(), self._flow.assembler.held()) if state.unfinished else None
        store.log(self._run_entry(sum(shard.tokens for shard in writer.closed)))
        store.commit(state, writer.closed, fallback=last_sound if self.ledger.provisional else None)
        writer.closed.clear()

    def _run_entry(self, closing_tokens: int) -> RunEntry:
        state, before, started = self._state, self._before, self._job.started
        return RunEntry(
            index=before.runs,
            started=round(started, 3),
            seconds=round(time.time() - started, 3),
            first_sample=before.samples,
            new_samples=state.samples - before.samples,
            new_tokens=state.tokens + closing_tokens - before.tokens,
            finished=not state.unfinished,
            version=__version__,
        )

    def _settle(self, error: BaseException) -> None:
        """Leave only what can be trusted. After an interruption, unchecked shards wait for the rerun's check."""
        store = self._store
        store.reload()
        if isinstance(error, InputError | InputChangedError) and not self.ledger.rerun_decides:
            (store.withdraw if self.ledger.provisional else store.confirm)()
        store.tidy()
        if isinstance(error, MismatchError) and not (self._before.unfinished or store.manifest.state.carry):
            # A stream is refused only as it is read. The dataset is as whole as it was.
            store.commit(replace(deepcopy(store.manifest.state), unfinished=False))

    def _stop_if_late(self) -> None:
        limit = self._job.run.max_time
        if limit is not None and time.time() - self._job.started >= limit:
            command = "Without --overwrite, the" if self._job.run.overwrite else "The"
            raise TryAgainError(
                f"--max-time ran out at sample {self._state.samples:,}. {command} same command continues."
            )
