"""Decide an export before anything is written: what is refused, the end token, and how memory is divided."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamtok import machine
from streamtok.dataset.options import FORMATS, Exporting, Format
from streamtok.dataset.origins import Joined, Provenance, read_provenance
from streamtok.dataset.reader import Dataset
from streamtok.dataset.shardfile import open_shard, read_index
from streamtok.encode.spec import locate
from streamtok.errors import BudgetError, MismatchError, TryAgainError, UsageError
from streamtok.options import Content
from streamtok.units import MIB, format_budget, format_size

# What a flat format holds in its own way, as order, boundaries and the absence of padding.
_IMPLIED_COLUMNS = ("input_ids", "sample_id", "sample_ids", "seq_lengths", "window", "attention_mask")
_PROCESS_BYTES = 90 * MIB  # Python, NumPy and Arrow, with the buffers of the files being written
_BATCH_COPIES = 8  # of the largest batch, on its way from a shard to a writer
_SORT_COPIES = 3
_LEAST_SORT_BYTES, _MOST_SORT_BYTES = 4 * MIB, 512 * MIB
_DEFAULT_BUDGET = 512 * MIB


class Source(NamedTuple):
    dataset: Dataset
    first_sample: int  # added to its sample ids
    parts: list[Joined]  # the converted datasets that it is made of, by its own sample ids
    provenance: Provenance | None

    @property
    def content(self) -> Content:
        return self.dataset.manifest.content


@dataclass(frozen=True)
class Plan:
    sources: list[Source]
    to: str
    format: Format
    options: Exporting
    eos_id: int | None  # to add to documents that do not end with it
    budget: int
    sort_bytes: int  # of rows that are put in order at once

    @property
    def schema(self) -> pa.Schema:
        return self.sources[0].dataset.schema

    @property
    def dtype(self) -> np.dtype[np.integer]:
        return np.dtype(str(self.schema.field("input_ids").type.value_type))

    @property
    def splits(self) -> list[str]:
        return ["train", "validation"] if self.options.validation else ["train"]

    @property
    def shard_size(self) -> int:
        return self.options.shard_size or Content().shard_size

    def provenance(self, split: str | None) -> Provenance:
        parts = [
            msgspec.structs.replace(part, first_sample=part.first_sample + source.first_sample)
            for source in self.sources
            for part in source.parts
        ]
        earlier = [source.provenance for source in self.sources if source.provenance]
        shuffled = self.options.shuffle is not None or any(each.shuffled for each in earlier)
        split = split or next((each.split for each in earlier if each.split), None)
        return Provenance(self.to, parts, shuffled, self.options.shuffle, self.options.validation, split)


class Target(NamedTuple):
    """Where one split goes."""

    folder: Path
    split: str
    plan: Plan
    tally: dict[str, int]  # tokens that this export added or left out

    @property
    def short_name(self) -> str:
        return {"validation": "val"}.get(self.split, self.split)


def make_plan(paths: Sequence[Path], to: str, options: Exporting) -> Plan:
    if to not in FORMATS:
        raise UsageError(f"--to: {to!r} is not one of {', '.join(FORMATS)}.")
    if not paths:
        raise UsageError("no dataset was given to export.")
    form = FORMATS[to]
    _refuse_options(to, form, options)
    sources = _open_sources(paths)
    for source in sources:
        _refuse_unlike(sources[0].dataset, source.dataset)
        _refuse_loss(source, to, form, options)
    budget, sort_bytes = _divide_memory(sources, form, options)
    return Plan(sources, to, form, options, _end_id(sources, form, options), budget, sort_bytes)


def _open_sources(paths: Sequence[Path]) -> list[Source]:
    sources, first_sample = [], 0
    for path in paths:
        dataset, provenance = Dataset(path), read_provenance(path)
        state = dataset.manifest.state
        if state.unfinished:
            raise TryAgainError(f"{path} is unfinished, so an export would lack samples. Let its convert finish first.")
        own = Joined(str(dataset.path), 0, state.samples, dataset.manifest.content)
        sources.append(Source(dataset, first_sample, provenance.sources if provenance else [own], provenance))
        first_sample += state.samples
    return sources


def _refuse_options(to: str, form: Format, options: Exporting) -> None:
    for broken, message in (
        (
            (options.eos or options.eos_token) and not form.flat,
            f"--eos would change the rows that {to} keeps as they are",
        ),
        (options.drop and not form.flat, f"--drop is for flat formats: {to} holds every column"),
        (options.compress and form.module != "arrow", f"--compress does not go with {to}"),
        (
            options.shard_size is not None and not form.sharded,
            f"--shard-size does not go with {to}, which has one file",
        ),
        (options.shard_size == 0, "--shard-size must be above zero"),
    ):
        if broken:
            raise UsageError(f"{message}. Leave it out.")


def _refuse_unlike(first: Dataset, other: Dataset) -> None:
    tokenizers = first.manifest.tokenizer, other.manifest.tokenizer
    if tokenizers[0].digest != tokenizers[1].digest:
        raise MismatchError(
            f"{first.path} and {other.path} were made with different tokenizers ({tokenizers[0].name} and "
            f"{tokenizers[1].name}), so their ids mean different things. Convert both with one."
        )
    if not first.schema.equals(other.schema):
        names = sorted({field.name for field in set(first.schema) ^ set(other.schema)}) or first.schema.names
        raise MismatchError(
            f"{first.path} and {other.path} differ in their columns ({', '.join(names)}). "
            "Convert both with the same options."
        )


def _refuse_loss(source: Source, to: str, form: Format, options: Exporting) -> None:
    dataset, path = source.dataset, source.dataset.path
    contents = [part.content for part in source.parts]
    cut = any(map(_cuts_samples, contents))
    needs_samples = form.flat or (options.validation and source.content.pack)
    if cut and needs_samples and source.provenance and source.provenance.shuffled:
        raise UsageError(
            f"{path} is a shuffled export, so the parts of a sample cannot be put together again. "
            f"Export from {source.parts[0].path} instead."
        )
    if options.validation and len({(each.pack, each.pack_mode, each.tail) for each in contents}) > 1:
        raise UsageError(f"{path} joins rows that were packed in different ways. Export from its sources instead.")
    if not form.flat:
        return
    extra = [name for name in dataset.schema.names if name not in _IMPLIED_COLUMNS or name in source.content.keep]
    if wrong := [name for name in options.drop if name not in extra]:
        raise UsageError(f"--drop {wrong[0]}: {path} has no such column to drop. It has {', '.join(extra) or 'none'}.")
    if any(name not in options.drop for name in extra):
        raise UsageError(
            f"{to} holds only ids, and would lose {', '.join(extra)} of {path}. "
            f"Export --to arrow, datasets or parquet, or pass --drop {','.join(extra)}."
        )
    if any(each.stride for each in contents):
        raise UsageError(f"{path} has overlapping windows, which {to} would repeat as text. Convert without --stride.")
    state = dataset.manifest.state
    if "window" in set(dataset.schema.names).difference(source.content.keep) and (
        source.provenance or state.rows > state.samples - state.rejected
    ):
        _refuse_framed_windows(source, to)
    if form.narrow and dataset.schema.field("input_ids").type.value_type != pa.uint16():
        raise UsageError(f"{to} holds ids up to 65,535, and the tokenizer of {path} has larger ones. Export --to llmc.")
    if form.needs_eos and dataset.eos_id is None and not (options.eos or options.eos_token):
        raise UsageError(f"{to} marks the end of a document with a token, and those of {path} have none. Pass --eos.")


def _cuts_samples(content: Content) -> bool:
    """Whether a sample may lie in several rows."""
    whole = content.truncate or content.chat
    return content.pack_mode == "concat" or (bool(content.pack or content.max_length) and not whole)


def _refuse_framed_windows(source: Source, to: str) -> None:
    """What each window repeats would stand in the middle of the document."""
    path = source.dataset.path
    if source.content.pair_field:
        raise UsageError(f"{path} has a pair's first text in each window, which {to} would repeat. Export its rows.")
    framed = not all(part.content.no_special_tokens for part in source.parts)
    if framed and _adds_tokens(locate(str(source.dataset.tokenizer_path)).document().get("post_processor")):
        raise UsageError(
            f"{path} has special tokens around each window, which {to} would repeat within a document. "
            "Convert with --pack instead of --max-length."
        )


def _adds_tokens(processor: dict[str, Any] | None) -> bool:
    """Whether a post-processor of `tokenizer.json` puts anything around a single text."""
    if not processor:
        return False
    inner, template = processor.get("processors", ()), processor.get("single", ())
    return "sep" in processor or any("SpecialToken" in item for item in template) or any(map(_adds_tokens, inner))


def _end_id(sources: Sequence[Source], form: Format, options: Exporting) -> int | None:
    """From the tokenizer's files, since loading it could take more than the budget."""
    # A dropped last row takes an end token with it, and its sample would run on into the next run's first.
    unended = form.needs_eos and any(part.content.tail == "drop" for source in sources for part in source.parts)
    if not (options.eos or options.eos_token or unended):
        return None
    ends = {source.dataset.eos_id for source in sources}
    if not options.eos_token and len(ends) == 1 and None not in ends:
        return ends.pop()
    spec = locate(str(sources[0].dataset.tokenizer_path))
    document = spec.document()
    ids = set()
    for token in [options.eos_token] if options.eos_token else spec.named["eos"]:
        id_ = (
            token
            if isinstance(token, int)
            else next((t["id"] for t in document["added_tokens"] if t["content"] == token), None)
        )
        if id_ is None:
            vocabulary = msgspec.json.decode(document["model"]["vocab"])
            if isinstance(vocabulary, list):  # Unigram
                vocabulary = {piece: place for place, (piece, _) in enumerate(vocabulary)}
            if (id_ := vocabulary.get(token)) is None:
                raise UsageError(
                    f"the end token {token!r} is not in the vocabulary. Pass --eos-token with one that is."
                )
        ids.add(id_)
    if len(ids) != 1:
        raise UsageError(
            f"the tokenizer's files name {'several end tokens' if ids else 'no end token'}. Pass --eos-token."
        )
    return int(ids.pop())


def _divide_memory(sources: Sequence[Source], form: Format, options: Exporting) -> tuple[int, int]:
    largest = max(_largest_batch(source.dataset) for source in sources)
    held = _PROCESS_BYTES + form.work_bytes + (_BATCH_COPIES + form.batch_copies) * largest
    least = held + _SORT_COPIES * _LEAST_SORT_BYTES
    default = max(least, min(machine.inspect_machine().available_bytes // 2, _DEFAULT_BUDGET))
    budget = default if options.memory is None else options.memory
    if budget < least:
        rows = f", with rows of up to {format_size(largest)}," if largest > 2 * MIB else ""
        raise BudgetError(
            f"this export{rows} does not fit in {format_size(budget)}. Pass --memory {format_budget(least)}."
        )
    return budget, min((budget - held) // _SORT_COPIES, _MOST_SORT_BYTES)


def _largest_batch(dataset: Dataset) -> int:
    """Where shards are compressed, an estimate from the tokens."""
    lists = [field.type for field in dataset.schema if field.name in ("input_ids", "labels", "offset_mapping")]
    token_bytes = sum(
        8 if pa.types.is_nested(kind.value_type) else kind.value_type.byte_width
        for kind in lists
        if pa.types.is_list(kind)
    )
    largest = MIB
    for shard in dataset.shards:
        with open_shard(dataset.path, shard) as file:
            index = read_index(file, shard)
        sizes = np.maximum(np.diff(index.offsets), np.diff(index.tokens) * token_bytes)
        largest = max(largest, int(sizes.max(initial=0)))
    return largest
