"""A bar on a terminal; elsewhere a plain line now and then."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from streamtok import machine
from streamtok.cli.text import say
from streamtok.report import Progress, Watcher
from streamtok.units import format_size

_LINE_SECONDS = 60
_BAR_SECONDS = 0.25


@contextmanager
def watching(*, quiet: bool) -> Iterator[Watcher | None]:
    if quiet:
        yield None
    elif sys.stderr.isatty():
        with _bar() as watch:
            yield watch
    else:
        yield _seldom(_LINE_SECONDS, _print_line)


def _seldom(seconds: float, show: Watcher) -> Watcher:
    due = time.monotonic() + seconds

    def watch(progress: Progress) -> None:
        nonlocal due
        if time.monotonic() >= due:
            show(progress)
            due = time.monotonic() + seconds

    return watch


def _print_line(progress: Progress) -> None:
    share = f"{progress.done_bytes / progress.total_bytes:.0%}, " if progress.total_bytes else ""
    say(f"{share}{format_size(progress.text_bytes)} read, {_tokens(progress.tokens)}")


def _tokens(count: int) -> str:
    for suffix, scale in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f}{suffix} tokens"
    return f"{count} tokens"


@contextmanager
def _bar() -> Iterator[Watcher]:
    from rich import progress as rich
    from rich.console import Console

    bar = rich.Progress(
        rich.BarColumn(bar_width=None),
        rich.TaskProgressColumn(),
        rich.TextColumn("{task.description}", markup=False),
        rich.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        expand=True,
        refresh_per_second=4,
    )
    task = bar.add_task("starting", total=None)
    started = time.monotonic()

    def show(progress: Progress) -> None:
        speed = progress.text_bytes / 1e6 / (time.monotonic() - started)
        memory = f"  memory {format_size(machine.tree_bytes() >> 20 << 20)}/{format_size(progress.budget)}"
        details = f"{speed:.0f} MB/s  {_tokens(progress.tokens)}{memory if progress.budget else ''}"
        bar.update(task, completed=progress.done_bytes, total=progress.total_bytes, description=details)

    with bar:
        yield _seldom(_BAR_SECONDS, show)
