"""Run a job in a child process, so that the heavy libraries it needs take no memory afterwards."""

from __future__ import annotations

import subprocess
import sys

from streamtok.errors import MachineError


def run(module: str, *arguments: str, failure: str) -> bytes:
    """What the module's `main(*arguments)` writes to standard output."""
    code = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {module} import main; main(*sys.argv[1:])"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MachineError(f"{failure}: {cause or f'exit status {done.returncode}'}.")
    return done.stdout
