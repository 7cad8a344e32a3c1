import json
import random

import pytest

from streamtok.errors import InputError
from streamtok.sources import json_records
from tests.sources.helpers import Bad, jsonl, put, read, texts_in

PADDING = [{"text": "padding " * 20}] * 60  # enough for the shortcut to be tried


def among_padding(tmp_path, line, **options):
    """What one line gives. It must be the same alone, where the shortcut is not tried."""
    (alone,) = texts_in(tmp_path / "a.jsonl", b'{"text": "x"}\n' + line, **options)[1:]
    (padded,) = texts_in(tmp_path / "a.jsonl", jsonl(PADDING) + line, **options)[len(PADDING) :]
    assert padded == (Bad(len(PADDING) + 1, alone.reason) if isinstance(alone, Bad) else alone)
    return alone


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (b'{"text": ""}', ""),
        (b' {"text": "a"} \r\n\n  \n', "a"),
        (b'\xef\xbb\xbf{"text": "a"}', "a"),
        (b'{"score": NaN, "low": -Infinity, "text": "a"}', "a"),
        (b'{"id": 1%s, "far": 1e999, "text": "a"}' % (b"0" * 5000), "a"),
        (b'{"late": {"x": [1, "mixed", null]}, "text": "a"}', "a"),
        (b'{"text": "old", "text": "a"}', "a"),
        (b'{"other": "\\udc00", "text": "\\ud83d\\ude42"}', "🙂"),
        (b'{"text": "a\\ud800"}', "a\ufffd"),
        (b'{"text": "%s"}' % (b"[{\\n" * 2000), "[{\n" * 2000),
    ],
    ids=range(10),
)
def test_ordinary_lines_are_read(tmp_path, line, text):
    assert among_padding(tmp_path, line) == text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": null}', "is null"),
        (b'{"text": 7}', "is a number"),
        (b'{"text": ["a", "b"]}', "is a list"),
        (b'{"id": 1, "body": "words"}', 'no field "text" (it has "id", "body"). Pass --field body'),
        (b'"text"', "is text, not an object"),
        (b'{"text": "a"}{"text": "b"}', "not valid JSON"),
        (b'{"other": none, "text": "a"}', "not valid JSON"),
        (b'{"text": "a', "not valid JSON"),
        (b'{"text": "a\tb"}', "not valid JSON"),
        (b'{"text": "caf\xe9"}', "--encoding"),
        (b'{"other": "caf\xe9", "text": "a"}', "--encoding"),
        (b'{"text": "a", "deep": %s%s}' % (b"[" * 250, b"]" * 250), "nested"),
        (b'{"text": "a", "deep": %s%s}' % (b"[" * 300_000, b"]" * 300_000), "nested"),
    ],
    ids=range(13),
)
def test_bad_lines_give_their_cause(tmp_path, line, cause):
    assert cause in among_padding(tmp_path, line).reason


def test_lone_surrogates_are_counted_in_texts_and_in_whole_records(tmp_path):
    path = put(tmp_path / "a.jsonl", jsonl([{"text": "a\ud800\ud800", "messages": [{"content": "\udc00"}]}]))
    assert read(path).tally["replaced_surrogates"] == 2
    whole = read(path, chat=True)
    assert whole.values == [{"text": "a\ufffd\ufffd", "messages": [{"content": "\ufffd"}]}]
    assert whole.tally["replaced_surrogates"] == 3


def test_a_field_is_a_dotted_path_or_a_name_with_dots(tmp_path):
    records = [{"meta": {"body": "nested"}}] * 400 + [{"meta.body": "flat"}, {"meta": None}]
    *good, bad = texts_in(tmp_path / "a.jsonl", jsonl(records), field="meta.body", task_bytes=10_000)
    assert good == ["nested"] * 400 + ["flat"]
    assert bad.line == 402


def random_value(rng, depth=0):
    text = "".join(rng.choices(['"', "\\", "\\", ",", "[", "]", "{", "}", "a", "é", "\n", "🙂"], k=rng.randrange(8)))
    if depth == 3:
        return text
    inner = [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return rng.choice([text, text, 1.5, -3, None, True, inner, dict(zip("xy", inner, strict=False))])


def mutated(rng, data):
    at = rng.randrange(len(data))
    junk = [
        b'"',
        b"\\",
        b",",
        b"}",
        b"{",
        b"]",
        b"[",
        b"\n",
        b"\xff",
        b"\0",
        b"\f",
        b"NaN",
        b"0",
        b"e",
        b"\\ud800",
        b"",
    ]
    return data[:at] + rng.choice(junk) + data[at + rng.randrange(2) :]


def test_the_shortcut_accepts_the_same_lines(tmp_path, monkeypatch):
    rng = random.Random(2)
    path = tmp_path / "a.jsonl"
    for _ in range(700):
        records = [{"other": random_value(rng), "text": random_value(rng, 3)} for _ in range(2)]
        put(path, b'{"text": ""}\n' + mutated(rng, jsonl(records, ensure_ascii=rng.random() < 0.5)))
        monkeypatch.setattr(json_records, "SHORTCUT_BYTES", 0)
        fast = texts_in(path)
        monkeypatch.setattr(json_records, "SHORTCUT_BYTES", 1 << 30)
        assert fast == texts_in(path), path.read_bytes()


def test_the_shortcut_for_records_of_strings_accepts_the_same_lines(tmp_path, monkeypatch):
    rng = random.Random(3)
    path = tmp_path / "a.jsonl"
    words = [b"nope", b"null", b"tru", b"01", b'"a" "b"', b"[]"]
    for turn in range(700):
        lines = jsonl([{"other": random_value(rng, 3), "text": random_value(rng, 3)} for _ in range(2)])
        lines = mutated(rng, lines) if turn >= len(words) else b'{"other": %s, "text": ""}' % words[turn]
        put(path, b'{"other": "", "text": ""}\n' + lines)
        monkeypatch.setattr(json_records, "SHORTCUT_BYTES", 0)
        fast = texts_in(path)
        monkeypatch.setattr(json_records, "SHORTCUT_BYTES", 1 << 30)
        assert fast == texts_in(path), path.read_bytes()


def test_records_too_large_for_the_shortcut_leave_it_to_their_neighbours(tmp_path, monkeypatch):
    large = {"text": "é" * 500_000}
    data = jsonl([large, *PADDING, large, large], ensure_ascii=False) + b"\n" + jsonl(PADDING) + b"{}\n"
    decoded, decode_all = [], json_records.decode_all
    monkeypatch.setattr(json_records, "decode_all", lambda *given: decoded.append(len(given[1])) or decode_all(*given))
    *good, bad = texts_in(tmp_path / "a.jsonl", data, task_bytes=8 << 20)
    assert good == [record["text"] for record in [large, *PADDING, large, large, *PADDING]]
    assert bad.line == 2 * len(PADDING) + 5
    assert decoded == [1, 1, 1, len(PADDING) + 1]


def outcome(path, **options):
    try:
        return texts_in(path, **options)
    except InputError as error:
        return str(error)


def test_random_arrays_read_as_python_reads_them_and_damage_never_goes_unseen(tmp_path, monkeypatch):
    monkeypatch.setattr(json_records, "SHORTCUT_BYTES", 100)
    rng = random.Random(3)
    for _ in range(200):
        records = [{"other": random_value(rng), "text": random_value(rng, 3)} for _ in range(rng.randrange(5))]
        data = json.dumps(records, indent=rng.choice([None, 1, 20]), ensure_ascii=rng.random() < 0.5).encode()
        path = put(tmp_path / "a.json", data)
        assert texts_in(path, task_bytes=rng.randrange(1, 30)) == [record["text"] for record in records]
        put(path, mutated(rng, data))
        result = outcome(path)
        assert result == outcome(path, task_bytes=rng.randrange(3, 30)), path.read_bytes()
        if isinstance(result, list) and not any(isinstance(record, Bad) for record in result):
            assert len(result) == len(records), path.read_bytes()


def test_an_array_that_is_cut_anywhere_is_an_error(tmp_path):
    data = b'[{"text": "a"}, {"text": "b,]"}]'
    for size in range(1, len(data)):
        with pytest.raises(InputError, match="cut short"):
            texts_in(tmp_path / "a.json", data[:size])
    with pytest.raises(InputError, match="does not end where its array does"):
        texts_in(tmp_path / "a.json", data + data)


def test_a_bad_record_in_an_array_has_its_line_and_byte(tmp_path):
    records = texts_in(tmp_path / "a.json", '\ufeff[\r\n {"text": "a"},\r\n 7,\r\n {"text": "b"}\r\n]')
    assert records == ["a", Bad(3, "from byte 24, the record is a number, not an object. Mend it"), "b"]


def test_jsonl_whose_first_line_is_a_list_is_still_jsonl(tmp_path):
    bad, text = texts_in(tmp_path / "a.jsonl", '[1, 2]\n{"text": "a"}\n')
    assert (bad.line, text) == (1, "a")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("order", [1, -1])
def test_nested_squad_gives_a_record_for_each_question(tmp_path, indent, order):
    def ordered(**members):
        return dict(list(members.items())[::order])

    def paragraph(key):
        qas = [
            {"id": f"{key}{n}", "question": f"Why {key}{n}?", "answers": [{"answer_start": 3, "text": key}] * n}
            for n in (0, 2)
        ]
        return ordered(context=f"So {key}.", qas=qas)

    articles = [
        ordered(title=f'"{title}"', paragraphs=[paragraph(title + "a"), paragraph(title + "b")]) for title in "TUV"
    ]
    path = put(tmp_path / "dev.json", json.dumps(ordered(version="1.1", data=articles), indent=indent))
    result = read(
        path, field="question", pair_field="context", answers_field="answers", keep="id,title,context", task_bytes=100
    )
    keys = [(title, title + letter, n) for title in "TUV" for letter in "ab" for n in (0, 2)]
    assert result.records == [f"Why {key}{n}?" for _, key, n in keys]
    assert result.values == [{"text": [key] * n, "answer_start": [3] * n} for _, key, n in keys]
    assert [row for batch in result.kept for row in batch.to_pylist()] == [
        {"id": f"{key}{n}", "title": f'"{title}"', "context": f"So {key}."} for title, key, n in keys
    ]
    assert texts_in(path, field="question", source=result.stops[0]) == result.records[4:]
