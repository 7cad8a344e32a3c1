"""`train.bin` and `val.bin`: bare 16-bit ids."""

from __future__ import annotations

from collections.abc import Iterable

from streamtok.dataset.export.feed import Documents
from streamtok.dataset.export.formats import written
from streamtok.dataset.export.plan import Target


def write(batches: Iterable[Documents], target: Target) -> None:
    with written(target.folder / f"{target.short_name}.bin") as file:
        for ids, _ in batches:
            file.write(ids.values)
