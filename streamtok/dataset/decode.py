"""Rows as people read them: each token's text, and each sample's source."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from streamtok.dataset.collate import IGNORED_LABEL
from streamtok.dataset.reader import Dataset
from streamtok.encode.engine import Engine
from streamtok.encode.spec import locate

_LONGEST_RUN = 12  # of tokens that may have to be decoded together to give whole characters


class Token(Struct):
    ids: list[int]  # several where a character is spread over them
    text: str
    special: bool
    marked: bool  # trained on, or part of the answer


class Passage(Struct):
    """What a row holds of one sample."""

    sample_id: int
    file: str
    record: int
    tokens: list[Token]
    more: int  # tokens that were left undecoded


class DecodedRow(Struct):
    number: int
    tokens: int
    padding: int
    trained: int | None
    values: dict[str, Any]  # the columns that are not about tokens
    passages: list[Passage]


class Decoder:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._engine = Engine(locate(str(dataset.tokenizer_path)))

    def row(self, number: int, most: int | None = None) -> DecodedRow:
        """With at most `most` tokens of each sample decoded."""
        row = self._dataset[number]
        ids = row["input_ids"]
        packed = self._dataset.manifest.content.pack
        real = int(row["attention_mask"].sum()) if "attention_mask" in row else len(ids)
        marked = np.zeros(len(ids), bool)
        trained = None
        if self._dataset.manifest.content.chat:
            marked = row["labels"] != IGNORED_LABEL
            trained = int(marked.sum())
        elif self._dataset.manifest.content.answers_field:
            start, end = row["start_positions"], row["end_positions"]
            marked[start : end + 1] = start != end or int(ids[start]) not in self._engine.special_tokens
        values = {name: value for name, value in row.items() if not isinstance(value, np.ndarray)}
        samples = row["sample_ids"].tolist() if packed else [values.pop("sample_id")]
        if self._dataset.manifest.content.pair_field and row["token_type_ids"].any():
            values["token type 1 from"] = int(row["token_type_ids"].argmax())
        passages = []
        start = 0
        for sample_id, length in zip(samples, row["seq_lengths"].tolist() if packed else [real], strict=True):
            shown = slice(start, start + min(length, most or length))
            tokens = list(self._tokens(ids[shown].tolist(), marked[shown].tolist()))
            passages.append(Passage(sample_id, *self._dataset.source(sample_id), tokens, start + length - shown.stop))
            start += length
        return DecodedRow(number, len(ids), len(ids) - real, trained, values, passages)

    def _tokens(self, ids: list[int], marked: list[bool]) -> Iterator[Token]:
        """A token's text is what it adds to the one before: decoders drop a first space, and join word pieces."""
        decode, specials = self._engine.decode, self._engine.special_tokens
        before = start = 0
        while start < len(ids):
            end = start + 1
            if (text := specials.get(ids[start])) is None:
                ends = range(end, min(start + _LONGEST_RUN, len(ids)) + 1)
                end = next((stop for stop in ends if not decode(ids[start:stop]).endswith("\ufffd")), end)
                context, text = decode(ids[before:start]), decode(ids[before:end])
                text = text[len(context) :] if text.startswith(context) else decode(ids[start:end])
            yield Token(ids[start:end], text, ids[start] in specials, marked[start])
            before, start = start, end
