"""Gather chunks into tasks of about one size, so that many tiny files cost no more than one large one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from streamtok.errors import StreamtokError
from streamtok.sources.chunks import Chunk
from streamtok.units import KIB

Task = list[Chunk]

_CHUNK_COST = KIB  # bounds the number of tiny files in a task


def into_tasks(chunks: Iterable[Chunk], task_bytes: int) -> Iterator[Task]:
    """If reading fails, what was read is still given first: it may hold an earlier bad record."""
    task: Task = []
    size = 0
    try:
        for chunk in chunks:
            if task and (chunk.long or size + chunk.size > task_bytes):
                yield task
                task, size = [], 0
            task.append(chunk)
            size += chunk.size + _CHUNK_COST
            if chunk.long or 2 * size > task_bytes:
                yield task
                task, size = [], 0
    except (StreamtokError, OSError):
        yield from [task] if task else []
        raise
    yield from [task] if task else []


def is_large(task: Task, task_bytes: int) -> bool:
    """Whether a large record has made it far exceed the usual size."""
    return sum(chunk.size for chunk in task) > 2 * task_bytes
