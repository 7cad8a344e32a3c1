import random
from collections import defaultdict
from itertools import chain

import numpy as np
import pyarrow as pa
import pytest

from streamtok.options import Content
from streamtok.rows.fit import FitPacker, best_fit, look_ahead
from streamtok.rows.pack import ConcatPacker
from streamtok.rows.recipe import Recipe
from tests.rows.support import bare, converted, each, flat, token
from tests.support import ids_of, shard_bytes, texts, write_jsonl

EOS = token("<|endoftext|>", "bytelevel")


def ended(text):
    ids = bare(text, "bytelevel")
    return ids if ids[-1:] == [EOS] else [*ids, EOS]


def unpacked(rows):
    """For each sample, its stretches in row order."""
    samples = defaultdict(list)
    for row in rows:
        ids = iter(row["input_ids"])
        for number, length in zip(row["sample_ids"], row["seq_lengths"], strict=True):
            samples[number].append([next(ids) for _ in range(length)])
        assert len(list(ids)) == row.get("attention_mask", []).count(0)
    return samples


@pytest.mark.parametrize("mode", ["concat", "fit"])
def test_packing_carries_its_remainder_across_tasks_files_and_shards(tmp_path, mode):
    samples = texts(900)
    files = [write_jsonl(tmp_path / f"{n}.jsonl", samples[n * 300 : n * 300 + 300]) for n in range(3)]
    options = {"pack": 64, "pack_mode": mode, "shard_size": 30_000}
    rows, report = converted(tmp_path, files, "bytelevel", **options, task_size=3000)
    shards = shard_bytes(tmp_path / "out")
    assert len(shards) > 2
    assert {n: list(chain(*parts)) for n, parts in unpacked(rows).items()} == dict(enumerate(map(ended, samples)))
    assert report.tokens == sum(len(ended(text)) for text in samples)
    if mode == "concat":
        assert flat(rows) == [id_ for text in samples for id_ in ended(text)]
        assert {len(ids) for ids in each(rows)[:-1]} == {64}
    converted(tmp_path, files, "bytelevel", **options, workers=2)
    assert shard_bytes(tmp_path / "out") == shards


@pytest.mark.parametrize("mode", ["concat", "fit"])
def test_the_tail_is_kept_padded_or_dropped_and_counted(tmp_path, mode):
    options = {"name": "roberta", "pack": 257, "pack_mode": mode}
    kept, _ = converted(tmp_path, texts(40), **options)
    tail = kept[-1]["input_ids"]
    assert len(tail) == min(map(len, each(kept))) < 257
    dropped, report = converted(tmp_path, texts(40), **options, tail="drop")
    assert (dropped, report.counts["dropped_tail_tokens"]) == (kept[:-1], len(tail))
    padded, report = converted(tmp_path, texts(40), **options, tail="pad")
    assert each(padded) == [ids + [token("<pad>")] * (257 - len(ids)) for ids in each(kept)]
    assert each(padded, "attention_mask") == [[1] * len(ids) + [0] * (257 - len(ids)) for ids in each(kept)]
    assert unpacked(padded) == unpacked(kept)
    assert report.tokens - report.counts["pad_tokens"] == len(flat(kept))


@pytest.mark.parametrize("name", ["roberta", "wordpiece", "unigram"])
def test_packing_adds_no_end_token_after_a_post_processors_own(tmp_path, name):
    rows, _ = converted(tmp_path, texts(9), name, pack=32)
    assert flat(rows) == [id_ for text in texts(9) for id_ in ids_of(text, name)]


@pytest.mark.parametrize("mode", ["concat", "fit"])
def test_a_sample_with_no_tokens_is_counted(tmp_path, mode):
    rows, report = converted(tmp_path, ["a", "", "a"], "bytelevel", pack=8, pack_mode=mode, eos=False)
    assert (flat(rows, "sample_ids"), report.counts["empty_samples"]) == ([0, 2], 1)


def test_fit_cuts_only_samples_longer_than_a_row_into_full_rows_and_a_rest(tmp_path):
    samples = texts(200, words=60)
    rows, _ = converted(tmp_path, samples, "bytelevel", pack=100, pack_mode="fit")
    expected = {n: [ids[at : at + 100] for at in range(0, len(ids), 100)] for n, ids in enumerate(map(ended, samples))}
    assert unpacked(rows) == expected
    assert max(map(len, each(rows))) == 100
    assert len(flat(rows[:-1])) > 0.98 * 100 * (len(rows) - 1)


def test_best_fit_puts_an_item_where_it_leaves_the_least_room():
    assert best_fit(np.array([1, 4, 8, 5]), 10).tolist() == [1, 1, 0, 1]


def batch_of(lengths, first):
    ids = [[(first + n + at) % 999 for at in range(length)] for n, length in enumerate(lengths)]
    columns = {"input_ids": pa.array(ids, pa.list_(pa.uint16())), "labels": pa.array(ids, pa.list_(pa.int32()))}
    return pa.record_batch(columns | {"sample_id": pa.array(range(first, first + len(ids)), pa.int64())})


@pytest.mark.parametrize(("kind", "chat"), [(ConcatPacker, False), (FitPacker, False), (FitPacker, True)])
@pytest.mark.parametrize(("length", "longest"), [(1, 20), (50, 3), (50, 200), (300, 280)])
def test_a_packer_restored_after_any_batch_gives_the_rows_of_one_batch(kind, chat, length, longest):
    rng = random.Random(length)
    recipe = Recipe(Content(pack=length, chat=chat), "uint16", (("A", 0),), None, None)
    lengths = [rng.randrange(longest) for _ in range(5 * look_ahead(length) // max(longest, 8))]
    whole = kind(recipe, {})
    expected = pa.Table.from_batches([*whole.add(batch_of(lengths, 0)), *whole.finish()])
    packer, batches, at = kind(recipe, {}), [], 0
    while at < len(lengths):
        count = rng.choice((0, 1, 7, len(lengths) // 9))
        batches += packer.add(batch_of(lengths[at : at + count], at))
        at += count
        held, packer = packer.held(), kind(recipe, {})
        assert len(held["input_ids"].values) < look_ahead(length)
        assert not list(packer.add(held))
    assert batches
    assert pa.Table.from_batches([*batches, *packer.finish()]).equals(expected)
    assert len(expected["input_ids"].combine_chunks().values) == sum(lengths)
    if chat:
        assert expected["labels"].to_pylist() == expected["input_ids"].to_pylist()
