import lzma
import random

import pytest
import zstandard

from streamtok.errors import ArchiveError, BudgetError, TooLargeError
from tests.sources.helpers import COMPRESSORS, MIB, convert, jsonl, put, read, texts_in
from tests.sources.test_tables import reader_bytes
from tests.support import column, ids_of, texts

TEXTS = texts(300)
DATA = jsonl({"text": text} for text in TEXTS)
every_kind = pytest.mark.parametrize("suffix", COMPRESSORS)


def long_window(data):
    """As `zstd --long=31` writes through a pipe: a window of 2 GiB, and no size."""
    stream = zstandard.ZstdCompressor(1).compressobj()
    frame = stream.compress(data) + stream.flush()
    return frame[:5] + bytes([(31 - 10) << 3]) + frame[6:]


@every_kind
def test_any_number_of_frames_is_read(tmp_path, suffix):
    frames = [COMPRESSORS[suffix](part) for part in (DATA[:1000], b"", DATA[1000:])]
    assert texts_in(tmp_path / f"a.JSONL.{suffix.upper()}", b"".join(frames)) == TEXTS


def test_skippable_zstd_frames_are_passed_over(tmp_path):
    assert texts_in(tmp_path / "a.jsonl.zst", b"\x50\x2a\x4d\x18\x02\0\0\0ab" + COMPRESSORS["zst"](DATA)) == TEXTS


@every_kind
def test_a_cut_or_damaged_archive_is_an_error(tmp_path, suffix):
    path, data, rng = tmp_path / f"a.jsonl.{suffix}", COMPRESSORS[suffix](DATA), random.Random(8)
    for size in [1, 5, len(data) - 1, len(data) - 4, *rng.sample(range(1, len(data)), 15)]:
        with pytest.raises(ArchiveError, match="cut short"):
            texts_in(path, data[:size])
    for at in rng.sample(range(30, len(data) - 30), 15):
        with pytest.raises(ArchiveError):
            texts_in(path, data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])
    for damaged in (data + b"this is something else", DATA):
        with pytest.raises(ArchiveError, match="corrupt"):
            texts_in(path, damaged)


def test_skipping_does_not_cover_a_cut_archive_and_a_good_copy_is_converted_once(tmp_path):
    lines = TEXTS * 10
    data = COMPRESSORS["gz"](jsonl({"text": text} for text in lines), 1)
    options = {"on_error": "skip", "shard_size": "32K", "task_size": 20_000}
    with pytest.raises(ArchiveError) as caught:
        convert(put(tmp_path / "a.jsonl.gz", data[:-100]), tmp_path / "out", **options)
    assert (caught.value.exit_code, caught.value.report.finished) == (3, False)
    convert(put(tmp_path / "a.jsonl.gz", data), tmp_path / "out", **options)
    assert column(tmp_path / "out") == [ids_of(text) for text in TEXTS] * 10


def test_a_zstd_window_is_charged_by_what_it_comes_to_hold(tmp_path):
    path = put(tmp_path / "a.jsonl.zst", long_window(DATA))
    assert reader_bytes(path) < 2 * MIB
    assert convert(path, tmp_path / "small", memory="256M").samples == len(TEXTS)

    block = (128 << 10 << 3 | 2).to_bytes(3, "little") + b"\n"  # 128 KiB of one byte
    frame = long_window(DATA)
    put(path, frame[:6] + block * 20_000 + frame[6:])
    assert reader_bytes(path) == 2049 * MIB
    with pytest.raises(BudgetError, match=r"--memory \d"):
        convert(path, tmp_path / "large", memory="256M")
    with pytest.raises(TooLargeError) as caught:
        read(path, reader_bytes=MIB)
    assert (caught.value.limit, caught.value.size) == ("reader_bytes", 2049 * MIB)


def test_an_xz_dictionary_is_charged(tmp_path):
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 16 * MIB}]
    path = put(tmp_path / "a.jsonl.xz", lzma.compress(DATA, filters=filters))
    assert 16 * MIB < reader_bytes(path) < 19 * MIB
    assert texts_in(path, reader_bytes=reader_bytes(path)) == TEXTS
    with pytest.raises(TooLargeError):
        read(path, reader_bytes=8 * MIB)
