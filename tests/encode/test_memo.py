import json
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from streamtok.encode import footprint
from streamtok.encode.encoder import Encoder
from streamtok.encode.head_start import head_start
from streamtok.encode.memo import layout, native
from streamtok.encode.spec import locate
from streamtok.errors import MachineError
from streamtok.ragged import Ragged
from tests.encode import families
from tests.encode.families import NAMES, TINY, chinese, configured, hard_texts, tiny, wrong_texts

WORDS = "the river and the mountain, 12 windows; garden\n\tmemory_worker привет 世界".split(" ")  # noqa: SIM905


def prose(size, seed):
    return " ".join(random.Random(seed).choices(WORDS, k=size))


def noise(count, seed, length=9):
    rng = random.Random(seed)
    return "".join(" " + "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=length)) for _ in range(count))


def asked(encoder):
    """The bytes that the memo has sent to the engine."""
    return encoder._governor._work()[2]


def test_memo_equals_engine_with_a_table_that_keeps_evicting(variant):
    encoder = configured(variant, memo_bytes=8192)
    for seed in range(6):
        texts = hard_texts(encoder.spec, 60, seed, longest=40)
        assert wrong_texts(encoder, [*texts, "".join(texts), *texts[::-1]]) == []
    assert encoder._governor.memo.table.sweeps > 0


def test_memo_equals_engine_when_misses_share_one_call(variant, monkeypatch):
    encoder = configured(variant, work_bytes=256 << 20, memo_bytes=1 << 20)
    separators = ["\x01", "＜", *encoder.engine.special_tokens.values()]
    texts = [text for text in hard_texts(encoder.spec, 900, seed=11) if not any(map(text.__contains__, separators))]
    calls, split_joined = [], encoder._direct.split_joined

    def watched(*arguments):
        calls.append(split_joined(*arguments))
        return calls[-1]

    monkeypatch.setattr(encoder._direct, "split_joined", watched)
    assert wrong_texts(encoder, texts) == []
    assert calls
    assert None not in calls


@pytest.mark.parametrize("name", NAMES)
def test_memo_equals_engine_on_literal_text(name):
    encoder = configured(tiny(name, literal=True), memo_bytes=1 << 20)
    for seed in (0, 1, 0):
        assert wrong_texts(encoder, hard_texts(encoder.spec, 200, seed)) == []


@pytest.mark.parametrize("name", NAMES)
def test_memo_equals_engine_on_long_texts_and_long_pieces(name):
    encoder = configured(tiny(name), work_bytes=6000 * footprint.work_per_byte(), memo_bytes=1 << 18)
    runs = [f"{sign * size} {sign * size}" for sign in "l0 的" for size in (14, 15, 16, 17, 400, 1100, 1500)]
    texts = [prose(30_000, 1), *runs, "", "", chinese(9000, 2, "，"), noise(200, 3, length=40), "a"]
    assert wrong_texts(encoder, texts + texts[1:]) == []


@pytest.mark.parametrize("name", NAMES)
def test_memo_continues_a_text_after_the_callers_cut(name):
    encoder = configured(tiny(name), memo_bytes=1 << 20)
    for text in (" ".join(hard_texts(encoder.spec, 40, seed=4)), chinese(900, seed=4, marks="，")):
        data, whole = text.encode(), encoder.engine.encode_whole(text, special_tokens=False)
        for cut in families.all_cuts(encoder.cuts, data)[:40]:
            left = encoder.encode(Ragged.from_bytes([data[:cut]])).ids
            right = encoder.encode(Ragged.from_bytes([data[cut:]]), continues=True).ids
            assert [*left[0], *right[0]] == whole


def test_memo_equals_engine_on_real_text(real, test_data):
    configured(real, memo_bytes=1 << 20)
    assert wrong_texts(real, hard_texts(real.spec, 3000, seed=5)) == []
    for path in sorted((test_data / "corpus").glob("*.jsonl.zst")):
        with zstandard.open(path, "rt", encoding="utf-8") as lines:
            assert wrong_texts(real, [json.loads(line)["text"] for line in lines.readlines(1 << 20)]) == []


@pytest.mark.parametrize("name", NAMES)
def test_known_pieces_do_not_reach_the_engine(name):
    encoder = configured(tiny(name), memo_bytes=1 << 20)
    encoder.encode(Ragged.from_strings([prose(20_000, seed=6)]))
    assert asked(encoder) < 1000


def test_a_full_memo_keeps_what_is_frequent():
    encoder = configured(tiny("llama3"), memo_bytes=1 << 16)
    frequent = Ragged.from_strings([noise(150, seed=7) + noise(50, seed=7, length=30)] * 2)
    encoder.encode(frequent)
    for seed in range(8, 40):
        before = asked(encoder)
        encoder.encode(frequent)
        assert asked(encoder) == before
        encoder.encode(Ragged.from_strings([noise(300, seed)]))
    assert encoder._governor.memo.table.sweeps > 5


def test_keys_are_compared_whole_even_when_every_hash_collides():
    encoder = configured(tiny("llama3"), memo_bytes=1 << 20)
    encoder._governor.memo.table.shape[[layout.LINES, layout.SEED_LOW]] = 1, 0
    text = "".join(f" {word}sameending" for word in noise(30, seed=8).split()) + noise(100, seed=9)
    assert wrong_texts(encoder, [text, text]) == wrong_texts(encoder, [text]) == []


def test_the_memo_rests_on_text_that_never_repeats_and_comes_back():
    encoder = Encoder(locate(str(TINY / "llama3")))
    encoder.configure(work_bytes=8 << 20, memo_bytes=1 << 20)
    encoder._governor._credit = 0
    for seed in range(12):
        encoder.encode(Ragged.from_strings([noise(1000, seed)]))
    assert asked(encoder) <= 10_000
    encoder._governor._resting = 100_000
    for seed in range(40):
        encoder.encode(Ragged.from_strings([prose(1000, seed)]))
    assert encoder._governor.memo.pieces > 20_000


def test_a_damaged_table_stops_the_run():
    encoder = configured(tiny("bytelevel"), memo_bytes=1 << 20)
    encoder.encode(Ragged.from_strings([prose(1000, seed=10)]))
    encoder._governor.memo.table.entries.reshape(-1, layout.ENTRY)[:, 16] ^= 1
    with pytest.raises(MachineError, match="disagree"):
        for seed in range(100):
            encoder.encode(Ragged.from_strings([prose(30_000, seed)]))


@pytest.mark.parametrize("name", ["llama3", "unigram"])
def test_threads_fill_and_sweep_one_table_together(name):
    first = configured(tiny(name), memo_bytes=1 << 16)
    twins = [first, *(configured(first.twin(), memo_bytes=1 << 16) for _ in range(3))]
    texts = [noise(40, seed % 60, length=3 + seed % 20) for seed in range(300)]
    expected = {text: first.engine.encode_whole(text, special_tokens=False) for text in texts}

    def work(seed):
        batches = (random.Random(seed * 1000 + turn).choices(texts, k=20) for turn in range(150))
        encoded = ((batch, twins[seed].encode(Ragged.from_strings(batch)).ids) for batch in batches)
        return [text for batch, ids in encoded for row, text in enumerate(batch) if ids[row].tolist() != expected[text]]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [[]] * 4
    (table,) = {twin._governor.memo.table for twin in twins}
    assert table.sweeps > 20


def test_what_one_thread_has_asked_for_another_need_not():
    first = configured(tiny("bytelevel"), memo_bytes=1 << 20)
    second, texts = configured(first.twin(), memo_bytes=1 << 20), [noise(500, seed=12)]
    assert wrong_texts(first, texts) == wrong_texts(second, texts) == []
    assert asked(second) == 0 < asked(first)


@pytest.mark.parametrize("name", NAMES)
def test_an_encoder_with_a_head_start_gives_the_same_ids(name):
    spec = locate(str(TINY / name), hold=True)
    begun = head_start(spec, native.machine_code(), meanwhile=lambda: None)
    encoder = configured(Encoder(spec, head_start=begun), memo_bytes=1 << 20)
    assert wrong_texts(encoder, hard_texts(spec, 300, seed=13)) == []
    assert encoder._governor.memo.pieces > 0
    assert encoder.traits == tiny(name).traits
    assert pickle.loads(pickle.dumps(spec)).held == []


def test_a_piece_that_holds_the_separator_does_not_spoil_the_call_for_the_others(monkeypatch):
    encoder = configured(tiny("roberta"), memo_bytes=1 << 20)
    calls, split_joined = [], encoder._direct.split_joined
    monkeypatch.setattr(encoder._direct, "split_joined", lambda *given: calls.append(split_joined(*given)) or calls[-1])
    assert wrong_texts(encoder, [noise(100, seed=14) + encoder._direct.separator.decode() + noise(100, seed=15)]) == []
    assert calls
    assert None not in calls


def run_memo(**environment):
    code = (
        "import sys; from streamtok.encode.memo import costs; from tests.encode.families import *; "
        "print(costs.is_compiled(), wrong_texts(configured(tiny('roberta'), memo_bytes=1 << 20), ['a b a b']), "
        "costs.is_compiled(), 'numba' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, cwd=TINY.parents[1], capture_output=True, text=True
    )
    return done.stdout.strip() or done.stderr


def test_the_loops_are_compiled_again_if_the_cache_is_damaged(tmp_path):
    (tmp_path / "streamtok").mkdir()
    (tmp_path / "streamtok" / native._file_name()).write_bytes(bytes(100))
    assert run_memo(NUMBA_CACHE_DIR=str(tmp_path)) == "False [] True False"


def test_the_memo_works_where_nothing_can_be_cached(tmp_path):
    (tmp_path / "file").touch()
    assert run_memo(NUMBA_CACHE_DIR=str(tmp_path / "file")) == "False [] False False"
