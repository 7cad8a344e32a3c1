"""Chat records to tokens, with the ones to train on marked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamtok.encode.cuts import UncuttableError
from streamtok.errors import UsageError
from streamtok.options import Content
from streamtok.ragged import Array, Ragged, offsets_of
from streamtok.rows.conversation import BadConversation, read_conversation
from streamtok.rows.template import ChatTemplate
from streamtok.rows.turns import Span, Turns

if TYPE_CHECKING:
    from streamtok.encode.encoder import Encoder
    from streamtok.encode.offsets import Tracer

_BATCH_BYTES = 1 << 18  # of rendered text, which a template can make many times longer than its records
_SURROGATE = re.compile("[\ud800-\udfff]")


class Chats(NamedTuple):
    ids: Ragged  # none for a bad record
    trained: Array  # for each token
    lost: Array  # whether each record's tokens could not be traced to its text
    special: Array  # whether a message of each record holds special-token text
    bad: dict[int, str]
    replaced_surrogates: int

    def ended_with(self, eos_id: int) -> Chats:
        """An end token that follows the assistant's turn directly is trained on: it is how a model learns to stop."""
        ends, lacking = self.ids.offsets[1:], self.ids.lengths > 0
        lasts = ends[lacking] - 1
        lacking[lacking] = self.trained[lasts] & (self.ids.values[lasts] != eos_id)
        ids = Ragged(np.insert(self.ids.values, ends[lacking], eos_id), self.ids.offsets + offsets_of(lacking))
        return self._replace(ids=ids, trained=np.insert(self.trained, ends[lacking], True))


class ChatEncoder:
    def __init__(self, content: Content, encoder: Encoder, tracer: Tracer) -> None:
        self._encoder, self._tracer = encoder, tracer
        self._field = None if content.field == Content.field else content.field
        config = encoder.spec.config
        source = config.get("chat_template") if content.chat_template is None else content.chat_template
        if not isinstance(source, str):
            raise UsageError(f"Tokenizer {encoder.spec.name} has no chat template. Pass --chat-template FILE.")
        self._turns = self._tool_turns = _turns_of(source, encoder)
        if content.chat_template is None and isinstance(config.get("tool_use_template"), str):
            self._tool_turns = _turns_of(config["tool_use_template"], encoder)
        self._special_text = re.compile("|".join(map(re.escape, encoder.engine.special_tokens.values())) or "(?!)")

    def encode(self, records: Sequence[dict[str, Any]]) -> Chats:
        special, bad, replaced = np.zeros(len(records), bool), {}, 0
        texts: list[bytes] = []
        spans: list[list[Span]] = []
        parts, size = [], 0
        for index, record in enumerate(records):
            try:
                text, trained, holds_special = self._render(record)
                if holds_special:
                    special[index] = True
            except BadConversation as problem:
                text, trained, bad[index] = "", [], str(problem)
            try:
                texts.append(text.encode())
            except UnicodeEncodeError:
                text, count = _SURROGATE.subn("\ufffd", text)
                texts.append(text.encode())
                replaced += count
            spans.append(trained)
            size += len(text)
            del text  # which may be megabytes
            if size >= _BATCH_BYTES:
                parts.append(self._tokens(texts, spans, index + 1 - len(texts)))
                texts, spans, size = [], [], 0
        parts.append(self._tokens(texts, spans, len(records) - len(texts)))
        ids, trained_parts, lost = zip(*parts, strict=True)
        return Chats(Ragged.join(ids), np.concatenate(trained_parts), np.concatenate(lost), special, bad, replaced)

    def _render(self, record: dict[str, Any]) -> tuple[str, list[Span], bool]:
        conversation = read_conversation(record, self._field)
        text, spans = (self._turns if conversation.tools is None else self._tool_turns).render(conversation)
        if not spans:
            raise BadConversation("the conversation has no turn of the assistant to train on. Mend the record")
        for message in conversation.messages:
            if self._special_text.search(str(message.get("content"))):
                return text, spans, True
        return text, spans, False

    def _tokens(self, encoded: list[bytes], spans: list[list[Span]], first: int) -> tuple[Ragged, Array, Array]:
        texts = Ragged.from_bytes(encoded)
        encoded.clear()
        try:
            ids = self._encoder.encode(texts).ids
        except UncuttableError as error:
            error.index += first
            raise
        flat = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), np.int64).reshape(-1, 2)
        return ids, *self._tracer.overlapping(texts, ids, Ragged.from_lengths(flat, list(map(len, spans))))


def _turns_of(source: str, encoder: Encoder) -> Turns:
    spec = encoder.spec
    tokens = {name: text for name, text in spec.config.items() if name.endswith("_token")}
    template = ChatTemplate(source, tokens)
    if missing := ({"bos_token", "eos_token"} & template.needs) - tokens.keys():
        raise UsageError(
            f"The chat template writes {min(missing)}, and the files of tokenizer {spec.name} name none. "
            "Name it in tokenizer_config.json, or write the token itself in the template."
        )
    added = [token["content"] for token in spec.document()["added_tokens"]]
    return Turns(template, added, tokens.get("eos_token", ""))
