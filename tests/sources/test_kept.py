import datetime
import decimal
import random

import pyarrow as pa
import pytest

from streamtok.errors import InputError, UsageError
from tests.sources.helpers import Bad, arrow, convert, jsonl, parquet, put, read
from tests.support import column, shard_bytes, table_of, texts


def holey_rows(count):
    rng = random.Random(7)

    def perhaps(value):
        return value if rng.random() < 0.8 else None

    return [
        {
            "text": text,
            "name": perhaps(f"2027-01-{n:02}"),
            "count": perhaps(n + 1),
            "score": perhaps(n / 4),
            "flag": perhaps(n % 3 == 0),
            "tags": perhaps([perhaps(n)] * (n % 3)),
            "meta": perhaps({"ok": perhaps(True), "words": perhaps(["a"] * (n % 2))}),
        }
        for n, text in enumerate(texts(count))
    ]


@pytest.mark.parametrize(("name", "write"), [("a.jsonl", jsonl), ("a.parquet", parquet), ("a.arrow", arrow)])
@pytest.mark.parametrize("options", [{}, {"max_length": 20}], ids=["samples", "windows"])
def test_kept_values_keep_their_types_and_nulls_change_no_byte(tmp_path, name, write, options):
    rows = holey_rows(200)
    rows[50]["text"] = None
    path, names = put(tmp_path / name, write(rows)), list(rows[0])[1:]
    for size in (300, 2500, 10**6):
        convert(path, tmp_path / str(size), keep=names, task_size=size, shard_size="9K", on_error="skip", **options)
    assert shard_bytes(tmp_path / "300") == shard_bytes(tmp_path / "2500") == shard_bytes(tmp_path / "1000000")
    table = table_of(tmp_path / "300")
    assert table.select(names).equals(pa.Table.from_pylist(rows).select(names).take(table["sample_id"]))


def test_types_of_tables_that_json_lacks_are_kept(tmp_path):
    extras = {
        "when": pa.array([datetime.datetime(2027, 1, 2), None], pa.timestamp("ms")),
        "price": pa.array([decimal.Decimal("1.50"), None]),
        "small": pa.array([1, 2], pa.int8()),
        "pairs": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int32())),
    }
    table = pa.table({"text": ["a", "b"], "label": pa.array(["x", None]).dictionary_encode(), **extras})
    convert(put(tmp_path / "a.parquet", parquet(table)), tmp_path / "out", keep=["label", *extras])
    assert table_of(tmp_path / "out").select(["label", *extras]).equals(pa.table({"label": ["x", None], **extras}))


def test_types_come_from_the_first_thousand_records_whatever_the_task_size(tmp_path):
    values = [1] * 999 + [2.5, "3", 2**53 + 1, True, None, 4]
    path = put(tmp_path / "a.jsonl", jsonl({"text": "a", "n": value} for value in values))
    for task_bytes in (700, 10**6):
        result = read(path, keep="n", task_bytes=task_bytes)
        assert result.kept[0].schema.field("n").type == pa.float64()
        assert [record.line for record in result.records if isinstance(record, Bad)] == [1001, 1002, 1003]
    result = read(put(path, jsonl({"text": "a", "n": value} for value in [1, *values])), keep="n")
    assert result.kept[0].schema.field("n").type == pa.int64()
    assert "does not fit its --keep column, of int64" in result.records[1000].reason


def test_later_files_must_fit_the_recorded_types(tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    put(folder / "1.parquet", parquet(pa.table({"text": ["a"], "n": pa.array([1], pa.int16())})))
    convert(folder, out, keep="n")
    put(folder / "2.jsonl", jsonl([{"text": "b", "n": 2}, {"text": "c"}]))
    put(folder / "3.arrow", arrow([{"text": "d", "n": 3}, {"text": "e", "n": 70_000}]))
    with pytest.raises(InputError, match=r"3.arrow row 2: .* int16"):
        convert(folder, out, keep="n")
    convert(folder, out, keep="n", on_error="skip")
    assert column(out, "n") == [1, 2, None, 3]


@pytest.mark.parametrize(("name", "write"), [("a.jsonl", jsonl), ("a.parquet", parquet)])
def test_keeping_a_column_that_is_not_there_is_refused(tmp_path, name, write):
    with pytest.raises(UsageError, match="Pass --keep title"):
        read(put(tmp_path / name, write([{"text": "a", "title": "b"}])), keep="titel")
