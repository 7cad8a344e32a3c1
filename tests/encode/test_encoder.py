import json
import os
import pickle
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers

from streamtok.encode import footprint, special
from streamtok.encode.encoder import Encoder
from streamtok.encode.spec import locate
from streamtok.errors import UsageError
from streamtok.ragged import Ragged
from tests.encode.families import NAMES, TINY, configured, hard_texts, tiny, write, wrong_texts
from tests.support import TOKENIZERS


def test_batches_equal_the_engine(variant):
    texts = hard_texts(variant.spec, 300, seed=1)
    specials = variant.engine.special_tokens.values()
    plain = [text for text in texts if not any(token in text for token in specials)]
    assert wrong_texts(configured(variant), texts) == wrong_texts(variant, plain) == []


@pytest.mark.parametrize("name", NAMES)
def test_small_calls_change_no_id(name):
    encoder = configured(tiny(name), work_bytes=2000 * footprint.work_per_byte())
    texts = hard_texts(encoder.spec, 500, seed=2)
    assert wrong_texts(encoder, [*texts, " a ".join(texts)]) == []


@pytest.mark.parametrize("literal", [False, True])
def test_twins_encode_side_by_side(literal):
    def work(seed):
        twin = configured(tiny("unigram", literal).twin(), memo_bytes=seed % 2 << 20)
        return [text for turn in range(5) for text in wrong_texts(twin, hard_texts(twin.spec, 100, seed + turn))]

    before = dict(os.environ)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [[]] * 4
    assert dict(os.environ) == before


@pytest.mark.parametrize("memo_bytes", [0, 1 << 20])
def test_nothing_gives_nothing(memo_bytes):
    encoder = configured(tiny("sentencepiece"), memo_bytes=memo_bytes)
    assert len(encoder.encode(Ragged.from_strings([])).ids) == 0
    assert encoder.encode(Ragged.from_strings(["", ""]), continues=True).ids.offsets.tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", NAMES)
def test_templates_rebuild_what_the_post_processor_gives(name):
    encoder = tiny(name)
    texts = {"A": "the river", "B": "a long answer"}
    bare = {key: encoder.engine.encode_whole(text, special_tokens=False) for key, text in texts.items()}
    for template, inputs in ((encoder.traits.single, ["the river"]), (encoder.traits.pair, texts.values())):
        rebuilt = [(id_, type_id) for item, type_id in template for id_ in bare.get(item, [item])]
        assert rebuilt == encoder.engine.encode_typed(*inputs)


def test_a_pair_has_two_types_on_both_lines():
    assert tiny("bytelevel").traits.pair == (("A", 0), ("B", 1))


def test_ids_are_as_narrow_as_the_vocabulary_allows():
    for name, dtype in (("bytelevel", "uint16"), ("llama3", "int32")):
        assert tiny(name).traits.dtype == tiny(name).encode(Ragged.from_strings(["a"])).ids.values.dtype == dtype


def test_traits_tell_tokenizers_apart():
    assert pickle.loads(pickle.dumps(tiny("roberta").traits)) == Encoder(locate(str(TINY / "roberta"))).traits
    assert tiny("roberta").traits.probe != tiny("roberta", literal=True).traits.probe


@pytest.mark.parametrize("name", ["roberta", "sentencepiece", "sentencepiece-legacy", "unigram"])
def test_the_end_token_in_text_becomes_the_end_id(name):
    encoded = configured(tiny(name)).encode(Ragged.from_strings(["random text</s>", "a </", "s> b"]))
    assert encoded.ids[0][-1] == tiny(name).token_id("eos", None)
    assert encoded.special.tolist() == [True, False, False]
    assert not encoded.bad.any()


@pytest.mark.parametrize("seed", range(20))
def test_special_text_is_found_within_a_text_and_never_across_two(seed, monkeypatch):
    monkeypatch.setattr(special, "_SLICE", 64)
    rng = random.Random(seed)
    tokens = ["".join(rng.choices("<>s/é", k=rng.randrange(1 + (seed > 2), 7))) for _ in range(1 + seed % 5)]
    texts = ["".join(rng.choices([*"<>s/é x", *tokens[:1]], k=rng.randrange(9))) for _ in range(500)]
    found = special.TokenFinder(tokens).holders(Ragged.from_strings(texts))
    assert found.tolist() == [any(token in text for token in tokens) for text in texts]


def test_literal_text_gives_no_control_id():
    encoder = configured(tiny("roberta", literal=True))
    encoded = encoder.encode(Ragged.from_strings(["text</s> <mask>", "plain"] * 10))
    assert not encoder.traits.special_ids & set(encoded.ids.values.tolist())
    assert encoded.special.tolist() == [True, False] * 10
    assert not encoded.bad.any()


def test_literal_text_is_bad_where_the_model_spells_a_control_id():
    texts = ["a</s>", "a＜/s＞", "a <unk>", "unknown 🙂", "plain"]
    encoded = configured(tiny("unigram", literal=True)).encode(Ragged.from_strings(texts))
    assert encoded.bad.tolist() == [True, True, True, False, False]


def test_the_end_token_is_never_guessed(tmp_path):
    write(tmp_path, "roberta", {})

    def eos(override=None):
        return Encoder(locate(str(tmp_path))).token_id("eos", override)

    with pytest.raises(UsageError, match=r"no end token.*--eos-token"):
        eos()
    (tmp_path / "config.json").write_text('{"eos_token_id": 2, "pad_token_id": -1, "limit": Infinity}')
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": {"content": "</s>"}}')
    assert eos() == 2
    (tmp_path / "config.json").write_text('{"eos_token_id": [0, 2]}')
    with pytest.raises(UsageError, match=r"several end tokens.*--eos-token"):
        eos()
    assert eos("<s>") == 0
    with pytest.raises(UsageError, match="not in the vocabulary"):
        eos("<nothing>")


def test_the_callers_thread_settings_are_left_alone():
    def settings():
        return dict(os.environ), footprint.is_v1() and tokenizers.get_max_threads()

    before = settings()
    configured(tiny("roberta")).encode(Ragged.from_strings(["a", "b"]))
    assert settings() == before


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_long_text_takes_no_more_than_its_working_memory():
    code = """
import re
from pathlib import Path
from tests.encode.families import *
def resident(field): return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
encoder = configured(tiny("sentencepiece"), work_bytes=8 << 20)
texts = Ragged.from_strings(["the river, 12 windows and a garden. " * 60_000])
encoder.cuts
Path("/proc/self/clear_refs").write_text("5")
before = resident("VmRSS")
ids = encoder.encode(texts).ids
print(resident("VmHWM") - before - ids.values.nbytes)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=TINY.parents[1], capture_output=True, check=True)
    assert int(done.stdout) < 8 << 20


def test_a_template_for_tools_is_found_and_saved_with_the_others(tmp_path):
    folder = shutil.copytree(TOKENIZERS / "bytelevel", tmp_path / "model")
    listed = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": listed}))
    assert locate(str(folder)).config == {"chat_template": "plain", "tool_use_template": "tools"}
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("from a file")
    locate(str(folder)).save(tmp_path / "copy")
    assert locate(str(tmp_path / "copy")).config == {"chat_template": "plain", "tool_use_template": "from a file"}
