"""Workers as threads of this process, sharing one tokenizer: for small inputs, and budgets too tight for a pool."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from streamtok.encode.spec import TokenizerSpec
from streamtok.options import Content
from streamtok.pipeline.budget import Plan

if TYPE_CHECKING:
    from streamtok.encode.head_start import HeadStart
    from streamtok.pipeline.worker import Hello


class Threads:
    """Has the interface of `Pool`."""

    replaced = 0

    def __init__(self, spec: TokenizerSpec, content: Content, head_start: HeadStart | None = None) -> None:
        from streamtok.pipeline.worker import Worker

        self._first = Worker(spec, content, head_start)
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        self._executor: ThreadPoolExecutor | None = None

    def hello(self) -> Hello:
        return self._first.hello()

    def configure(self, plan: Plan, *settings: Any) -> None:
        for worker in [self._first, *(self._first.twin() for _ in range(1, plan.threads))]:
            worker.configure(plan, *settings)
            self._idle.put(worker)
        # The leanest plan cannot spare a thread: each has a heap of its own, which keeps what it frees.
        if plan.threads > 1 or plan.memo_bytes:
            self._executor = ThreadPoolExecutor(plan.threads, "streamtok-convert")

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        if self._executor:
            return self._executor.submit(self._call, method, arguments)
        future: Future[Any] = Future()
        try:
            future.set_result(self._call(method, arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        worker = self._idle.get()
        try:
            return getattr(worker, method)(*arguments)
        finally:
            self._idle.put(worker)
