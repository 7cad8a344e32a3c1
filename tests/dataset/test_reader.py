import pickle
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest

import streamtok
from streamtok.dataset import collate, mapped
from streamtok.dataset.permutation import permute
from tests.dataset.kinds import KINDS, TEXTS, rows_of
from tests.support import column, ids_of, texts, tokenizer, write_jsonl


def plain(row):
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in row.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_rows_equal_those_that_arrow_reads(made, kind):
    dataset = streamtok.open(made(kind))
    assert len(dataset.shards) > 1
    assert [plain(row) for row in dataset] == rows_of(made(kind))


@pytest.mark.parametrize("options", [{}, {"layout": "datasets", "compress": "zstd"}])
def test_rows_and_blocks_are_found_among_the_batches_of_a_shard(tmp_path, monkeypatch, options):
    monkeypatch.setattr("streamtok.store.shards.BATCH_BYTES", 700)
    source = write_jsonl(tmp_path / "a.jsonl", ["", *TEXTS, "", ""])
    streamtok.convert([source], tmp_path / "out", tokenizer=tokenizer(), shard_size="8K", **options)
    dataset, rows = streamtok.open(tmp_path / "out"), column(tmp_path / "out")
    assert [row["input_ids"].tolist() for row in dataset] == rows
    stream = [id_ for row in rows for id_ in row]
    for length in (1, 100, 5000, len(stream), len(stream) + 1):
        blocks = [block["input_ids"].tolist() for block in dataset.blocks(length)]
        assert blocks == [stream[at : at + length] for at in range(0, len(stream) - length + 1, length)]


def test_numbers_slices_and_batches_index_as_a_list_does(made):
    dataset = streamtok.open(made("plain"))
    assert dataset[7]["input_ids"].tolist() == ids_of(TEXTS[7])
    assert dataset[7]["input_ids"].dtype == np.int64 and dataset[7]["input_ids"].flags.writeable
    assert dataset[-1]["sample_id"] == dataset[np.int32(199)]["sample_id"] == 199
    assert dataset[190:300:4]["sample_id"] == [190, 194, 198]
    assert dataset[np.array([5, -1, 5])]["sample_id"] == [5, 199, 5]
    assert dataset[3:3] == {"input_ids": [], "sample_id": []}
    for key in (200, -201, [0, 200]):
        with pytest.raises(IndexError):
            dataset[key]
    assert list(streamtok.open(made("plain"), ["sample_id"])[0]) == ["sample_id"]
    with pytest.raises(streamtok.UsageError, match="no column 'label'"):
        streamtok.open(made("plain"), ["label"])


def test_a_sample_is_traced_to_its_file_and_record_across_runs(tmp_path):
    first, second = write_jsonl(tmp_path / "a.jsonl", texts(30)), write_jsonl(tmp_path / "b.jsonl", ["x", {}, "y"])
    options = {"tokenizer": tokenizer(), "on_error": "skip", "shard_size": "1K", "task_size": 200}
    streamtok.convert([first, second], tmp_path / "out", **options)
    write_jsonl(first, texts(32))
    streamtok.convert([first, second], tmp_path / "out", **options)
    dataset = streamtok.open(tmp_path / "out")
    expected = [(first, n) for n in range(30)] + [(second, n) for n in range(3)] + [(first, 30), (first, 31)]
    assert [dataset.source(n) for n in range(35)] == [(str(path), n) for path, n in expected]
    for sample_id in (-1, 35):
        with pytest.raises(IndexError):
            dataset.source(sample_id)


def test_a_pickle_is_a_path_and_keeps_its_rows_through_an_append(tmp_path):
    source, out = write_jsonl(tmp_path / "a.jsonl", texts(500)), tmp_path / "out"
    streamtok.convert([source], out, tokenizer=tokenizer())
    dataset = streamtok.open(out)
    last = plain(dataset[-1])
    pickled = pickle.dumps(dataset)
    assert len(pickled) < 500
    streamtok.convert([write_jsonl(source, texts(600))], out, tokenizer=tokenizer())
    assert (len(dataset), len(pickle.loads(pickled)), len(streamtok.open(out))) == (500, 500, 600)
    assert plain(pickle.loads(pickled)[-1]) == last
    streamtok.convert([source], out, tokenizer=tokenizer(), eos=True, overwrite=True)
    with pytest.raises(streamtok.MismatchError, match="replaced"):
        pickle.loads(pickled)


def test_a_reader_sees_whole_commits_while_a_run_writes(tmp_path):
    seen = set()

    def look(_):
        dataset = streamtok.open(tmp_path / "out")
        assert dataset[:]["sample_id"] == list(range(len(dataset)))
        assert streamtok.verify(tmp_path / "out").rows == len(dataset)
        seen.add(len(dataset))

    source = write_jsonl(tmp_path / "a.jsonl", TEXTS)
    streamtok.convert([source], tmp_path / "out", tokenizer=tokenizer(), shard_size="4K", task_size=2000, progress=look)
    assert len(seen) > 3


def test_open_files_and_maps_stay_bounded(made, monkeypatch):
    monkeypatch.setattr(mapped, "_MAPS", 1)
    monkeypatch.setattr(mapped, "_BATCHES", 1)
    folder = made("overlapping")
    process = psutil.Process()

    def maps():
        return sum(str(folder) in each.path for each in process.memory_maps(grouped=False))

    before, dataset = maps(), streamtok.open(folder)
    assert len(list(dataset)) and len(dataset.shards) > 4
    assert maps() - before <= 2
    assert not [file for file in process.open_files() if str(folder) in file.path]


def test_a_cut_shard_is_an_error_and_not_a_crash(copied):
    shard = copied("plain") / "shard-000000.arrow"
    shard.write_bytes(shard.read_bytes()[:500])
    with pytest.raises(streamtok.InputError, match="shard-000000"):
        streamtok.open(shard.parent)[0]
    shutil.rmtree(shard.parent)
    with pytest.raises(streamtok.UsageError, match="not a streamtok dataset"):
        streamtok.open(shard.parent)


def test_reading_imports_no_tokenizer(made):
    code = "import streamtok, sys; streamtok.open(sys.argv[1]).shuffled(0)[0]; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, made("packed")], text=True).split()
    assert not {"tokenizers", "numba", "torch", "pandas"}.intersection(modules)


@pytest.mark.parametrize("kind", ["padded", "overlapping", "packed-pad"])
def test_blocks_refuse_padding_and_overlap(made, kind):
    with pytest.raises(streamtok.UsageError, match="padding or overlapping"):
        streamtok.open(made(kind)).blocks(16)


def test_blocks_keep_the_labels(made):
    labels = [label for row in column(made("chat"), "labels") for label in row]
    assert streamtok.open(made("chat")).blocks(3000)[1]["labels"].tolist() == labels[3000:6000]


@pytest.mark.parametrize("length", [1, 2, 3, 16, 17, 1000, 4097])
def test_an_order_is_a_permutation(length):
    assert sorted(permute(np.arange(length), length, "salt")) == list(range(length))


def test_every_row_is_about_as_likely_in_every_place():
    counts = np.zeros((6, 6))
    for seed in range(600):
        counts[np.arange(6), permute(np.arange(6), 6, str(seed))] += 1
    assert counts.min() > 65 and counts.max() < 135


def test_ranks_get_disjoint_equal_shares_that_change_with_seed_and_epoch(made):
    dataset = streamtok.open(made("plain"))
    shares = [dataset.shuffled(1, rank=rank, world_size=3)[:]["sample_id"] for rank in range(3)]
    assert [len(share) for share in shares] == [66] * 3
    assert len({id_ for share in shares for id_ in share}) == 198
    orders = [dataset.shuffled(seed, epoch=epoch)[:]["sample_id"] for seed, epoch in [(1, 0), (1, 0), (1, 1), (2, 0)]]
    assert orders[0] == orders[1] != orders[2] != orders[3] != orders[0] != sorted(orders[0])
    with pytest.raises(streamtok.UsageError):
        dataset.shuffled(1, rank=3, world_size=3)


def test_a_share_resumes_exactly_from_every_step(made):
    blocks = streamtok.open(made("plain")).blocks(3)
    share = blocks.shuffled(5, epoch=2, rank=1, world_size=2)
    order = [share.row_number(index) for index in range(len(share))]
    assert len(order) > 1024
    for taken in (*range(0, len(share), 97), len(share)):
        resumed = pickle.loads(pickle.dumps(blocks.shuffled(**share.state(taken), rank=1, world_size=2)))
        assert [resumed.row_number(index) for index in range(len(resumed))] == order[taken:]
        assert resumed.state(len(resumed)) == share.state(len(share))


def test_a_state_holds_after_an_append_and_with_another_world_size(tmp_path):
    source, out = write_jsonl(tmp_path / "a.jsonl", texts(60)), tmp_path / "out"
    streamtok.convert([source], out, tokenizer=tokenizer())
    shares = [streamtok.open(out).shuffled(3, rank=rank, world_size=2) for rank in range(2)]
    seen = [id_ for share in shares for id_ in share[:12]["sample_id"]]
    streamtok.convert([write_jsonl(source, texts(90))], out, tokenizer=tokenizer())
    for rank in range(3):
        seen += streamtok.open(out).shuffled(**shares[0].state(12), rank=rank, world_size=3)[:]["sample_id"]
    assert sorted(seen) == list(range(60))


def test_padding_a_batch_masks_it_from_attention_and_loss():
    rows = [{"input_ids": np.array([5, 0]), "id": "a"}, {"input_ids": np.array([7]), "id": "b"}]
    batch = collate.padded(rows, 0)
    assert plain(batch) == {"input_ids": [[5, 0], [7, 0]], "id": ["a", "b"], "attention_mask": [[1, 1], [1, 0]]}
    assert collate.for_causal_lm(batch)["labels"].tolist() == [[5, 0], [7, -100]]


def test_padded_ids_keep_their_mask_when_columns_are_chosen(made):
    whole, chosen = streamtok.open(made("padded")), streamtok.open(made("padded"), ["input_ids"])
    masks = [collate.padded(list(rows), rows.pad_id)["attention_mask"] for rows in (whole, chosen)]
    assert not masks[0].all() and masks[0].tolist() == masks[1].tolist()
    assert streamtok.open(made("plain"), ["input_ids"]).columns == ["input_ids"]
