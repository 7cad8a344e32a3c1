import random
from contextlib import suppress

import pyarrow as pa
import pytest

from streamtok.errors import InputError, TooLargeError
from streamtok.options import Content
from streamtok.records import Reading, Source
from streamtok.sources import formats
from streamtok.sources.find import stat_input
from streamtok.sources.parquet import ParquetTable
from tests.sources.helpers import MIB, WRITERS, Bad, arrow, convert, parquet, put, read, texts_in
from tests.support import column, ids_of, texts

TEXTS = texts(120)
both_formats = pytest.mark.parametrize(
    ("name", "write"), [("a.parquet", parquet), ("a.arrow", arrow)], ids=["parquet", "arrow"]
)


def reader_bytes(path):
    return formats.estimate(Reading(stat_input(str(path)), Source(0, str(path))), Content())[2]


@both_formats
@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.binary(), "dictionary"], ids=str)
def test_text_of_any_string_type_is_read(tmp_path, name, write, kind):
    text = pa.array(TEXTS).dictionary_encode() if kind == "dictionary" else pa.array(TEXTS, kind)
    assert texts_in(tmp_path / name, write(pa.table({"text": text})), task_bytes=2000) == TEXTS


@both_formats
def test_a_nested_field_is_read_and_null_is_bad(tmp_path, name, write):
    rows = [
        {"doc": {"n": 1, "body": "a"}},
        {"doc": None},
        {"doc": {"n": 1, "body": None}},
        {"doc": {"n": 1, "body": ""}},
    ]
    null = 'field "doc.body" is null, not text. Mend the record'
    assert texts_in(tmp_path / name, write(rows), field="doc.body") == ["a", Bad(2, null), Bad(3, null), ""]


@both_formats
def test_what_is_not_text_is_bad(tmp_path, name, write):
    assert "int64, not text" in texts_in(tmp_path / name, write([{"text": 7}]))[0].reason
    good, bad = texts_in(tmp_path / name, write([{"text": b"ok"}, {"text": b"caf\xe9"}]))
    assert (good, "not UTF-8" in bad.reason) == ("ok", True)
    with pytest.raises(InputError, match=r'no field "text" \(it has "id", "body"\). Pass --field body'):
        texts_in(tmp_path / name, write([{"id": 1, "body": "a"}]))


@both_formats
def test_nested_values_are_given_for_chat_and_answers(tmp_path, name, write):
    rows = [
        {"text": "q", "answers": {"text": ["a"], "answer_start": [n]}, "messages": [{"role": "user"}] * n}
        for n in range(3)
    ]
    path = put(tmp_path / name, write(rows))
    assert read(path, chat=True, task_bytes=1).values == rows
    assert read(path, pair_field="text", answers_field="answers").values == [row["answers"] for row in rows]


@pytest.mark.parametrize("name", ["table.parquet", "file.arrow", "stream.arrow", "packed.feather"])
def test_a_cut_table_is_an_error_and_a_damaged_one_never_crashes(tmp_path, name):
    data = WRITERS[name]([{"text": text} for text in TEXTS])
    rng = random.Random(6)
    for size in [1, 7, len(data) - 8, len(data) - 1, *rng.sample(range(1, len(data)), 30)]:
        with pytest.raises(InputError, match="cut short or corrupt"):
            texts_in(tmp_path / name, data[:size])
    for _ in range(100):
        at = rng.choice([rng.randrange(600), rng.randrange(len(data)), len(data) - 1 - rng.randrange(600)])
        try:
            records = texts_in(tmp_path / name, data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :])
        except (InputError, TooLargeError):
            continue
        assert len(records) == len(TEXTS), at


def test_no_damage_to_a_parquet_footer_crashes_or_shortens(tmp_path):
    data = parquet([{"text": text} for text in "abc"], store_schema=False)
    for at in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data)):
        for flip in (1, 2, 16):
            with suppress(InputError):
                assert len(texts_in(tmp_path / "a.parquet", data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :])) == 3


@pytest.mark.parametrize("options", [{}, {"write_page_index": True}], ids=str)
def test_parquet_files_that_were_joined_are_not_read_as_the_first_alone(tmp_path, options):
    first, second = (parquet([{"text": text, "n": 1}], compression="none", **options) for text in ("one", "two"))
    with pytest.raises(InputError, match="joined end to end"):
        texts_in(tmp_path / "a.parquet", first + second)


def test_a_parquet_page_that_fails_its_checksum_is_an_error(tmp_path):
    data = parquet([{"text": text} for text in TEXTS], compression="none", write_page_checksum=True)
    with pytest.raises(InputError, match="corrupt"):
        texts_in(tmp_path / "a.parquet", data.replace(b"river", b"rider", 1))


def test_only_the_needed_columns_of_parquet_are_read(tmp_path):
    rows = [{"blob": b"marker" * 999, "text": "a"}]
    data = parquet(rows, compression="none", write_page_checksum=True, write_statistics=False)
    assert texts_in(tmp_path / "a.parquet", data.replace(b"marker", b"broken")) == ["a"]


def test_parquet_is_charged_for_its_pages_not_its_row_groups(tmp_path):
    table = pa.table({"text": [f"{number} " + "word " * 2000 for number in range(2000)]})
    small = put(tmp_path / "small.parquet", parquet(table, write_batch_size=16))
    assert reader_bytes(small) < 10 * MIB < table.nbytes
    assert len(texts_in(small, reader_bytes=reader_bytes(small))) == 2000
    large = put(tmp_path / "large.parquet", parquet(table, use_dictionary=False, data_page_size=64 * MIB))
    with pytest.raises(TooLargeError) as caught:
        read(large, reader_bytes=10 * MIB)
    assert (caught.value.limit, caught.value.size) == ("reader_bytes", reader_bytes(large))


@pytest.mark.parametrize("distinct", [True, False])
def test_long_parquet_rows_after_short_ones_come_in_small_batches(tmp_path, distinct):
    long = [f"{number * distinct}" + "x" * 100_000 for number in range(200)]
    table = pa.table({"text": [str(number) for number in range(20_000)] + long})
    with put(tmp_path / "a.parquet", parquet(table, write_batch_size=8)).open("rb") as file:
        sizes = [batch.nbytes for batch, _ in ParquetTable(file, True, 64 * MIB).batches(["text"], 0, MIB)]
    assert max(sizes) < 5 * MIB < sum(sizes) / 3


def test_a_compressed_arrow_batch_is_charged_before_it_is_unpacked(tmp_path):
    table = pa.table({"text": ["word " * 2000] * 1000})
    for start in (pa.ipc.new_file, pa.ipc.new_stream):
        path = put(tmp_path / "a.arrow", arrow(table, start, rows=1000, compression="zstd"))
        with pytest.raises(TooLargeError) as caught:
            read(path, reader_bytes=MIB)
        assert table.nbytes <= caught.value.size <= reader_bytes(path)
        assert len(texts_in(path, arrow(table, start, rows=1000), reader_bytes=MIB)) == 1000


@pytest.mark.parametrize("damage", ["a null", "a page"])
def test_a_parquet_file_that_is_replaced_after_an_error_is_converted_once(tmp_path, damage):
    rows = [{"text": text} for text in [*TEXTS, "the very last"]]
    options = {"row_group_size": 30, "compression": "none", "write_page_checksum": True}
    data = (
        parquet(rows, **options).replace(b"very", b"vary") if damage == "a page" else parquet([*rows, {"text": None}])
    )
    with pytest.raises(InputError):
        convert(put(tmp_path / "a.parquet", data), tmp_path / "out", shard_size="2K", task_size=500)
    convert(put(tmp_path / "a.parquet", parquet(rows, **options)), tmp_path / "out", shard_size="2K")
    assert column(tmp_path / "out") == [ids_of(row["text"]) for row in rows]


@pytest.mark.integration
def test_datasets_are_read_as_objects_and_as_saved_folders(tmp_path):
    import datasets

    dataset = datasets.Dataset.from_dict({"text": TEXTS, "n": range(120)}).shuffle(seed=1).select(range(100))
    datasets.DatasetDict(train=dataset).save_to_disk(tmp_path / "saved", num_shards={"train": 3})
    datasets.load_from_disk(tmp_path / "saved")["train"].map(lambda row: row)  # leaves a cache file there
    for number, given in enumerate([dataset, dataset.to_iterable_dataset(), tmp_path / "saved"]):
        assert convert(given, tmp_path / str(number), keep="n").skipped == []
        assert column(tmp_path / str(number)) == [ids_of(text) for text in dataset["text"]]
        assert column(tmp_path / str(number), "n") == list(dataset["n"])
