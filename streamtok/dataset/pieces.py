"""Rows taken apart into pieces: each is a stretch of one sample, with its `sample_id` and without padding."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from streamtok.columns import flat_column, list_column, ragged_values
from streamtok.ragged import Array, Ragged, offsets_of


def unpack(rows: pa.RecordBatch, names: tuple[str, ...] = ("input_ids", "labels")) -> pa.RecordBatch:
    """Those of these columns of tokens that the rows have, and `sample_id`."""
    present = rows.schema.names
    real = ragged_values(rows.column("attention_mask")).values != 0 if "attention_mask" in present else None
    offsets = offsets_of(piece_lengths(rows))
    columns = {}
    for name in (name for name in names if name in present):
        values = ragged_values(rows.column(name)).values
        columns[name] = list_column(Ragged(values if real is None else values[real], offsets))
    packed = "sample_id" not in present
    samples = flat_column(ragged_values(rows.column("sample_ids")).values) if packed else rows.column("sample_id")
    return pa.RecordBatch.from_arrays([*columns.values(), samples], [*columns, "sample_id"])


def piece_lengths(rows: pa.RecordBatch) -> Array:
    if "sample_id" not in rows.schema.names:
        return ragged_values(rows.column("seq_lengths")).values
    if "attention_mask" in rows.schema.names:
        mask = ragged_values(rows.column("attention_mask"))
        return np.diff(offsets_of(mask.values)[mask.offsets])
    return ragged_values(rows.column("input_ids")).lengths
