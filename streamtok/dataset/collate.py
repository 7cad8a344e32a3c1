"""Rows to batches of tensors. PyTorch is imported only by those who call for tensors."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

IGNORED_LABEL = -100
_FILL = {"labels": IGNORED_LABEL, "sample_ids": -1, "offset_mapping": -1}


class Row(dict[str, Any]):
    """A row, by column. The type lets a `DataLoader` pad a batch without being given a `collate_fn`."""

    pad_id = 0


def padded(rows: Sequence[Mapping[str, Any]], pad_id: int) -> dict[str, Any]:
    """Arrays are padded on the right to the longest, with an `attention_mask`. Kept columns stay lists."""
    if "input_ids" in rows[0] and "attention_mask" not in rows[0]:
        rows = [{**row, "attention_mask": np.ones(len(row["input_ids"]), np.int64)} for row in rows]
    batch: dict[str, Any] = {}
    for name in rows[0]:
        values = [row[name] for row in rows]
        if isinstance(values[0], np.ndarray):
            shape = (len(rows), max(map(len, values)), *values[0].shape[1:])
            batch[name] = np.full(shape, pad_id if name == "input_ids" else _FILL.get(name, 0), np.int64)
            for line, value in zip(batch[name], values, strict=True):
                line[: len(value)] = value
        else:
            batch[name] = np.array(values) if {type(value) for value in values} in ({int}, {float}, {bool}) else values
    return batch


def for_causal_lm(batch: dict[str, Any]) -> dict[str, Any]:
    """What a causal model takes. Labels are unshifted, and are the ids themselves where the dataset has none."""
    ids, mask = batch["input_ids"], batch["attention_mask"]
    return {"input_ids": ids, "attention_mask": mask, "labels": np.where(mask, batch.get("labels", ids), IGNORED_LABEL)}


def tensors(batch: dict[str, Any]) -> dict[str, Any]:
    torch = import_module("torch")
    return {name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value for name, value in batch.items()}


def introduce_rows_to_torch() -> None:
    """Through the table that `default_collate` documents for this."""
    if module := sys.modules.get("torch.utils.data._utils.collate"):
        module.default_collate_fn_map.setdefault(Row, lambda rows, **_: tensors(padded(rows, rows[0].pad_id)))
