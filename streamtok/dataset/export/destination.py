"""An export is made in a hidden folder beside its destination, and renamed when it is complete."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from streamtok.dataset.origins import provenance_path
from streamtok.errors import MismatchError, UsageError
from streamtok.store import durable
from streamtok.store.lock import locked


@contextmanager
def drafted(out: Path, sources: Sequence[Path], *, overwrite: bool) -> Iterator[tuple[Path, Path]]:
    """The folder that becomes `out`, and one for scratch files. The next try clears what a crash leaves."""
    final = out.resolve()
    for source in sources:
        if source.resolve().is_relative_to(final) or final.is_relative_to(source.resolve()):
            raise UsageError(f"{out} and the source {source} lie within each other. Give -o another folder.")
    if final.is_mount() or final == Path.cwd():
        raise UsageError(f"{out} cannot be replaced in one step. Give -o a new folder within it.")
    _refuse_occupied(out, overwrite)
    work = final.with_name(f".{final.name}.partial")
    draft, scratch = work / "draft", work / "scratch"
    work.mkdir(parents=True, exist_ok=True)
    with locked(work / "lock", out):
        try:
            for folder in (draft, scratch):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
            yield draft, scratch
            for path in (*draft.rglob("*"), draft):
                durable.sync(path)
            _refuse_occupied(out, overwrite)
            if final.exists():
                final.rename(scratch / "replaced")
            draft.rename(final)
            durable.sync(final.parent)
        finally:
            for folder in (draft, scratch):
                shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # the next export may have begun already
                (work / "lock").unlink()
                work.rmdir()


def _refuse_occupied(out: Path, overwrite: bool) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not provenance_path(out).exists():
        raise MismatchError(f"{out} is not empty, and is not an export. Give -o a new or empty folder.")
    if not overwrite:
        raise MismatchError(f"{out} holds an earlier export. Give -o a new folder, or pass --overwrite.")
