"""Spawned workers. Each has a thread in the parent that takes the next job, and replaces the worker if need be."""

from __future__ import annotations

import multiprocessing
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from multiprocessing import resource_tracker
from queue import SimpleQueue
from types import ModuleType
from typing import Any

from streamtok.encode.spec import TokenizerSpec
from streamtok.errors import MachineError
from streamtok.options import Content
from streamtok.pipeline import child, wire
from streamtok.units import MIB

_TRIES = 3  # of one job; the out-of-memory killer may well pick an innocent worker twice
_SPAWNING = threading.Lock()


class WorkerDiedError(MachineError):
    """Says how. The run loop adds where."""


@contextmanager
def main_hidden() -> Iterator[None]:
    """spawn runs the caller's main script again in each child, unless there is none. Workers need nothing of it."""
    with _SPAWNING:
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            yield
        finally:
            sys.modules["__main__"] = main


class _Remote:
    def __init__(self, spec: TokenizerSpec, content: Content) -> None:
        self.outgrown = False
        self._socket, theirs = socket.socketpair()
        for end in (self._socket, theirs):
            end.setblocking(True)  # whatever default timeout the caller has set
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
        self._process = multiprocessing.get_context("spawn").Process(target=child.serve, args=(theirs,), daemon=True)
        with theirs, main_hidden():
            resource_tracker.ensure_running()
            # Inherited, so that Ctrl-C cannot catch a worker before it has learnt to ignore it.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                self._process.start()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._load = (spec, content)

    def load(self) -> Any:
        return self.call("load", self._load)

    def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        try:
            wire.send(self._socket, (method, arguments))
            reply = wire.receive(self._socket)
            self.outgrown = wire.receive(self._socket)
        except ConnectionError:
            self._process.join(5)
            code = self._process.exitcode or 0
            raise WorkerDiedError(signal.Signals(-code).name if code < 0 else f"exit status {code}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.join()
        self._socket.close()


class Pool:
    """Calls methods of `Worker` on whichever worker is free."""

    def __init__(self, spec: TokenizerSpec, content: Content) -> None:
        self.replaced = 0
        self._load = (spec, content)
        self._jobs: SimpleQueue[tuple[Future[Any], str, tuple[Any, ...]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._remotes: list[_Remote | None] = []
        self._hello: Future[Any] = Future()
        self._settings: tuple[Any, ...] = ()
        self._configured = threading.Event()
        self._lock = threading.Lock()
        self._closed = False

    @property
    def size(self) -> int:
        return len(self._threads)

    def grow(self, size: int) -> None:
        while self.size < size:
            self._remotes.append(_Remote(*self._load))
            self._threads.append(threading.Thread(target=self._serve, args=(self.size,), daemon=True))
            self._threads[-1].start()

    def hello(self) -> Any:
        """That of the first worker to load the tokenizer."""
        return self._hello.result()

    def configure(self, *settings: Any) -> None:
        self._settings = settings
        self._configured.set()

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, method, arguments))
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for remote in filter(None, self._remotes):
                remote.kill()
        self._configured.set()
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()
        for remote in filter(None, self._remotes):
            remote.close()

    def _serve(self, place: int) -> None:
        ready = False

        def attempt(method: str, arguments: tuple[Any, ...]) -> Any:
            nonlocal ready
            deaths = 0
            while True:
                try:
                    remote = self._remote(place)
                    if not ready:
                        self._prepare(remote)
                        ready = True
                    reply = remote.call(method, arguments)
                except WorkerDiedError:
                    ready = self._retire(place)
                    if (deaths := deaths + 1) == _TRIES:
                        raise
                else:
                    ready = self._retire(place) if remote.outgrown else True
                    return reply

        failure = None
        try:
            attempt("hello", ())
        except Exception as error:
            failure = error
            if isinstance(error, WorkerDiedError):  # no input is to blame yet
                failure = MachineError(
                    f"workers keep dying as they start ({error}). If the machine is short of memory, lower --memory."
                )
            with self._lock:
                if not self._hello.done():
                    self._hello.set_exception(failure)
        while job := self._jobs.get():
            try:
                if failure:
                    raise failure
                job[0].set_result(attempt(job[1], job[2]))
            except Exception as error:
                job[0].set_exception(error)
            del job

    def _remote(self, place: int) -> _Remote:
        with self._lock:
            if self._closed:
                raise MachineError("the pool is closed.")
            remote = self._remotes[place] = self._remotes[place] or _Remote(*self._load)
            return remote

    def _prepare(self, remote: _Remote) -> None:
        hello = remote.load()
        with self._lock:
            if not self._hello.done():
                self._hello.set_result(hello)
        if hello.traits != self.hello().traits:
            raise MachineError("two workers gave different ids for the same text. Is tokenizers being reinstalled?")
        self._configured.wait()
        remote.call("configure", self._settings)

    def _retire(self, place: int) -> bool:
        with self._lock:
            remote, self._remotes[place] = self._remotes[place], None
            self.replaced += not self._closed
        assert remote
        remote.close()
        return False
