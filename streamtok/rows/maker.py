"""A worker's step from parsed samples to rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamtok.columns import flat_column
from streamtok.encode.cuts import UncuttableError
from streamtok.ragged import Array
from streamtok.rows.long import Piece
from streamtok.rows.recipe import Recipe
from streamtok.rows.shape import BATCH_TOKENS, Rows, crowded_pairs
from streamtok.samples import Samples

if TYPE_CHECKING:
    from streamtok.encode.encoder import Encoded, Encoder

_CONTROL_ID = "this tokenizer turns the special-token text here into a control id even with --special-text literal"
_CONTROL_ID += ". Mend the record"


@dataclass
class Made:
    """`sample_id` holds each record's number within the task, until the run loop renumbers it."""

    rows: Iterable[pa.RecordBatch] = ()
    piece: Piece | None = None  # instead of rows, for part of a long sample
    bad: dict[int, str] = field(default_factory=dict)  # by record number
    tally: dict[str, int] = field(default_factory=dict)


class RowMaker:
    """An `UncuttableError` from here has the record's number as its index."""

    def __init__(self, recipe: Recipe, encoder: Encoder) -> None:
        self._recipe = recipe
        self._encoder = encoder

    def make(self, samples: Samples) -> Made:
        numbers, kept = samples.numbers, samples.kept
        encoded = self._encode(samples, numbers)
        texts = [each.ids for each in encoded]
        bad = crowded_pairs(self._recipe, *texts) if len(texts) == 2 else {}
        bad |= dict.fromkeys(np.flatnonzero(encoded[0].bad | encoded[-1].bad).tolist(), _CONTROL_ID)
        special = encoded[0].special | encoded[-1].special
        bad_records = {int(numbers[index]): reason for index, reason in bad.items()}
        if bad:
            good = np.delete(np.arange(len(numbers)), list(bad))
            numbers, special, texts = numbers[good], special[good], [text.take(good) for text in texts]
            kept = kept.take(flat_column(good)) if kept is not None else None
        rows = Rows(self._recipe, numbers, texts[-1], texts[0] if len(texts) == 2 else None, kept)
        # Rows that dwarf their text are left for the receiver to build, a batch at a time.
        small = rows.token_count <= BATCH_TOKENS + 2 * sum(len(text.values) for text in texts)
        tally = rows.tally | {"special_text_samples": int(special.sum())}
        return Made(list(rows) if small else rows, bad=bad_records, tally=tally)

    def make_piece(self, samples: Samples, *, opens: bool, closes: bool) -> Made:
        if samples.bad or len(samples) == 0:
            return Made()
        (encoded,) = self._encode(samples, samples.numbers, continues=not opens)
        if encoded.bad[0]:
            return Made(bad={0: _CONTROL_ID})
        return Made(piece=Piece(encoded.ids.values, opens, closes, bool(encoded.special[0])))

    def _encode(self, samples: Samples, numbers: Array, *, continues: bool = False) -> list[Encoded]:
        texts = [text for text in (samples.text, samples.pair) if text is not None]
        try:
            return [self._encoder.encode(text, continues=continues) for text in texts]
        except UncuttableError as error:
            error.index = int(numbers[error.index])
            raise
