"""The Python interface. Keywords mirror the command's options, which `streamtok.options` defines once."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamtok.errors import InputChangedError, MachineError, StreamtokError, TryAgainError, UsageError
from streamtok.options import Content, Run, read_options, refuse_unknown
from streamtok.pipeline.convert import would_not_hold_still
from streamtok.pipeline.job import Job
from streamtok.report import Report, Watcher

if TYPE_CHECKING:
    import pyarrow as pa

PathLike = str | os.PathLike[str]
_ONLY_FOR_CONVERT = (
    "overwrite",
    "dry_run",
    "max_time",
    "part",
    "ray",
    "ray_address",
    "layout",
    "shard_size",
    "compress",
)


def convert(
    inputs: Any, out: PathLike, *, tokenizer: PathLike, progress: Watcher | None = None, **options: Any
) -> Report:
    """Tokenize `inputs` into the dataset in `out`, or add to it what is new, or finish what was interrupted.

    `inputs` are files, folders, patterns or URLs; or an iterator of strings or dicts, an Arrow table or a `datasets`
    dataset. `progress` is called after each task. Raises a `StreamtokError`, whose `report` says where things stand.
    """
    report = Report(os.fspath(out))
    try:
        job = _job(inputs, tokenizer, options, progress)
        if job.run.dry_run:
            from streamtok.pipeline.preview import preview as run
        elif job.run.part or job.run.ray or job.run.ray_address:
            from streamtok.pipeline.parts.convert import convert_in_parts as run
        else:
            from streamtok.pipeline.convert import convert as run
        try:
            run(job, Path(out), report)
        except InputChangedError as error:
            raise would_not_hold_still(error) from None
        except OSError as error:
            raise MachineError.from_os_error(error, out) from error
    except (StreamtokError, KeyboardInterrupt) as error:
        if isinstance(error, TryAgainError):  # even between two plans, where the dataset itself is whole
            report.finished = False
        error.report = report  # type: ignore[union-attr]
        raise
    if real_tokens := report.tokens - report.counts.get("pad_tokens", 0):
        report.fill = real_tokens / (report.rows * job.content.pack) if job.content.pack else None
        report.trained_share = report.counts.get("trained_tokens", 0) / real_tokens if job.content.chat else None
    return report


def stream(inputs: Any, *, tokenizer: PathLike, **options: Any) -> Iterator[pa.RecordBatch]:
    """The rows that `convert` would write, as Arrow record batches. Nothing is written.

    Where batches end depends on the plan; the rows do not. Skipped records are logged to the `streamtok` logger.
    """
    from streamtok.pipeline import streaming

    for name in _ONLY_FOR_CONVERT:
        if options.get(name):
            raise UsageError(f"stream writes no dataset, so it has no option {name}.")
    return streaming.stream(_job(inputs, tokenizer, options, None))


def _job(inputs: Any, tokenizer: PathLike, options: Mapping[str, Any], progress: Watcher | None) -> Job:
    refuse_unknown(options, Content, Run)
    if not isinstance(tokenizer, str | os.PathLike):
        raise UsageError("tokenizer is a hub name, a folder or a tokenizer.json. Save a live tokenizer, and pass that.")
    content, run = read_options(Content, options).settled(), read_options(Run, options)
    return Job(inputs, os.fspath(tokenizer), content, run, progress or (lambda _: None))
