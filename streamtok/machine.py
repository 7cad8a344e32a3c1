"""What this machine offers, container limits included, and what a process takes of it."""

from __future__ import annotations

import ctypes
import gc
import math
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from streamtok.units import MIB


@dataclass(frozen=True)
class Machine:
    cores: int
    available_bytes: int


def inspect_machine(root: Path = Path("/")) -> Machine:
    """psutil sees the host. A container's limits are in its cgroup, or in one above it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    available = psutil.virtual_memory().available
    for group in _cgroups(root):
        for limit_file, usage_file in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # another cgroup version, or "max"
                limit, usage = (int((group / name).read_text()) for name in (limit_file, usage_file))
                available = min(available, limit - usage + _reclaimable(group))
        for names in _CPU_FILES:
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return Machine(cores, max(available, 0))


_MEMORY_FILES = (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes"))
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def _cgroups(root: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in {"", "cpu", "memory"}.intersection(controllers.split(",")):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controller / group for group in (own, *own.parents))


def _reclaimable(group: Path) -> int:
    stats = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return sum(int(stats.get(f"total_{name}", stats.get(name, 0))) for name in ("active_file", "inactive_file"))


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def private_bytes() -> int:
    """Resident memory apart from mapped files, which processes share."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def peak_resident_bytes() -> int:
    """0 if unknown. Not `getrusage`, whose peak begins at that of the process that started this one."""
    with suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    return 0


def tree_bytes() -> int:
    """Summed PSS of this process and its children: what the budget bounds."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children()):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total


def trim_heap() -> None:
    """Give freed memory back to the system, where the C library can."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def release_library(name: str) -> None:
    """Unmap the pages of a library that has done its work. Unchanged ones only: they come back if it is used again."""
    with suppress(OSError):
        maps = Path("/proc/self/smaps").read_bytes()  # psutil takes 40 ms to parse all of it
        for found in re.finditer(re.escape(name.encode()), maps):
            if mapped := _UNCHANGED_MAP.match(maps, maps.rfind(b"\n", 0, found.start()) + 1):
                start, end = (int(address, 16) for address in mapped.groups())
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


_UNCHANGED_MAP = re.compile(rb"(\w+)-(\w+) r-.*\n(?:[A-Z].*\n)*?Anonymous: +0 kB\n(?:[A-Z].*\n)*?Swap: +0 kB")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_claimed = False


def claim_process() -> None:
    """Settings for a process that is streamtok's alone, never for a caller's. Call it before importing NumPy."""
    global _claimed
    _claimed = True
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    _tune_heap(_M_ARENA_MAX, 8)  # threads that share an arena wait for each other; each further one keeps some memory
    reuse_buffers(MIB)


def never_free(thing: object) -> None:
    """In a claimed process that is about to end: taking a large tokenizer apart would take a quarter of a second."""
    if _claimed:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
        gc.freeze()  # nor need the collector look through everything once more


def reuse_buffers(task_bytes: int) -> None:
    """In a claimed process, keep a task's buffers for the next rather than fault them in afresh. Larger ones go."""
    _tune_heap(_M_MMAP_THRESHOLD, 3 * max(task_bytes, MIB))
    _tune_heap(_M_TRIM_THRESHOLD, 8 * max(task_bytes, MIB))


def _tune_heap(parameter: int, value: int) -> None:
    if _claimed:
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(parameter, value)
