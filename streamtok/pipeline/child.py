"""A worker process: answer calls until the parent goes. Heavy imports wait until the process is set up."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import socket
import threading
import traceback
from typing import Any

from streamtok import machine
from streamtok.errors import MachineError, StreamtokError
from streamtok.pipeline import wire


def become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides
    machine.claim_process()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def serve(connection: socket.socket) -> None:
    """A call is a method name and arguments. Two replies follow: its value or exception, and whether to retire."""
    become_worker()
    gc.disable()
    from streamtok.pipeline.worker import Worker

    worker: Any = None
    limit = 0
    try:
        while True:
            method, arguments = wire.receive(connection)
            try:
                if method == "load":
                    worker = Worker(*arguments)
                    reply = worker.hello()
                elif method == "configure":
                    limit = machine.private_bytes() + arguments[0].growth_bytes
                    reply = worker.configure(*arguments)
                    gc.freeze()
                    gc.enable()
                else:
                    reply = getattr(worker, method)(*arguments)
            except (StreamtokError, OSError) as error:
                reply = error
            except BaseException:  # a panic in Rust is no Exception
                reply = MachineError(f"a worker failed unexpectedly:\n{traceback.format_exc()}")
            wire.send(connection, reply)
            del reply, arguments
            wire.send(connection, bool(limit) and _has_outgrown(limit))
    except ConnectionError:
        os._exit(0)


def _has_outgrown(limit: int) -> bool:
    if machine.private_bytes() <= limit:
        return False
    gc.collect()
    machine.trim_heap()
    return machine.private_bytes() > limit


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)
