import json

import pytest
import zstandard

from streamtok.errors import InputError, UsageError
from tests.rows.support import bare, converted, each, flat, needs_oracle, oracle, token, windows_of
from tests.support import FAMILIES, ids_of, shared_data, texts

PAIR = {"field": "question", "pair_field": "context"}
PAD = {
    "bytelevel": "<|endoftext|>",
    "roberta": "<pad>",
    "wordpiece": "[PAD]",
    "unigram": "<pad>",
    "llama3": "<|eot_id|>",
}


def pairs(count=40, question_words=3):
    questions, contexts = texts(count, 1, question_words), texts(count, 2, 60)
    return [{"question": q, "context": c} for q, c in zip([*questions, "a"], [*contexts, ""], strict=True)]


def oracle_rows(reference, inputs):
    encodings = enumerate(reference.encode_batch(inputs))
    return [(number, window) for number, first in encodings for window in (first, *first.overflowing)]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_row_is_the_ids_of_its_sample(tmp_path, name):
    samples = [*texts(30), ""]
    rows, _ = converted(tmp_path, samples, name)
    assert rows == [{"input_ids": ids_of(text, name), "sample_id": n} for n, text in enumerate(samples)]
    rows, _ = converted(tmp_path, pairs(), name, **PAIR)
    assert each(rows) == [ids_of(pair["question"], name, pair["context"]) for pair in pairs()]


@pytest.mark.parametrize(("length", "stride"), [(3, 0), (16, 0), (16, 5), (16, 13)])
def test_windows_overlap_by_the_stride_and_each_has_the_special_tokens(tmp_path, length, stride):
    samples = [*texts(30), ""]
    rows, report = converted(tmp_path, samples, max_length=length, stride=stride, pad=True, task_size=700)
    expected = []
    for number, text in enumerate(samples):
        for window, ids in enumerate(windows_of(bare(text), length - 2, stride)):
            missing = length - 2 - len(ids)
            ids = [token("<s>"), *ids, token("</s>")]
            mask = [1] * len(ids) + [0] * missing
            ids += [token("<pad>")] * missing
            expected.append({"input_ids": ids, "sample_id": number, "window": window, "attention_mask": mask})
    assert rows == expected
    assert report.counts.get("pad_tokens", 0) == flat(rows, "attention_mask").count(0)


def test_each_window_of_a_pair_repeats_the_first_text_and_the_kept_columns(tmp_path):
    records = [pair | {"id": f"q{n}"} for n, pair in enumerate(pairs())]
    rows, _ = converted(tmp_path, records, "wordpiece", **PAIR, max_length=40, stride=7, keep="id")
    cls, sep = token("[CLS]", "wordpiece"), token("[SEP]", "wordpiece")
    expected = []
    for record in records:
        head = [cls, *bare(record["question"], "wordpiece"), sep]
        for ids in windows_of(bare(record["context"], "wordpiece"), 39 - len(head), 7):
            expected.append(([*head, *ids, sep], [0] * len(head) + [1] * (len(ids) + 1), record["id"]))
    assert [(row["input_ids"], row["token_type_ids"], row["id"]) for row in rows] == expected


@pytest.mark.parametrize("length", [9, 30, 31])
def test_truncation_takes_from_the_longer_text_and_counts_what_it_takes(tmp_path, length):
    records = pairs(question_words=30)
    rows, report = converted(tmp_path, records, **PAIR, max_length=length, truncate=True)
    start, end, whole = token("<s>"), token("</s>"), 0
    for row, record in zip(rows, records, strict=True):
        first, second = bare(record["question"]), bare(record["context"])
        whole += len(first) + len(second) + 4
        shorter, longer = (second, first) if len(first) > len(second) else (first, second)
        while len(first) + len(second) + 4 > length:
            (longer if len(longer) > len(shorter) else shorter).pop()
        assert row["input_ids"] == [start, *first, end, end, *second, end]
    assert report.tokens + report.counts["truncated_tokens"] == whole


@needs_oracle
@pytest.mark.parametrize("name", PAD)
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("options", [{"stride": 0}, {"stride": 9}, {"truncate": True}])
def test_windows_truncation_and_padding_equal_those_of_tokenizers(tmp_path, name, paired, options):
    truncate = "truncate" in options
    records, reference = pairs(question_words=30 if truncate else 2), oracle(name)
    strategy = "only_second" if paired and not truncate else "longest_first"
    reference.enable_truncation(45, stride=options.get("stride", 0), strategy=strategy)
    reference.enable_padding(length=45, pad_id=token(PAD[name], name))
    inputs = [(record["question"], record["context"]) if paired else record["context"] for record in records]
    expected = list(enumerate(reference.encode_batch(inputs))) if truncate else oracle_rows(reference, inputs)
    fields = PAIR if paired else {"field": "context"}
    rows, _ = converted(tmp_path, records, name, **fields, **options, max_length=45, pad=True, pad_token=PAD[name])
    assert each(rows) == [window.ids for _, window in expected]
    assert each(rows, "sample_id") == [number for number, _ in expected]
    assert each(rows, "attention_mask") == [window.attention_mask for _, window in expected]
    # In windows after the first, `tokenizers` ignores a template that gives the second text type 0.
    for row, (_, window) in zip(rows, expected, strict=True):
        if paired and not (name == "unigram" and row.get("window")):
            assert row["token_type_ids"] == window.type_ids


@needs_oracle
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_the_windows_of_xquad_equal_those_of_tokenizers(tmp_path, name):
    path = shared_data("tasks/xquad-en.jsonl.zst")
    with zstandard.open(path, "rt", encoding="utf-8") as lines:
        inputs = [(record["question"], record["context"]) for record in map(json.loads, lines)]
    reference = oracle(name)
    reference.enable_truncation(200, stride=50, strategy="only_second")
    rows, _ = converted(tmp_path, [path], name, **PAIR, max_length=200, stride=50)
    expected = [(number, window.ids, window.type_ids) for number, window in oracle_rows(reference, inputs)]
    assert [(row["sample_id"], row["input_ids"], row["token_type_ids"]) for row in rows] == expected


@pytest.mark.parametrize(("workers", "task_size"), [(0, 1), (0, 500), (0, 10**6), (1, 1), (2, 500), (3, 1), (8, 1)])
def test_three_pairs_are_samples_0_1_and_2_with_any_workers_and_task_size(tmp_path, workers, task_size):
    records = [{"question": "where?", "context": "the river of memory " * 15}] * 3
    rows, _ = converted(tmp_path, records, **PAIR, max_length=40, stride=8, workers=workers, task_size=task_size)
    count = len(windows_of(bare(records[0]["context"]), 36 - len(bare("where?")), 8))
    assert count > 1
    assert [(row["sample_id"], row["window"]) for row in rows] == [(n, w) for n in range(3) for w in range(count)]


def test_rows_that_dwarf_their_text_are_built_in_batches_without_a_seam(tmp_path):
    samples = texts(600, words=4)
    rows, _ = converted(tmp_path, samples, max_length=1000, pad=True, workers=1)
    assert each(rows) == [(ids_of(text, "roberta") + [token("<pad>")] * 1000)[:1000] for text in samples]


def test_eos_ends_each_sample_once(tmp_path):
    eos, word = token("<|endoftext|>", "bytelevel"), bare("river", "bytelevel")
    rows, _ = converted(tmp_path, ["river", "river<|endoftext|>", ""], "bytelevel", eos=True)
    assert each(rows) == [[*word, eos], [*word, eos], [eos]]
    rows, _ = converted(tmp_path, ["river"], eos=True)
    assert each(rows) == [ids_of("river", "roberta")]


def test_eos_ends_the_last_window_only_and_survives_truncation(tmp_path):
    text, eos = "the river of memory " * 9, token("<|endoftext|>", "bytelevel")
    rows, _ = converted(tmp_path, [text], "bytelevel", eos=True, max_length=8, stride=2)
    assert each(rows) == windows_of([*bare(text, "bytelevel"), eos], 8, 2)
    rows, report = converted(tmp_path, [text], "bytelevel", eos=True, max_length=8, truncate=True)
    assert each(rows) == [[*bare(text, "bytelevel")[:7], eos]]
    assert report.counts["truncated_tokens"] == len(bare(text, "bytelevel")) - 7


def test_no_special_tokens_leaves_out_what_the_post_processor_adds(tmp_path):
    rows, _ = converted(tmp_path, pairs(), **PAIR, no_special_tokens=True)
    assert each(rows) == [bare(pair["question"]) + bare(pair["context"]) for pair in pairs()]
    rows, _ = converted(tmp_path, ["river"], no_special_tokens=True, eos=True)
    assert each(rows) == [[*bare("river"), token("</s>")]]


def test_special_text_is_matched_or_literal_and_counted_either_way(tmp_path):
    samples = ["plain", "random text</s>", "<mask> and <s>"]
    matched, report = converted(tmp_path, samples, no_special_tokens=True)
    assert matched[1]["input_ids"][-1] == token("</s>")
    literal, literal_report = converted(tmp_path, samples, no_special_tokens=True, special_text="literal")
    assert not {token("</s>"), token("<s>"), token("<mask>")} & set(flat(literal))
    assert report.counts["special_text_samples"] == literal_report.counts["special_text_samples"] == 2


@pytest.mark.parametrize(("length", "stride", "message"), [(10, 8, "stride below 8"), (2, 0, "no room")])
def test_an_impossible_stride_is_refused_before_anything_is_read(tmp_path, length, stride, message):
    with pytest.raises(UsageError, match=message):
        converted(tmp_path, ["a"], max_length=length, stride=stride)


def test_a_first_text_that_leaves_the_windows_no_room_is_a_bad_record(tmp_path):
    good = {"question": "a", "context": "the river " * 30, "id": 1}
    records = [good, good | {"question": "why " * 20, "id": 2}, good | {"id": 3}]
    with pytest.raises(InputError, match=r"line 2: the first text takes"):
        converted(tmp_path, records, **PAIR, max_length=24, stride=8)
    rows, report = converted(tmp_path, records, **PAIR, max_length=24, stride=8, on_error="skip", keep="id")
    assert ({(row["sample_id"], row["id"]) for row in rows}, report.rejected) == ({(0, 1), (2, 3)}, 1)
