import json

import pytest

import streamtok
from tests.dataset.kinds import TEXTS, rows_of
from tests.support import shard_bytes, texts, tokenizer, write_jsonl

LAYOUTS = [{"layout": "datasets"}, {"compress": "zstd"}, {"layout": "datasets", "compress": "zstd"}]


@pytest.mark.parametrize("options", LAYOUTS, ids=str)
def test_every_layout_resumes_and_appends_to_the_rows_of_the_default(tmp_path, options):
    source = write_jsonl(tmp_path / "a.jsonl", TEXTS)

    def convert(name, **more):
        return streamtok.convert([source], tmp_path / name, tokenizer=tokenizer(), pack=64, shard_size="8K", **more)

    convert("default"), convert("whole", **options)
    with pytest.raises(streamtok.TryAgainError):
        convert("resumed", max_time=0, task_size=1000, **options)
    convert("resumed", **options)
    assert shard_bytes(tmp_path / "resumed") == shard_bytes(tmp_path / "whole")
    write_jsonl(source, TEXTS + texts(50, 1))
    convert("default"), convert("resumed", **options)
    assert rows_of(tmp_path / "resumed") == rows_of(tmp_path / "default")
    assert streamtok.verify(tmp_path / "resumed", against_source=20).compared == 20
    if "compress" in options:
        assert len(shard_bytes(tmp_path / "resumed")["shard-000000.arrow"]) < 8192
    if "layout" in options:
        old, new = (json.loads((tmp_path / name / "state.json").read_text()) for name in ("whole", "resumed"))
        assert [file["filename"] for file in new["_data_files"]] == list(shard_bytes(tmp_path / "resumed"))
        assert old["_fingerprint"] != new["_fingerprint"]
