"""Tokenize huge corpora into Arrow shards: exact, reproducible and fast, within a memory budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from streamtok.api import convert as convert
    from streamtok.api import stream as stream
    from streamtok.dataset.export import export as export
    from streamtok.dataset.reader import Dataset as Dataset
    from streamtok.dataset.reader import open as open
    from streamtok.dataset.verify import verify as verify
    from streamtok.errors import BudgetError as BudgetError
    from streamtok.errors import InputError as InputError
    from streamtok.errors import MachineError as MachineError
    from streamtok.errors import MismatchError as MismatchError
    from streamtok.errors import StreamtokError as StreamtokError
    from streamtok.errors import TryAgainError as TryAgainError
    from streamtok.errors import UsageError as UsageError
    from streamtok.pipeline.parts.merge import merge as merge
    from streamtok.report import Report as Report

# Loaded on first use: `--help`, a worker's start and a training loop each need only a part.
_HOMES = {
    "convert": "api",
    "stream": "api",
    "open": "dataset.reader",
    "Dataset": "dataset.reader",
    "export": "dataset.export",
    "verify": "dataset.verify",
    "merge": "pipeline.parts.merge",
    "Report": "report",
    **dict.fromkeys(("StreamtokError", "MachineError", "UsageError", "BudgetError"), "errors"),
    **dict.fromkeys(("InputError", "MismatchError", "TryAgainError"), "errors"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamtok' has no attribute {name!r}")
    return getattr(import_module(f"streamtok.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return ["__version__", *_HOMES]
