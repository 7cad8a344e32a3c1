"""Rows through the public interface, and the two references: plain Python, and `tokenizers` 0.23 where installed."""

import pyarrow as pa
import pytest
import tokenizers

import streamtok
from streamtok.encode.spec import locate
from tests.support import FAMILIES, engine, ids_of, table_of, tokenizer, write_jsonl

needs_oracle = pytest.mark.skipif(
    hasattr(tokenizers, "CompiledTokenizer"), reason="tokenizers 1.x has no windows or offsets to compare with"
)


def path_of(name):
    return tokenizer(name) if name in FAMILIES else str(name)


def oracle(name):
    return tokenizers.Tokenizer.from_str(locate(path_of(name)).json().decode())


def converted(folder, records, name="roberta", **options):
    """The rows as dicts, and the report. `records` may be a list of files instead."""
    files = records if hasattr(records[0], "suffix") else [write_jsonl(folder / "in.jsonl", records)]
    options = {"workers": 0, "overwrite": True} | options
    report = streamtok.convert(files, folder / "out", tokenizer=path_of(name), **options)
    return (table_of(folder / "out") if report.shards else pa.table({})).to_pylist(), report


def each(rows, column="input_ids"):
    return [row[column] for row in rows]


def flat(rows, column="input_ids"):
    return [value for row in rows for value in row[column]]


def bare(text, name="roberta"):
    return ids_of(text, name, special_tokens=False)


def token(text, name="roberta"):
    return engine(name).token_to_id(text)


def windows_of(ids, room, stride):
    windows = [ids[:room]]
    while len(ids) > room:
        ids = ids[room - stride :]
        windows.append(ids[:room])
    return windows


def without_edge_whitespace(text, start, end):
    part = text[start:end]
    return (end - len(part.lstrip()), start + len(part.rstrip())) if part.strip() else None
