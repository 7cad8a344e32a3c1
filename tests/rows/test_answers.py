import json
import random

import pytest
import zstandard

from streamtok.errors import InputError
from tests.rows.support import converted, each, needs_oracle, oracle, without_edge_whitespace
from tests.support import shared_data, texts

QA = {"field": "question", "pair_field": "context", "answers_field": "answers", "offsets": True}


def question(context, start, end):
    return {"question": "why", "context": context, "answers": {"text": [context[start:end]], "answer_start": [start]}}


def questions(count=60):
    rng, records = random.Random(0), []
    for _ in range(count):
        words = rng.choices(["the", "river", "Naïve", "1984", "of", "memory,", "(shard)"], k=rng.randrange(1, 40))
        first = rng.randrange(len(words))
        start = sum(map(len, words[:first])) + first
        records.append(question(" ".join(words), start, start + len(" ".join(words[first:][: rng.randrange(1, 6)]))))
    return records


def recipe_positions(context, spans, answers):
    """As the Hugging Face recipe has it. `context` are the places of the context's tokens."""
    start = answers["answer_start"][0]
    end = start + len(answers["text"][0])
    if spans[context[0]][0] > start or spans[context[-1]][1] < end:
        return 0, 0
    return max(at for at in context if spans[at][0] <= start), min(at for at in context if spans[at][1] >= end)


def positions(rows):
    return [(row["start_positions"], row["end_positions"]) for row in rows]


def assert_equal_to_the_recipe(rows, records, name, length, stride):
    reference = oracle(name)
    reference.enable_truncation(length, stride=stride, strategy="only_second")
    encodings = reference.encode_batch([(record["question"], record["context"]) for record in records])
    windows = [(r, w) for r, first in zip(records, encodings, strict=True) for w in (first, *first.overflowing)]
    for row, (record, window) in zip(rows, windows, strict=True):
        context = [at for at, sequence in enumerate(window.sequence_ids) if sequence == 1]
        assert row["input_ids"][: sum(row["attention_mask"])] == window.ids
        assert positions([row]) == [recipe_positions(context, window.offsets, record["answers"])]
        assert [at for at, span in enumerate(row["offset_mapping"]) if span != [-1, -1]] == context
        ours, theirs = (
            [without_edge_whitespace(record["context"], *spans[at]) for at in context]
            for spans in (row["offset_mapping"], window.offsets)
        )
        assert ours == theirs


@pytest.mark.parametrize("name", ["roberta", "wordpiece", "sentencepiece", "unigram"])
@pytest.mark.parametrize("options", [{"stride": 0}, {"stride": 6, "pad": True}, {"truncate": True}])
def test_positions_point_at_the_answer_or_at_cls_and_the_report_counts_both(tmp_path, name, options):
    records = questions()
    rows, report = converted(tmp_path, records, name, **QA, **options, max_length=28, pad_token="a", task_size=900)
    answered = set()
    for row, (start, end) in zip(rows, positions(rows), strict=True):
        record, spans = records[row["sample_id"]], row["offset_mapping"]
        context = [at for at, span in enumerate(spans) if span != [-1, -1]]
        if (start, end) != (0, 0):
            answered.add(row["sample_id"])
            assert record["context"][spans[start][0] : spans[end][1]] == record["answers"]["text"][0]
        else:
            assert recipe_positions(context, spans, record["answers"]) == (0, 0) or name == "unigram"
    assert report.counts.get("answers_in_no_window", 0) == len(records) - len(answered) < len(records)
    assert "answers_in_no_window" in report.counts or options.get("stride")
    assert report.counts["windows_without_answer"] == positions(rows).count((0, 0))


@needs_oracle
@pytest.mark.parametrize("name", ["roberta", "wordpiece"])
def test_rows_and_positions_equal_those_of_the_usual_recipe(tmp_path, name):
    rows, _ = converted(tmp_path, questions(), name, **QA, max_length=28, stride=9, pad=True)
    assert_equal_to_the_recipe(rows, questions(), name, 28, 9)


@needs_oracle
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "deepset/tinyroberta-squad2"])
@pytest.mark.parametrize(("length", "stride"), [(384, 128), (96, 16)])
def test_xquad_equals_the_usual_recipe(tmp_path, name, length, stride):
    path = shared_data("tasks/xquad-en.jsonl.zst")
    with zstandard.open(path, "rt", encoding="utf-8") as lines:
        records = list(map(json.loads, lines))
    rows, _ = converted(tmp_path, [path], name, **QA, max_length=length, stride=stride, pad=True)
    assert_equal_to_the_recipe(rows, records, name, length, stride)


def test_every_usual_shape_of_answers_is_read(tmp_path):
    answer = {"text": "river", "answer_start": 4}
    shapes = [answer, [answer, {"text": "the", "answer_start": 0}], {"text": [" river "], "answer_start": [3]}]
    shapes += [[], {"text": [], "answer_start": []}, None]
    records = [{"question": "why", "context": "the river of", "answers": answers} for answers in shapes]
    rows, report = converted(tmp_path, records, **QA)
    (start, end), spans = positions(rows)[0], rows[0]["offset_mapping"]
    assert (spans[start][0], spans[end][1]) == (4, 9)
    assert positions(rows) == [(start, end)] * 3 + [(0, 0)] * 3
    assert (report.counts["unanswerable_samples"], report.counts.get("answers_in_no_window")) == (3, None)


def test_the_nested_squad_file_gives_the_rows_of_one_record_a_line(tmp_path):
    records = [record | {"id": f"q{n}"} for n, record in enumerate(questions(6))]
    paragraphs = []
    for record in records:
        answers = [{key: values[0] for key, values in record["answers"].items()}]
        qas = [{"id": record["id"], "question": record["question"], "answers": answers}]
        paragraphs.append({"context": record["context"], "qas": qas})
    path = tmp_path / "squad.json"
    path.write_text(json.dumps({"version": "1.1", "data": [{"title": "Rivers", "paragraphs": paragraphs}]}))
    options = QA | {"max_length": 28, "stride": 9, "keep": "id"}
    assert converted(tmp_path, [path], **options)[0] == converted(tmp_path, records, **options)[0]


def test_an_answer_of_one_character_in_several_tokens_starts_before_it_ends(tmp_path):
    rows, _ = converted(tmp_path, [question("a☃b", 1, 2)], **QA)
    ((start, end),) = positions(rows)
    assert rows[0]["offset_mapping"][start : end + 1] == [[1, 2]] * 3


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"text": ["river"], "answer_start": [3]}, "'river' is not at character 3 of the context, which has ' rive'"),
        ({"text": ["river"], "answer_start": [-5]}, "not at character -5"),
        ({"text": ["the", "river"], "answer_start": [0, 10**30]}, "not at character 1000"),
        ({"text": ["the"], "answer_start": []}, "the answers are not"),
        ({"text": ["the"], "answer_start": ["0"]}, "the answers are not"),
        (["the"], "the answers are not"),
        ("the", "the answers are not"),
    ],
)
def test_an_answer_that_is_not_where_it_says_is_a_bad_record(tmp_path, answers, message):
    good = question("the river", 4, 9)
    records = [good, good | {"answers": answers}, good]
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        converted(tmp_path, records, **QA)
    rows, _ = converted(tmp_path, records, **QA, on_error="skip")
    assert rows == [rows[0], rows[0] | {"sample_id": 2}]


def test_each_window_has_the_offsets_of_its_own_tokens_and_marks_the_rest(tmp_path):
    whole, _ = converted(tmp_path, texts(20), offsets=True, no_special_tokens=True)
    rows, _ = converted(tmp_path, texts(20), offsets=True, max_length=12, stride=3, pad=True)
    for row, spans in zip(rows, each(rows, "offset_mapping"), strict=True):
        own = whole[row["sample_id"]]["offset_mapping"][7 * row["window"] :][:10]
        assert spans == [[-1, -1], *own] + [[-1, -1]] * (11 - len(own))
