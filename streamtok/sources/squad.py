"""The original SQuAD layout: articles hold paragraphs, which hold questions. Each question is a record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamtok.ragged import Array
from streamtok.samples import Samples
from streamtok.sources.chunks import Parsing
from streamtok.sources.fields import BadRecord, Unchecked, samples_from_records

TEXT_A_BYTE = 3  # roughly: each question repeats its paragraph


def parse_articles(articles: Sequence[Any], lines: Array, line_count: int, parsing: Parsing) -> Samples:
    questions = list(map(_questions, articles))
    records = [record for each in questions for record in each]
    lines = np.repeat(lines, np.fromiter(map(len, questions), np.int64))
    samples = samples_from_records(records, lines, line_count, parsing)
    for number, reason in samples.bad.items():
        if isinstance(records[number], dict) and "id" in records[number]:  # the whole file may be on one line
            samples.bad[number] = f"question {records[number]['id']!a:.60}: {reason}"
    return samples


def _questions(article: Any) -> list[Any]:
    if isinstance(article, BadRecord):
        return [article]
    try:
        records = [
            {**question, "title": article.get("title"), "context": paragraph.get("context"), **_answers(question)}
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (AttributeError, LookupError, TypeError):
        return [BadRecord('the article is not "paragraphs", each with a list of questions as "qas". Mend it')]
    return list(map(Unchecked, records)) if isinstance(article, Unchecked) else records


def _answers(question: dict[str, Any]) -> dict[str, Any]:
    """As parallel lists, which is how flat copies of these files have them."""
    answers = question.get("answers", [])
    if not (isinstance(answers, list) and all(isinstance(answer, dict) for answer in answers)):
        return {}
    return {"answers": {name: [answer.get(name) for answer in answers] for name in ("text", "answer_start")}}
