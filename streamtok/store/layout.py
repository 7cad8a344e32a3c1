"""The files that `datasets.load_from_disk` wants beside the shards."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import msgspec

from streamtok.store import durable

INDEX_FILES = ("dataset_info.json", "state.json")


def write_datasets_index(folder: Path, shard_names: Iterable[str], fingerprint: str) -> None:
    """`datasets` keys its caches by the fingerprint, so it must change whenever the rows do."""
    state: dict[str, object] = {
        "_data_files": [{"filename": name} for name in shard_names],
        "_fingerprint": fingerprint,
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    for name, document in zip(INDEX_FILES, ({}, state), strict=True):
        text = msgspec.json.encode(document)
        if not (folder / name).exists() or (folder / name).read_bytes() != text:
            durable.replace(folder / name, [text])
