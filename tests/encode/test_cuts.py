import itertools
import pickle
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import tokenizers

from streamtok.encode import footprint
from streamtok.encode.encoder import Encoder, UncuttableError
from streamtok.encode.proof import automaton, pattern, unicode
from streamtok.encode.spec import locate
from streamtok.ragged import Ragged
from tests.encode import families
from tests.encode.families import NAMES, all_cuts, chinese, configured, hard_texts, tiny, wrong_cuts, wrong_texts


def test_cut_equals_whole(variant):
    count, wrong = wrong_cuts(variant, hard_texts(variant.spec, 700, seed=1))
    assert wrong == []
    assert count > 200


def test_no_cut_turns_a_long_grapheme_into_a_short_one(tmp_path):
    """SentencePiece's normalizer drops the mark from a short one. U+0600 joins the character after it."""
    encoder = Encoder(locate(families.write(tmp_path, *families.VARIANTS["precompiled"])))
    count, wrong = wrong_cuts(encoder, [f"x\u0600{b}{c}y z" for b in "\xa0² e" for c in "\u0301\u0e33z"])
    assert wrong == []
    assert count > 12


def test_a_long_text_cut_many_times_equals_the_whole(variant):
    texts = [" a word ".join(hard_texts(variant.spec, 150, seed)) for seed in range(3)]
    assert wrong_texts(configured(variant, work_bytes=300 * footprint.work_per_byte()), texts) == []


@pytest.mark.skipif(not footprint.is_v1(), reason="only 1.x reads and writes this dialect")
def test_cut_equals_whole_in_a_file_that_1x_saved(variant, tmp_path):
    tokenizers.Tokenizer.from_str(variant.spec.json().decode()).save(tmp_path / "tokenizer.json")
    encoder = Encoder(locate(str(tmp_path)))
    count, wrong = wrong_cuts(encoder, hard_texts(encoder.spec, 200, seed=2))
    assert wrong == []
    assert count > 50


def test_cut_equals_whole_with_published_tokenizers(real):
    count, wrong = wrong_cuts(real, hard_texts(real.spec, 3000, seed=3))
    assert wrong == []
    assert count > 1000


def test_cut_equals_whole_around_every_character_of_the_plane(real):
    characters = [chr(code) for code in range(0x10000) if not (0x3500 < code < 0x9F00 or 0xAD00 < code < 0xF800)]
    assert wrong_cuts(real, [f"a{c}e {c}{c} 1{c}." for c in characters])[1] == []


def test_chinese_is_cut_with_published_tokenizers(real):
    text = chinese(30_000, seed=4, marks="，，，。")
    assert wrong_texts(configured(real, work_bytes=40_000 * footprint.work_per_byte()), [text]) == []


@pytest.mark.parametrize("marks", ["", "，。"])
@pytest.mark.parametrize("name", NAMES)
def test_text_without_spaces_is_cut(name, marks):
    encoder = configured(tiny(name), work_bytes=6000 * footprint.work_per_byte())
    assert wrong_texts(encoder, [chinese(8000, seed=5, marks=marks)]) == []


@pytest.mark.parametrize("name", NAMES)
def test_the_rest_of_a_text_continues_its_ids(name):
    encoder, rng = configured(tiny(name)), random.Random(6)
    for text in (" ".join(hard_texts(encoder.spec, 400, seed=6)), chinese(4000, seed=6, marks="，")):
        data = text.encode()
        for start in rng.sample(range(len(data) // 2), 8):  # windows begin and end inside characters too
            cut = start + encoder.cuts.find(data[start : start + 5000])
            left = encoder.encode(Ragged.from_bytes([data[:cut]])).ids
            right = encoder.encode(Ragged.from_bytes([data[cut:], b"next"]), continues=True).ids
            assert [*left[0], *right[0]] == encoder.engine.encode_whole(text, special_tokens=False)
            assert list(right[1]) == encoder.engine.encode_whole("next", special_tokens=False)


def test_no_cut_touches_bytes_that_are_not_utf8():
    assert all_cuts(tiny("bytelevel").cuts, b"\xa0a\xff b\xc3 c \xe4\xb8 one two\xf0\x9f") == [15]


def test_a_stretch_with_no_cut_is_refused_with_the_memory_that_takes_it():
    for memo_bytes in (0, 1 << 20):
        encoder = configured(tiny("wordpiece"), work_bytes=1 << 20, memo_bytes=memo_bytes)
        texts = ["fine", "", "before " + "x" * 50_000 + " after"]
        with pytest.raises(UncuttableError, match="--memory") as refusal:
            encoder.encode(Ragged.from_strings(texts))
        assert refusal.value.index == 2
        encoder.configure(work_bytes=refusal.value.work_bytes, memo_bytes=memo_bytes)
        assert wrong_texts(encoder, texts) == []


@pytest.mark.parametrize(
    "changes",
    [
        {"pre_tokenizer": families.bytes_after(families.split(r"(?<=a)\s+|\p{L}+"))},
        {"pre_tokenizer": families.bytes_after(families.kind("FixedLength", length=5))},
        {"normalizer": families.replace("", String="ab")},
    ],
)
def test_a_tokenizer_that_cannot_be_followed_has_no_cuts(changes, tmp_path):
    encoder = Encoder(locate(families.write(tmp_path, "bytelevel", changes)))
    encoder.configure(work_bytes=8 << 20, memo_bytes=1 << 20)
    assert encoder.cuts.find(b"one two three four") is None
    assert wrong_texts(encoder, hard_texts(encoder.spec, 50, seed=7)) == []


def test_unigram_words_stay_whole_unless_their_scores_add_exactly(tmp_path):
    vocab = tiny("unigram").spec.document()["model"]["vocab"]
    vocab = [[token, score * 1.0000001] for token, score in families.json.loads(bytes(vocab))]
    encoder = Encoder(locate(families.write(tmp_path, "unigram", {"model": {"vocab": vocab}})))
    assert encoder.cuts.find(chinese(5000, seed=8).encode()) is None
    assert encoder.cuts.find(b"one two") == 3


def test_letters_that_an_added_token_has_do_not_end_a_unigram_word(tmp_path):
    encoder = Encoder(locate(families.write(tmp_path, "unigram", {"added": families.added("<river>", special=True)})))
    word = "你好river0000世界" * 600
    configured(encoder, work_bytes=6000 * footprint.work_per_byte())
    assert wrong_texts(encoder, [f"{word}<river>{word}"]) == []
    assert encoder.cuts.find(("你好river<river>" * 600).encode()) is None


def test_a_token_with_the_last_code_point_does_not_cost_the_cuts(tmp_path):
    vocab = families.json.loads(bytes(tiny("sentencepiece").spec.document()["model"]["vocab"]))
    changes = {"model": {"vocab": vocab | {"\U0010ffff": len(vocab)}}}
    count, wrong = wrong_cuts(Encoder(locate(families.write(tmp_path, "sentencepiece", changes))), ["a \U0010ffff b c"])
    assert wrong == []
    assert count > 0


def test_cuts_work_without_tokenizers_or_numba():
    code = (
        "import pickle, sys; cuts = pickle.load(sys.stdin.buffer); "
        "print(cuts.find(b'the river'), {'tokenizers', 'numba'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(tiny("llama3").cuts), capture_output=True)
    assert done.stdout == b"3 set()\n"


@pytest.mark.parametrize("source", [r" ?a+|\s+(?!\S)|\s+", r"ab|a{1,3}|b*+ ", r"(?:ab)+|\s*b|a(?= )", r"a?+b| +$"])
def test_the_automaton_agrees_with_splitting_every_short_text(source):
    letters, node = "ab ", pattern.parse(source)
    codes = unicode.codes_of(letters)
    sets = [getattr(part, "chars", part) for part in pattern.walk(node)]
    members = {s: s.mask(codes, unicode.categories()[codes]).tolist() for s in sets if isinstance(s, pattern.Chars)}

    def edges(text):
        return {0, len(text)} | {edge for match in re.finditer(source, text) for edge in match.span()}

    splits, keeps = np.ones((2, 3, 3, 4), bool)
    for text in map("".join, itertools.chain(*(itertools.product(letters, repeat=size) for size in range(2, 8)))):
        for cut in range(1, len(text)):
            place = tuple((letters + "$").index(letter) for letter in (text + "$")[cut - 1 : cut + 2])
            apart = edges(text[:cut]) | {cut + edge for edge in edges(text[cut:])}
            splits[place] &= apart == edges(text)
            keeps[place] &= apart == edges(text) | {cut}
    verdicts = automaton.verdicts(node, members, 3)
    assert np.array_equal(verdicts.splits, splits)
    assert not (verdicts.keeps & ~keeps).any()
