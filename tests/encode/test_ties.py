"""Unigram words in parts: where two spellings tie, the rest of the word decides."""

import json
import random

import numpy as np
import pytest

from streamtok.encode.encoder import Encoder
from streamtok.encode.memo import layout
from streamtok.encode.memo.ties import Ties
from streamtok.encode.spec import locate
from streamtok.ragged import Ragged
from tests.encode.families import VARIANTS, configured, write, wrong_texts

VOCAB = {"<unk>": 0.0, "▁": -2.0, "a": -3.0, "aa": -4.0, "b": -3.0, "ab": -5.0, "c": -3.0, ">": -3.0, ",": -3.0}


def is_doubtful(piece, **more):
    vocab = VOCAB | more
    ties = Ties({"model": {"vocab": json.dumps([*vocab.items()]).encode(), "unk_id": 0}, "added_tokens": []})
    ids = np.array([*map([*vocab].index, piece.split()), *[0] * layout.SLACK])
    return ties(ids, np.array([0]), np.array([len(ids) - layout.SLACK]))[0]


@pytest.mark.parametrize("piece", ["aa", "▁ aa aa", "ab", "▁ <unk>", "a <unk>", "a <unk> a c"])
def test_a_piece_with_one_best_spelling_is_trusted(piece):
    assert not is_doubtful(piece)


@pytest.mark.parametrize("piece", ["aa a", "a b", "<unk> aa a", pytest.param("c " * 1025, id="long")])
def test_a_piece_with_a_rival_or_too_long_to_check_is_not(piece):
    assert is_doubtful(piece)


@pytest.mark.parametrize(
    ("token", "reached", "clear"),
    [("{bc", "a <unk> b c", "a <unk> b a"), ("cb{", "c b <unk> a", "b <unk> a"), (">c", "<unk> c", "<unk> b")],
)
def test_an_unknown_token_is_doubtful_where_another_could_reach_into_its_text(token, reached, clear):
    assert is_doubtful(reached, **{token: -9.0})
    assert not is_doubtful(clear, **{token: -9.0})
    assert not is_doubtful(reached)


@pytest.mark.parametrize("seed", range(6))
def test_words_full_of_ties_get_the_ids_of_the_engine(seed, tmp_path):
    rng = random.Random(seed)
    tokens = ["▁", "▁0", "0", "00", "000", "-", "--", *"abcdefgs/>,", "ab", "▁a", "0{", ">-"]
    scores = [[token, float(np.float32(-rng.uniform(2, 14)))] for token in tokens]
    model = {"vocab": [["<pad>", 0.0], ["</s>", 0.0], ["<unk>", 0.0], *scores]}
    encoder = configured(Encoder(locate(write(tmp_path, "unigram", {"model": model}))), memo_bytes=1 << 20)
    parts = [*"abcdefg{<  ", "/s>", "＜unk＞", "＜/s＞", *(sign * size for sign in "0-" for size in range(1, 8))]
    texts = ["".join(rng.choices(parts, k=rng.choice([8, 8, 8, 900]))) for _ in range(400)]
    assert wrong_texts(encoder, texts) == wrong_texts(encoder, texts) == []


def test_a_doubtful_part_costs_only_the_words_around_it(tmp_path):
    model = {"vocab": [["<pad>", 0.0], ["</s>", 0.0], *map(list, VOCAB.items())]}
    encoder = configured(Encoder(locate(write(tmp_path, "unigram", {"model": model}))), memo_bytes=1 << 20)
    encoder.encode(Ragged.from_strings(["ab c " * 20_000 + "c,aaa " + "ab c " * 20_000]))
    assert 0 < encoder._governor.memo._words.pieces < layout.STRETCH


def test_unknown_tokens_that_are_ordinary_added_tokens_stay_apart(tmp_path):
    encoder = configured(Encoder(locate(write(tmp_path, *VARIANTS["plain-unknown"]))), memo_bytes=1 << 20)
    assert wrong_texts(encoder, ["the <unk> <unk> river", "<unk><unk>龘龘"]) == []
