"""A worker's step from parsed samples to rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamtok.columns import flat_column
from streamtok.encode.cuts import UncuttableError
from streamtok.ragged import Array, Ragged
from streamtok.rows.answers import locate_answers
from streamtok.rows.long import Piece
from streamtok.rows.recipe import Recipe
from streamtok.rows.shape import BATCH_BYTES, Notes, Rows, crowded_pairs, lengths_with_eos
from streamtok.samples import Samples

if TYPE_CHECKING:
    from streamtok.encode.encoder import Encoded, Encoder

_CONTROL_ID = "this tokenizer turns the special-token text here into a control id even with --special-text literal"
_CONTROL_ID += ". Mend the record"
_UNTRACEABLE = "this tokenizer's tokens cannot be traced back to the characters of this text. Mend the record"
_NOTHING_TO_LEARN = "no token of an assistant's turn is left to train on. Mend the record"


@dataclass
class Made:
    """`sample_id` holds each record's number within the task, until the run loop renumbers it."""

    rows: Iterable[pa.RecordBatch] = ()
    piece: Piece | None = None  # instead of rows, for part of a long sample
    bad: dict[int, str] = field(default_factory=dict)  # by record number
    tally: dict[str, int] = field(default_factory=dict)


@dataclass
class _Draft:
    """The tokens of a task's samples, and what is known of them."""

    numbers: Array
    kept: pa.RecordBatch | None
    text: Ragged
    first: Ragged | None
    special: Array
    notes: Notes
    bad: dict[int, str] = field(default_factory=dict)  # by record number
    tally: dict[str, int] = field(default_factory=dict)

    def reject(self, reasons: dict[int, str]) -> None:
        """Take out the samples at these places."""
        if not reasons:
            return
        self.bad |= {int(self.numbers[index]): reason for index, reason in reasons.items()}
        good = np.delete(np.arange(len(self.numbers)), list(reasons))
        spans, trained, answers = self.notes
        self.notes = Notes(
            None if spans is None else Ragged(spans, self.text.offsets).take(good).values,
            None if trained is None else Ragged(trained, self.text.offsets).take(good).values,
            None if answers is None else answers[good],
        )
        self.numbers, self.special, self.text = self.numbers[good], self.special[good], self.text.take(good)
        self.first = None if self.first is None else self.first.take(good)
        self.kept = None if self.kept is None else self.kept.take(flat_column(good))

    def rows(self, recipe: Recipe) -> Rows:
        return Rows(recipe, self.numbers, self.text, self.first, self.kept, notes=self.notes)


class RowMaker:
    """An `UncuttableError` from here has the record's number as its index."""

    def __init__(self, recipe: Recipe, encoder: Encoder) -> None:
        self._recipe = recipe
        self._encoder = encoder
        content = recipe.content
        if content.chat or content.offsets or content.answers_field:
            from streamtok.encode.offsets import Tracer

            self._tracer = Tracer(encoder)
        if content.chat:
            from streamtok.rows.chat import ChatEncoder

            self._chat = ChatEncoder(content, encoder, self._tracer)

    def make(self, samples: Samples) -> Made:
        try:
            draft = self._draft_chat(samples) if self._recipe.content.chat else self._draft_texts(samples)
        except UncuttableError as error:
            error.index = int(samples.numbers[error.index])
            raise
        rows, tally = draft.rows(self._recipe), draft.tally
        if draft.notes.trained is not None:
            trained = rows.trained_counts()
            tally["trained_tokens"] = int(trained.sum())
            if not trained.all():
                cut = (
                    f"cut to {self._recipe.max_length} tokens, it has nothing of an assistant's turn. Allow longer rows"
                )
                reason = cut if self._recipe.content.truncate else _NOTHING_TO_LEARN
                draft.reject(_flagged(trained == 0, reason))
                rows = draft.rows(self._recipe)
        if draft.notes.answers is not None:
            tally["unanswerable_samples"] = int((draft.notes.answers[:, 0] < 0).sum())
        tally |= rows.tally | {"special_text_samples": int(draft.special.sum())}
        # Rows that dwarf their text are left for the receiver to build, a batch at a time.
        text_bytes = sum(len(text.values) for text in (samples.text, samples.pair) if text is not None)
        small = rows.size <= BATCH_BYTES + 4 * text_bytes
        return Made(list(rows) if small else rows, bad=draft.bad, tally=tally)

    def make_piece(self, samples: Samples, *, opens: bool, closes: bool) -> Made:
        if samples.bad or samples.text is None or len(samples) == 0:
            return Made()
        encoded = self._encoder.encode(samples.text, continues=not opens)
        if encoded.bad[0]:
            return Made(bad={0: _CONTROL_ID})
        piece = Piece(encoded.ids.values, opens, closes, bool(encoded.special[0]))
        if self._recipe.content.offsets:
            spans, lost = self._tracer.spans(samples.text, encoded.ids)
            if lost[0]:
                return Made(bad={0: _UNTRACEABLE})
            piece = piece._replace(spans=spans, characters=len(str(samples.text.values.data, "utf-8")))
        return Made(piece=piece)

    def _draft_texts(self, samples: Samples) -> _Draft:
        content = self._recipe.content
        texts = [text for text in (samples.text, samples.pair) if text is not None]
        encoded: list[Encoded] = [self._encoder.encode(text) for text in texts]
        ids, first = encoded[-1].ids, encoded[0].ids if len(texts) == 2 else None
        bad = {} if first is None else crowded_pairs(self._recipe, first, ids)
        spans = answers = None
        if content.offsets or content.answers_field:
            spans, lost = self._tracer.spans(texts[-1], ids)
            bad |= _flagged(lost, _UNTRACEABLE)
            if content.answers_field:
                answers, misplaced = locate_answers(samples.values or [], texts[-1], Ragged(spans, ids.offsets))
                bad |= misplaced
        notes = Notes(spans if content.offsets else None, None, answers)
        draft = _Draft(samples.numbers, samples.kept, ids, first, encoded[0].special | encoded[-1].special, notes)
        draft.reject(bad | _flagged(encoded[0].bad | encoded[-1].bad, _CONTROL_ID))
        return draft

    def _draft_chat(self, samples: Samples) -> _Draft:
        content = self._recipe.content
        chats = self._chat.encode(samples.values or [])
        if self._recipe.text_eos is not None:
            chats = chats.ended_with(self._recipe.text_eos)
        bad = _flagged(chats.lost, _UNTRACEABLE)
        if (limit := content.max_length or content.pack) and not content.truncate:
            option = "--pack" if content.pack else "--max-length"
            lengths = lengths_with_eos(chats.ids, self._recipe)
            bad |= {
                index: f"the conversation has {lengths[index]:,} tokens, and a row holds {limit:,}. "
                f"Raise {option} or pass --truncate"
                for index in np.flatnonzero(lengths > limit).tolist()
            }
        draft = _Draft(samples.numbers, samples.kept, chats.ids, None, chats.special, Notes(trained=chats.trained))
        draft.reject(bad | chats.bad)
        draft.tally["replaced_surrogates"] = chats.replaced_surrogates
        return draft


def _flagged(flags: Array, reason: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(flags).tolist(), reason)
