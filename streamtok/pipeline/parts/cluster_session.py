"""Reach Ray: the caller's own connection, a cluster at an address, or an instance that keeps to this machine."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from streamtok.errors import MachineError, UsageError
from streamtok.units import MIB

LOOPBACK = "127.0.0.1"
_OBJECT_STORE_BYTES = 96 * MIB  # only counts pass through it


def require_ray() -> None:
    if find_spec("ray") is None:
        raise UsageError("--ray needs Ray. Install it with: pip install 'streamtok[ray]'")


@contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """A Ray instance that is started within listens on loopback, and calls no one.

    Ray's options do not suffice. Unless its support for clusters is off, it replaces a loopback address with one
    that it finds by probing a route to the internet. And with both the dashboard and usage statistics off, it still
    starts the dashboard's process, which then only asks cloud metadata services where it is running.
    """
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    import ray._private.node
    import ray._private.ray_constants

    with (
        patch.dict(os.environ, settings),
        patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(ray._private.node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield


class Session:
    """Connects on first use, until `stack` closes."""

    def __init__(self, address: str | None, stack: ExitStack) -> None:
        self._address, self._stack = address, stack

    @cached_property
    def ray(self) -> Any:
        import ray

        if ray.is_initialized():
            return ray
        options: dict[str, Any] = {"address": self._address}
        if not self._address:
            self._stack.enter_context(kept_to_this_machine())
            options = {"address": "local", "include_dashboard": False, "_node_ip_address": LOOPBACK}
            options["object_store_memory"] = _OBJECT_STORE_BYTES
        self._stack.callback(ray.shutdown)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(**options, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            where = f"reach Ray at {self._address}" if self._address else "start Ray"
            raise MachineError(f"cannot {where}: {error}") from None
        finally:
            if signal.getsignal(signal.SIGTERM) is not on_sigterm:  # Ray puts in a handler of its own
                signal.signal(signal.SIGTERM, on_sigterm)
        return ray
