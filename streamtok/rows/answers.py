"""Extractive question answering: from an answer's characters to its tokens."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamtok.ragged import Array, Ragged

_NONE = (-1, -1)
_UNREACHABLE = (0, 1 << 31)  # an answer that the tokenizer dropped is in no window
_SHAPE = 'the answers are not {"text": [...], "answer_start": [...]} or a list of {"text", "answer_start"}. Mend them'


class _BadAnswer(Exception):
    pass


def locate_answers(values: Sequence[Any], contexts: Ragged, spans: Ragged) -> tuple[Array, dict[int, str]]:
    """The first and last token of each sample's first answer, and the reason for each bad sample."""
    starts, ends = spans.values[:, 0].data, spans.values[:, 1].data
    text, text_offsets, offsets = contexts.values.data, contexts.offsets.tolist(), spans.offsets.tolist()
    found, bad = [_NONE] * len(values), {}
    for index, value in enumerate(values):
        try:
            answer = _first_answer(value, str(text[text_offsets[index] : text_offsets[index + 1]], "utf-8"))
        except _BadAnswer as problem:
            bad[index] = str(problem)
            continue
        if answer:
            (start, end), low, high = answer, offsets[index], offsets[index + 1]
            touched = range(bisect_right(ends, start, low, high), bisect_left(starts, end, low, high))
            if not touched:
                found[index] = _UNREACHABLE
                continue
            # Where a character is several tokens, the usual recipe takes the innermost of them.
            first = max(bisect_right(starts, start, low, high) - 1, touched[0]) - low
            last = min(bisect_left(ends, end, low, high), touched[-1]) - low
            found[index] = (first, last) if first <= last else (last, first)
    return np.array(found, np.int64).reshape(-1, 2), bad


def _first_answer(value: Any, context: str) -> tuple[int, int] | None:
    """Its characters, without whitespace at the edges. Every answer must be where it says."""
    first = None
    for text, start in _answers(value):
        if not isinstance(text, str) or type(start) is not int:
            raise _BadAnswer(_SHAPE)
        if text and (start < 0 or not context.startswith(text, start)):
            there = context[start : start + min(len(text), 60)] if start >= 0 else ""
            raise _BadAnswer(
                f"the answer {text[:60]!r} is not at character {start} of the context, which has {there!r} there. "
                "Mend its answer_start"
            )
        if first is None and text.strip():
            first = start + len(text) - len(text.lstrip()), start + len(text.rstrip())
    return first


def _answers(value: Any) -> list[tuple[Any, Any]]:
    try:
        if value is None or isinstance(value, list):
            return [(answer["text"], answer["answer_start"]) for answer in value or ()]
        texts, starts = value["text"], value["answer_start"]
        return list(zip(texts, starts, strict=True)) if isinstance(texts, list) else [(texts, starts)]
    except (KeyError, TypeError, ValueError):
        raise _BadAnswer(_SHAPE) from None
