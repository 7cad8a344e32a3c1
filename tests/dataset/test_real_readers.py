"""Each layout and export, opened by the package that it is for."""

import subprocess
import sys
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pytest

import streamtok
from tests.dataset.kinds import TEXTS, rows_of, samples_of, wide_tokenizer
from tests.support import column, texts, tokenizer, write_jsonl

pytestmark = pytest.mark.integration


@pytest.fixture(params=["narrow", "wide"])
def packed(request, made, tmp_path):
    if request.param == "narrow":
        return made("packed")
    source = write_jsonl(tmp_path / "a.jsonl", [f"w{n} w{69_999 - n} " * (n % 9 + 1) for n in range(1, 200)])
    streamtok.convert([source], tmp_path / "wide", tokenizer=wide_tokenizer(tmp_path), pack=16, eos_token="w0")
    return tmp_path / "wide"


def test_datasets_maps_its_layout_without_a_copy_and_sees_an_append(tmp_path):
    import datasets

    source, out = tmp_path / "a.jsonl", tmp_path / "out"
    for given in (TEXTS, TEXTS + texts(50, 1)):
        streamtok.convert([write_jsonl(source, given)], out, tokenizer=tokenizer(), layout="datasets", shard_size="8K")
        allocated = pa.total_allocated_bytes()
        loaded = datasets.load_from_disk(out)
        assert pa.total_allocated_bytes() - allocated < 2048
        assert loaded.to_list() == rows_of(out)
        # This leaves a cache file in the folder, which must neither upset us nor outlive the append.
        lengths = loaded.map(lambda row: {"length": len(row["input_ids"])})["length"]
        assert list(lengths) == list(map(len, column(out))) and len(lengths) == len(given)
        assert streamtok.verify(out).rows == len(given)


@pytest.mark.parametrize("kind", ["packed", "compressed", "answers", "kept"])
def test_the_default_layout_opens_in_arrow_polars_and_datasets(made, tmp_path, kind):
    import datasets
    import polars
    import pyarrow.dataset

    out, rows = made(kind), rows_of(made(kind))
    assert pyarrow.dataset.dataset(out, format="arrow").to_table().to_pylist() == rows
    assert polars.scan_ipc(out / "*.arrow").collect().to_dicts() == rows
    loaded = datasets.load_dataset("arrow", data_files=f"{out}/*.arrow", split="train", cache_dir=tmp_path)
    assert loaded.to_list() == rows


@pytest.mark.parametrize("compress", [None, "zstd"])
def test_datasets_loads_the_splits_of_an_export(packed, tmp_path, compress):
    import datasets

    streamtok.export(packed, tmp_path / "dest", to="datasets", validation=0.2, compress=compress)
    loaded = datasets.load_from_disk(tmp_path / "dest")
    assert list(loaded) == ["train", "validation"]
    assert samples_of(loaded["train"]) | samples_of(loaded["validation"]) == samples_of(rows_of(packed))


def test_polars_and_datasets_read_parquet(packed, tmp_path):
    import datasets
    import polars

    streamtok.export(packed, tmp_path / "dest", to="parquet", shard_size="8K")
    pattern = f"{tmp_path}/dest/*.parquet"
    assert polars.read_parquet(pattern).to_dicts() == rows_of(packed)
    loaded = datasets.load_dataset("parquet", data_files=pattern, split="train", cache_dir=tmp_path / "cache")
    assert loaded.to_list() == rows_of(packed)


def test_megatron_reads_its_export_which_is_what_its_own_builder_writes(packed, tmp_path):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    streamtok.export(packed, tmp_path / "dest", to="megatron")
    samples = list(samples_of(rows_of(packed)).values())
    loaded = IndexedDataset(f"{tmp_path}/dest/train")
    assert [loaded[number].tolist() for number in range(len(loaded))] == samples
    builder = IndexedDatasetBuilder(f"{tmp_path}/own.bin", dtype=loaded.index.dtype)
    for ids in samples:
        builder.add_item(torch.tensor(ids))
        builder.end_document()
    builder.finalize(f"{tmp_path}/own.idx")
    for suffix in ("bin", "idx"):
        assert (tmp_path / f"own.{suffix}").read_bytes() == (tmp_path / f"dest/train.{suffix}").read_bytes()


def test_datatrove_reads_ids_and_document_ends(packed, tmp_path):
    from datatrove.pipeline.tokens.merger import load_doc_ends
    from datatrove.utils.dataset import DatatroveFolderDataset

    streamtok.export(packed, tmp_path / "dest", to="datatrove")
    samples = list(samples_of(rows_of(packed)).values())
    stream = list(chain.from_iterable(samples))
    width = int((tmp_path / "dest/train.ds.metadata").read_text().splitlines()[0].split("|")[-1])
    loaded = DatatroveFolderDataset(f"{tmp_path}/dest", seq_len=9, token_size=width)
    read = [id_ for number in range(len(loaded)) for id_ in loaded[number]["input_ids"].tolist()]
    assert read == stream[: len(stream) // 10 * 10]
    ends = load_doc_ends((tmp_path / "dest/train.ds.index").open("rb")).tolist()
    assert [stream[start:end] for start, end in zip([0, *ends], ends, strict=False)] == samples


@pytest.mark.parametrize("kind", ["plain", "packed", "answers", "kept", "chat-packed"])
def test_a_dataloader_batches_any_rows_with_no_collate_function(made, kind):
    import torch

    read = []
    for batch in torch.utils.data.DataLoader(streamtok.open(made(kind)), batch_size=7):
        assert batch["input_ids"].dtype == torch.int64
        read += batch["input_ids"][batch["attention_mask"] == 1].tolist()
    rows = rows_of(made(kind))
    assert read == [id_ for row in rows for id_ in row["input_ids"][: sum(row.get("attention_mask", [10**6]))]]


def test_spawned_loader_workers_keep_the_order_and_resume_it(made):
    from torch.utils.data import DataLoader

    dataset = streamtok.open(made("plain"))
    share = dataset.shuffled(1, rank=1, world_size=2)
    resumed = dataset.shuffled(**share.state(3 * 4), rank=1, world_size=2)
    loader = DataLoader(resumed, batch_size=4, num_workers=2, multiprocessing_context="spawn")
    assert [id_ for batch in loader for id_ in batch["sample_id"].tolist()] == share[12:]["sample_id"]


@pytest.mark.parametrize("kind", ["packed", "plain", "chat"])
def test_a_trainer_takes_steps(made, tmp_path, kind):
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    dataset = streamtok.open(made(kind))
    config = GPT2Config(vocab_size=max(map(max, column(made(kind)))) + 1, n_embd=16, n_layer=1, n_head=2)
    arguments = TrainingArguments(tmp_path, max_steps=2, use_cpu=True, report_to=[], save_strategy="no")
    trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=dataset, data_collator=dataset.collate_causal)
    result = trainer.train()
    assert result.global_step == 2 and 0 < result.training_loss < 20


def test_the_example_model_learns(made):
    script = Path(__file__).parents[2] / "scripts/train_example.py"
    lines = subprocess.check_output([sys.executable, script, made("ended"), "--steps", "15"], text=True).splitlines()
    losses = [float(line.split()[-1]) for line in lines]
    assert len(losses) == 15 and losses[-1] < losses[0] - 1


def test_one_command_gives_the_rows_of_tokenize_and_group(tmp_path):
    import datasets
    import torch
    from transformers import PreTrainedTokenizerFast

    given = [f"{text} end" for text in TEXTS]
    theirs = PreTrainedTokenizerFast.from_pretrained(tokenizer())
    ids = [id_ for each in theirs(given)["input_ids"] for id_ in (*each, theirs.eos_token_id)]
    source = write_jsonl(tmp_path / "a.jsonl", given)
    streamtok.convert([source], tmp_path / "out", tokenizer=tokenizer(), pack=64, tail="drop", layout="datasets")
    ours = (
        datasets.load_from_disk(tmp_path / "out").select_columns(["input_ids"]).with_format("torch", dtype=torch.int64)
    )
    assert ours[0]["input_ids"].dtype == torch.int64
    assert ours[:]["input_ids"].tolist() == [ids[at : at + 64] for at in range(0, len(ids) - 63, 64)]
