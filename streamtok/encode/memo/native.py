"""The memo's loops as machine code: built once by Numba in a child process, cached, and loaded without Numba.

Importing Numba and loading from its own cache would cost every worker over half a second and 70 MiB more.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import xxhash

from streamtok import machine
from streamtok.encode import child
from streamtok.encode.memo.layout import SIGNATURES
from streamtok.errors import MachineError

SYMBOL_PREFIX = "streamtok_"
_HERE = Path(__file__).parent
_SOURCES = ["../cuts", "build", "entries", "intrinsics", "layout", "native"]
_SOURCES += sorted({path.split(".")[0] for path in SIGNATURES})
_CHECKSUM = 16


def is_compiled() -> bool:
    """Whether the loops are cached, so that turning the memo on will not compile them."""
    return _cached() is not None


def machine_code() -> bytes:
    """Compiles unless the cache has it. Processes that share a cache take turns, so only one of them does."""
    if code := _cached():
        return code
    with _writable_folder() as folder:
        if code := _cached():
            return code
        code = child.run("streamtok.encode.memo.build", failure="Could not compile the memo")
        if folder:
            with suppress(OSError):  # a full disk costs only the cache
                (folder / _file_name()).write_bytes(xxhash.xxh3_128_digest(code) + code)
        return code


def target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()} if _processor() else {}
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=3, jit=True, **host)


class Loops:
    """The functions that layout.py lists, which take addresses for pointers."""

    def __init__(self, code: bytes) -> None:
        import llvmlite.binding as llvm

        self._linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._linker.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._linker.finalize_object()
        functions = map(self._function, SIGNATURES)
        self.scan, self.stretch, self.join, self.patch, self.store, self.sweep, self.enter, self.doubt = functions

        machine.release_library("libllvmlite")

    def _function(self, name: str) -> Callable[..., int]:
        address = self._linker.get_function_address(SYMBOL_PREFIX + name)
        if not address:
            raise MachineError(f"The compiled memo has no {name}.")
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(SIGNATURES[name]))(address)


def addresses(*arrays: Any) -> list[int]:
    """Of contiguous NumPy arrays, which the caller must keep alive."""
    return [array.__array_interface__["data"][0] for array in arrays]


_loaded: list[Loops] = []


def loops(code: bytes | None = None) -> Loops:
    """This process's copy, loaded at first use from `code` or the cache."""
    if not _loaded:
        _loaded.append(Loops(code or machine_code()))
    return _loaded[0]


def _folders() -> list[Path]:
    """Only places that are the user's own, or hold our code anyway: what we read from them is run."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen) / "streamtok"]
    return [_HERE / "__pycache__", *([Path(home) / "streamtok"] if Path(home).is_absolute() else [])]


@cache
def _processor() -> str:
    """What this processor can do, since unlike machines may share a cache. Where that is unknown, we assume little."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return ""


@cache
def _file_name() -> str:
    digest = xxhash.xxh3_64(f"{sys.platform} {platform.machine()} {_processor()}".encode())
    llvmlite = find_spec("llvmlite")
    version = [Path(llvmlite.origin).with_name("_version.py")] if llvmlite and llvmlite.origin else []
    for path in [*(_HERE / f"{name}.py" for name in _SOURCES), *version]:
        with suppress(FileNotFoundError):
            digest.update(path.read_bytes())
    return f"memo-{digest.hexdigest()}.o"


def _cached() -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            data = (folder / _file_name()).read_bytes()
            if xxhash.xxh3_128_digest(data[_CHECKSUM:]) == data[:_CHECKSUM]:  # it may be half written
                return data[_CHECKSUM:]
    return None


@contextmanager
def _writable_folder() -> Iterator[Path | None]:
    for folder in _folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = (folder / "memo.lock").open("w")
        except OSError:
            continue
        with lock:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield folder
            return
    yield None
