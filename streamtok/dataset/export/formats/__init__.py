"""A module for each line of `dataset.options.FORMATS`, with `write(batches, target)`.

Flat formats are given `Documents`, and the others record batches. Where batches end must not show in the files.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from streamtok.store.direct import DirectFile


@contextmanager
def written(path: Path) -> Iterator[DirectFile]:
    with closing(DirectFile(path)) as file:
        yield file
        file.finish()
