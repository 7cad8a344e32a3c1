"""datatrove's and nanotron's `NAME.ds`, with the end of each document in `.ds.index`, and `.ds.metadata`."""

from __future__ import annotations

from collections.abc import Iterable

from streamtok.dataset.export.feed import Documents
from streamtok.dataset.export.formats import written
from streamtok.dataset.export.plan import Target


def write(batches: Iterable[Documents], target: Target) -> None:
    name, tokens = f"{target.split}.ds", 0
    with written(target.folder / name) as data, (target.folder / f"{name}.index").open("wb") as index:
        for ids, ends in batches:
            data.write(ids.values)
            index.write((ids.offsets[1:][ends] + tokens).data)
            tokens += len(ids.values)
    tokenizer = target.plan.sources[0].dataset.manifest.tokenizer.name
    metadata = f"{tokenizer}|{target.plan.dtype.itemsize}\n{tokens}\n{tokens:,} tokens"
    (target.folder / f"{name}.metadata").write_text(metadata, encoding="utf-8")
