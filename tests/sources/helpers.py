"""Files of every format, and reading them the way the pipeline does, without a tokenizer."""

import bz2
import csv
import gzip
import io
import json
import lzma
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet
import zstandard
from msgspec.structs import replace

import streamtok
from streamtok import digest
from streamtok.options import Content, read_options
from streamtok.records import Position, Reading, Source
from streamtok.sources import formats
from streamtok.sources.chunks import Cutting, Parsing
from streamtok.sources.find import find_inputs
from tests.support import tokenizer

MIB = 1 << 20
COMPRESSORS = {
    "gz": gzip.compress,
    "zst": zstandard.ZstdCompressor(write_checksum=True).compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "bz2": bz2.compress,
}


def jsonl(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records).encode()


def csv_bytes(records, **options):
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, list(records[0]), **options)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


def as_table(records):
    return records if isinstance(records, pa.Table) else pa.Table.from_pylist(records)


def parquet(records, **options):
    pyarrow.parquet.write_table(as_table(records), sink := io.BytesIO(), **options)
    return sink.getvalue()


def arrow(records, start=pa.ipc.new_file, rows=50, **options):
    table = as_table(records)
    with start(sink := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


WRITERS = {
    "lines.jsonl": jsonl,
    **{f"lines.jsonl.{suffix}": lambda r, pack=pack: pack(jsonl(r)) for suffix, pack in COMPRESSORS.items()},
    "lines.json": jsonl,
    "array.json": lambda records: json.dumps(records).encode(),
    "array.jsonl": lambda records: json.dumps(records, ensure_ascii=False).encode(),
    "pretty.json": lambda records: json.dumps(records, indent=2).encode() + b"\n",
    "pretty.json.gz": lambda records: gzip.compress(json.dumps(records, indent=2).encode()),
    "objects.json": lambda records: jsonl(records, indent=2),
    "rows.csv": csv_bytes,
    "rows.tsv.zst": lambda records: COMPRESSORS["zst"](csv_bytes(records, delimiter="\t")),
    "table.parquet": lambda records: parquet(records, row_group_size=70),
    "file.arrow": arrow,
    "stream.arrow": lambda records: arrow(records, pa.ipc.new_stream),
    "packed.feather": lambda records: arrow(records, compression="lz4"),
}


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


class Bad(NamedTuple):
    line: int
    reason: str


class Read(NamedTuple):
    records: list  # each one's text, or `Bad`
    lines: list
    values: list
    kept: list
    stops: list  # the source after each chunk
    tally: dict


def read(given, *, task_bytes=MIB, record_bytes=8 * MIB, reader_bytes=64 * MIB, source=None, **options):
    content = read_options(Content, options).settled()
    listing = find_inputs(given, content)
    (found,) = listing.inputs
    source = source or Source(0, found.name)
    parsing = Parsing(content, formats.kept_schema([Reading(found, source)], content, listing.feeds))
    cutting = Cutting(content, task_bytes, record_bytes, reader_bytes, lambda _: None, listing.feeds)
    result = Read([], [], [], [], [], {})
    for chunk in formats.read_chunks(Reading(found, source), cutting):
        if chunk.last:
            continue
        samples, gain = formats.parse(chunk, parsing)
        at = source.position
        lines = [at.lines + int(line) + 1 for line in samples.lines]
        texts = (samples.text[index].tobytes().decode() if samples.text else None for index in range(len(samples)))
        result.records.extend(
            Bad(line, samples.bad[n]) if n in samples.bad else next(texts) for n, line in enumerate(lines)
        )
        result.lines.extend(lines)
        result.values.extend(samples.values or ())
        result.kept.extend([samples.kept] if samples.kept is not None else [])
        for name, count in samples.tally.items():
            result.tally[name] = result.tally.get(name, 0) + count
        position = Position(
            chunk.end, digest.add(at.digest, gain), at.lines + samples.line_count, at.records + len(samples)
        )
        source = replace(source, position=position, head=chunk.head)
        result.stops.append(source)
    return result


def texts_in(path, data=None, **options):
    return read(path if data is None else put(path, data), **options).records


def convert(inputs, out, **options):
    return streamtok.convert(inputs, out, **{"tokenizer": tokenizer(), "workers": 0} | options)
