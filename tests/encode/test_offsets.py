import json
import random
from functools import cache

import numpy as np
import pytest

from streamtok.encode import offsets
from streamtok.encode.encoder import Encoder
from streamtok.encode.spec import locate
from streamtok.errors import UsageError
from streamtok.ragged import Ragged
from tests.rows.support import needs_oracle, oracle, path_of, without_edge_whitespace
from tests.support import FAMILIES, TOKENIZERS, shared_data

PARTS = [
    "the",
    "River",
    "İstanbul",
    "naïve",
    "e\u0301te\u0301",
    "a\u0323\u0302",
    "数据",
    "处理。",
    "слово",
    "ΟΔΟΣ",
    "(x)",
]
PARTS += ["🙂", "👍🏽", "☃☃", "½", "ﬁ", "™", "…", "한국어", "\u1112\u1161\u11ab", "ＡＢ", "ｶﾞ", "हिन्दी", "น้ำ", "x" * 120]
PARTS += [" "] * 6 + ["  ", "\t", "\n", "\r\n", "\u00a0", "\u3000", "\u200b", "\x00", "``", "''", "1984"]
PARTS += ["<s>", "</s>", "<mask>", "[MASK]", "[UNK]", "<unk>"]
HUB = ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small", "FacebookAI/xlm-roberta-base"]
QUOTES = {"type": "Replace", "pattern": {"String": "``"}, "content": '"'}
VARIANTS = {
    "composing": ("bytelevel", {"normalizer": {"type": "NFC"}}),
    "lower-casing": ("bytelevel", {"normalizer": {"type": "Lowercase"}}),
    "replacing": ("unigram", {"normalizer": {"type": "Sequence", "normalizers": [QUOTES, {"type": "NFKD"}]}}),
    "keeping newlines": ("unigram", {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}}),
    "splitting at spaces": ("wordpiece", {"pre_tokenizer": {"type": "WhitespaceSplit"}}),
}


def mixed_texts(count=400):
    rng = random.Random(0)
    return ["".join(rng.choices(PARTS, k=rng.randrange(8))) for _ in range(count)]


@cache
def loaded(name):
    encoder = Encoder(locate(path_of(name)))
    return encoder, offsets.Tracer(encoder)


def spans_of(name, texts, **keywords):
    encoder, tracer = loaded(name)
    ids = encoder.encode(Ragged.from_strings(texts)).ids
    spans, lost = tracer.spans(Ragged.from_strings(texts), ids, **keywords)
    assert [text for text, is_lost in zip(texts, lost, strict=True) if is_lost] == []
    return [Ragged(spans, ids.offsets)[index].tolist() for index in range(len(texts))]


def variant(folder, name, changes):
    document = json.loads((TOKENIZERS / name / "tokenizer.json").read_bytes())
    (path := folder / "tokenizer.json").write_text(json.dumps(document | changes))
    return path


def assert_equal_to_tokenizers(name, texts):
    encodings = oracle(name).encode_batch(texts, add_special_tokens=False)
    for text, spans, encoding in zip(texts, spans_of(name, texts), encodings, strict=True):
        ours, theirs = ([without_edge_whitespace(text, *span) for span in each] for each in (spans, encoding.offsets))
        assert ours == theirs, text


@needs_oracle
@pytest.mark.parametrize("name", [*FAMILIES, *VARIANTS])
def test_offsets_equal_those_of_tokenizers(tmp_path, name):
    assert_equal_to_tokenizers(variant(tmp_path, *VARIANTS[name]) if name in VARIANTS else name, mixed_texts())


@needs_oracle
@pytest.mark.parametrize("name", HUB)
def test_offsets_of_real_tokenizers_equal_those_of_tokenizers(name):
    shared_data(".")
    # A compiled character map shifts every offset of `tokenizers` after a first character that it deletes.
    assert_equal_to_tokenizers(name, ["a " + text for text in mixed_texts()])


@pytest.mark.parametrize("name", [*FAMILIES, *VARIANTS])
def test_spans_move_forward_and_cover_every_letter_and_digit(tmp_path, name):
    texts = [text for text in mixed_texts() if "\u1161" not in text and "ﾞ" not in text]  # composed letters
    name = variant(tmp_path, *VARIANTS[name]) if name in VARIANTS else name
    for text, spans in zip(texts, spans_of(name, texts), strict=True):
        assert spans == sorted(spans, key=lambda span: span[0])
        assert all(0 <= start <= end <= len(text) for start, end in spans)
        covered = {at for start, end in spans for at in range(start, end)}
        assert {at for at, character in enumerate(text) if character.isalnum()} <= covered, text


def test_spans_count_characters_of_the_source_whatever_the_normalizer_does():
    text = "THÉ  ☃☃ 🙂, the"
    (spans,) = spans_of("wordpiece", [text])
    assert [text[start:end] for start, end in spans] == ["THÉ", "☃☃", "🙂", ",", "the"]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("loose", [False, True])
def test_a_long_text_traced_in_blocks_has_the_spans_of_one_block(monkeypatch, name, loose):
    texts = ["a", "".join(mixed_texts(200)) + "x" * 900 + " end", "", "b c"]
    whole = spans_of(name, texts, loose=loose)
    monkeypatch.setattr(offsets, "_BLOCK_BYTES", 150)
    assert spans_of(name, texts, loose=loose) == whole


@pytest.mark.parametrize("name", ["bytelevel", "llama3", "roberta"])
def test_the_shortcut_for_verbatim_tokens_gives_the_spans_of_the_long_way(monkeypatch, name):
    texts = [text for text in mixed_texts() if "<mask>" not in text]  # it swallows spaces, which rules the shortcut out
    with monkeypatch.context() as patch:
        patch.setattr(loaded(name)[1], "_trace", None)
        short = spans_of(name, texts)
    monkeypatch.setattr(offsets.Tracer, "_trace_verbatim", lambda *_: False)
    assert spans_of(name, texts) == short


@pytest.mark.parametrize("name", ["bytelevel", "llama3"])
def test_the_shortcut_for_verbatim_tokens_finds_the_overlaps_that_spans_do(name):
    texts, rng, (encoder, tracer) = mixed_texts(), random.Random(0), loaded(name)
    stretches = [sorted(rng.sample(range(len(text) + 1), 2)) if text else [0, 0] for text in texts]
    wanted = Ragged.from_lengths(np.array(stretches), [1] * len(texts))
    found, _ = tracer.overlapping(Ragged.from_strings(texts), encoder.encode(Ragged.from_strings(texts)).ids, wanted)
    pairs = zip(spans_of(name, texts, loose=True), stretches, strict=True)
    assert found.tolist() == [end > low and start < high for spans, (low, high) in pairs for start, end in spans]


@pytest.mark.parametrize(
    "changes",
    [
        {"normalizer": {"type": "Replace", "pattern": {"Regex": r"\d+"}, "content": "0"}},
        {"normalizer": {"type": "Prepend", "prepend": "the"}},
        {"pre_tokenizer": {"type": "Punctuation", "behavior": "Removed"}},
    ],
)
def test_a_tokenizer_whose_offsets_cannot_be_derived_is_refused(tmp_path, changes):
    with pytest.raises(UsageError, match="cannot be traced"):
        loaded(variant(tmp_path, "sentencepiece", changes))


def test_tokens_that_do_not_spell_a_text_lose_that_text_alone():
    encoder, tracer = loaded("roberta")
    ids = encoder.encode(Ragged.from_strings(["a", "something else", "the river"])).ids
    spans, lost = tracer.spans(Ragged.from_strings(["a", "b", "the river"]), ids)
    assert lost.tolist() == [False, True, False]
    assert Ragged(spans, ids.offsets)[2].tolist() == spans_of("roberta", ["the river"])[0]
