"""The formats and options of `export`, defined once for the command line and for Python."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from streamtok.errors import UsageError
from streamtok.options import option, whole_number
from streamtok.units import MIB, parse_size


class Format(NamedTuple):
    module: str  # in `export.formats`
    flat: bool = False  # holds documents of ids and nothing else
    needs_eos: bool = False  # has no index, so only a token can end a document
    narrow: bool = False  # holds 16-bit ids only
    folders: bool = False  # each split has a folder, rather than a name
    sharded: bool = False  # has several files of --shard-size
    work_bytes: int = 0  # memory that its writer takes,
    batch_copies: int = 0  # and more for each byte of the largest batch


FORMATS = {
    "arrow": Format("arrow", folders=True, sharded=True),
    "datasets": Format("arrow", folders=True, sharded=True),
    "parquet": Format("parquet", folders=True, sharded=True, work_bytes=32 * MIB, batch_copies=8),
    "megatron": Format("megatron", flat=True),
    "nanogpt": Format("nanogpt", flat=True, needs_eos=True, narrow=True),
    "llmc": Format("llmc", flat=True, needs_eos=True, sharded=True),
    "datatrove": Format("datatrove", flat=True, folders=True),
}


def _fraction(value: Any) -> float:
    try:
        if 0 < float(value) < 1:
            return float(value)
    except ValueError:
        pass
    raise UsageError(f"{value!r} is not a fraction between 0 and 1, like 0.01.")


def _columns(value: Any) -> tuple[str, ...]:
    return tuple(value.split(",") if isinstance(value, str) else value)


@dataclass(frozen=True, kw_only=True)
class Exporting:
    shuffle: int | None = option(
        None, "Content", "Shuffle all rows, or a flat format's documents.", metavar="SEED", parse=whole_number(0)
    )
    validation: float | None = option(
        None, "Content", "Set this share of the samples aside.", metavar="FRACTION", parse=_fraction
    )
    eos: bool = option(False, "Content", "End each document of a flat format with the end token, once.")
    eos_token: str | None = option(None, "Content", "The end token, if not the tokenizer's.", metavar="TOKEN")
    drop: tuple[str, ...] = option(
        (), "Content", "Columns that a flat format may leave out.", metavar="A,B", parse=_columns
    )
    shard_size: int | None = option(
        None, "Output", "Size of a file, in formats that have several. Default: 256M.", metavar="SIZE", parse=parse_size
    )
    compress: str | None = option(None, "Output", "Compress arrow or datasets shards.", choices=("zstd",))
    memory: int | None = option(
        None, "Running", "Memory budget. Default: half of what is free, at most 512M.", metavar="SIZE", parse=parse_size
    )
    overwrite: bool = option(False, "Running", "Replace an earlier export in DEST.")
