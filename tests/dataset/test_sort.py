import numpy as np
import pyarrow as pa
import pytest

from streamtok.dataset.export.sort import Sorter
from streamtok.dataset.export.take import Taker

KEYS = {
    "spread": lambda rng, count: rng.integers(0, 1 << 64, count, np.uint64),
    "clustered": lambda rng, count: rng.integers(0, 50, count, np.uint64),
    "one giant": lambda rng, count: np.where(
        rng.random(count) < 0.9, 7 << 60, rng.integers(0, 1 << 64, count, np.uint64)
    ),
    "extremes": lambda rng, count: rng.choice(np.array([0, (1 << 64) - 1], np.uint64), count),
}


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("run_bytes", [4000, 40_000, 1 << 30])
def test_any_memory_gives_the_stable_order_and_leaves_no_file(tmp_path, keys, run_bytes):
    values = KEYS[keys](np.random.default_rng(0), 2000).astype(np.uint64)
    rows = pa.record_batch({"ids": [[n] * (n % 7) for n in range(2000)], "n": range(2000)})
    keyed = ((rows.slice(at, 30), values[at : at + 30]) for at in range(0, 2000, 30))
    result = pa.Table.from_batches(Sorter(tmp_path, run_bytes).sorted(keyed, 1 << 64, 100_000))
    assert result.to_pylist() == rows.take(values.argsort(kind="stable")).to_pylist()
    assert not list(tmp_path.iterdir())


def test_one_giant_document_passes_in_small_batches(tmp_path):
    rows = pa.record_batch({"ids": [np.zeros(10_000, np.int64)] * 10})
    keyed = ((rows, np.full(10, 5 if number else 9, np.uint64)) for number in range(30))
    sizes = [batch.nbytes for batch in Sorter(tmp_path, 10 << 20).sorted(keyed, 1 << 64, 30 * rows.nbytes)]
    assert max(sizes) < 1.2 * (1 << 20) and sum(sizes) == 30 * rows.nbytes


def test_taking_rows_equals_arrow_for_slices_nulls_and_nested_columns():
    rows = pa.record_batch(
        {
            "ids": pa.array([[1], [], [2, 3], [4]], pa.list_(pa.uint16())),
            "empty": pa.array([[]] * 4, pa.list_(pa.int32())),
            "holes": [[1], None, [None, 2], []],
            "pairs": pa.array([[[0, 1]], [], [[2, 3], [4, 5]], []], pa.list_(pa.list_(pa.int32(), 2))),
        }
    ).slice(1)
    for indices in ([2, 1, 1], [0], []):
        taken = Taker(rows)(np.array(indices, np.int64))
        taken.validate(full=True)
        assert taken.equals(rows.take(pa.array(indices, pa.int64())))
