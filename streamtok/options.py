"""Every option, defined once for the command line and for Python.

Content options decide the output and are recorded with it. Run options never change a row.
"""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from streamtok.errors import UsageError
from streamtok.units import MIB, parse_duration, parse_size

Options = TypeVar("Options")


def option(default: Any, group: str, help: str, **details: Any) -> Any:
    """A field that is also a command-line option. Details: `metavar`, `choices`, `parse`, `hidden`."""
    return field(default=default, metadata={"group": group, "help": help, **details})


def whole_number(least: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not str(value).isdecimal() or int(value) < least:
            raise UsageError(f"{value!r} is not a whole number of at least {least}.")
        return int(value)

    return parse


def _names(value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    return tuple(dict.fromkeys(name.strip() for name in map(_text, names) if name.strip()))


def _text(value: Any) -> str:
    """Bytes of a command line that are not UTF-8 arrive as lone surrogates, which no manifest can hold."""
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        raise UsageError(f"{value!r} is not UTF-8 text.")
    return value


def _codec(name: Any) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise UsageError(f"{name!r} is not a text encoding. Try utf-8, utf-16, latin-1 or cp1252.") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _file_text(path: Any) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error}") from None


def _part(value: Any) -> tuple[int, int]:
    numbers = value.split("/") if isinstance(value, str) else [str(number) for number in value]
    if len(numbers) != 2 or not all(map(str.isdecimal, numbers)) or int(numbers[0]) >= int(numbers[1]):
        raise UsageError(f"{value!r} is not a part. Write I/N with I from 0 to N-1, like 0/8.")
    return int(numbers[0]), int(numbers[1])


_COUNT = {"metavar": "N", "parse": whole_number(1)}
_SIZE = {"metavar": "SIZE", "parse": parse_size}
_TIME = {"metavar": "TIME", "parse": parse_duration}


@dataclass(frozen=True, kw_only=True)
class Content:
    format: str | None = option(
        None,
        "Input",
        "Read every file as this, whatever its extension.",
        choices=("text", "jsonl", "json", "csv", "parquet", "arrow"),
    )
    unit: str = option("line", "Input", "What a sample of a text file is.", choices=("line", "paragraph", "file"))
    separator: str | None = option(None, "Input", "End each text sample at STR instead.", metavar="STR")
    field: str = option("text", "Input", "Name or dotted path of the text.", metavar="NAME")
    pair_field: str | None = option(None, "Input", "Name of a pair's second text.", metavar="NAME")
    keep: tuple[str, ...] = option((), "Input", "Source columns to copy to each row.", metavar="A,B", parse=_names)
    encoding: str = option("utf-8", "Input", "Encoding of text inputs.", metavar="NAME", parse=_codec)

    no_special_tokens: bool = option(False, "Tokens", "Leave out what the tokenizer's post-processor adds.")
    eos: bool | None = option(None, "Tokens", "End each sample with the end token, once. On with --pack.")
    eos_token: str | None = option(None, "Tokens", "The end token, if not the tokenizer's.", metavar="TOKEN")
    pad_token: str | None = option(None, "Tokens", "The pad token, if not the tokenizer's.", metavar="TOKEN")
    special_text: str = option(
        "match",
        "Tokens",
        "Whether special-token text in a sample becomes that token or stays text.",
        choices=("match", "literal"),
    )

    max_length: int | None = option(None, "Rows", "Cut samples into windows of at most N tokens.", **_COUNT)
    stride: int = option(0, "Rows", "Tokens by which windows overlap.", metavar="K", parse=whole_number(0))
    truncate: bool = option(False, "Rows", "Keep the first N tokens and count the rest.")
    pad: bool = option(False, "Rows", "Pad rows to --max-length.")
    pack: int | None = option(None, "Rows", "Pack samples into rows of N tokens.", **_COUNT)
    pack_mode: str | None = option(
        None,
        "Rows",
        "concat cuts one stream (the default); fit packs whole samples (the default with --chat).",
        choices=("concat", "fit"),
    )
    tail: str = option("keep", "Rows", "What becomes of the short last packed row.", choices=("keep", "pad", "drop"))

    chat: bool = option(False, "Fine-tuning", "Render conversations and write labels.")
    chat_template: str | None = option(
        None, "Fine-tuning", "A Jinja template to use instead of the model's.", metavar="FILE", parse=_file_text
    )
    offsets: bool = option(False, "Fine-tuning", "Write each token's character span.")
    answers_field: str | None = option(None, "Fine-tuning", "Write the positions of these answers.", metavar="NAME")

    layout: str = option(
        "arrow", "Output", "datasets makes a folder for datasets.load_from_disk.", choices=("arrow", "datasets")
    )
    shard_size: int = option(256 * MIB, "Output", "Size of a shard before compression.", **_SIZE)
    compress: str | None = option(None, "Output", "Compress the shards.", choices=("zstd",))

    def settled(self) -> Content:
        """These options with their dependent defaults filled in, or an error for those that do not go together."""
        chat = self.chat or self.chat_template is not None
        pack_mode = self.pack_mode or (self.pack and ("fit" if chat else "concat")) or None
        eos = self.eos if self.eos is not None else bool((self.pack and not chat) or self.eos_token)
        settled = replace(self, chat=chat, pack_mode=pack_mode, eos=eos)
        for broken, message in _conflicts(settled):
            if broken:
                raise UsageError(message)
        return settled


def _conflicts(o: Content) -> list[tuple[object, str]]:
    return [
        (o.separator == "", "--separator is empty."),
        (o.separator and o.unit != "line", "--separator and --unit both say where a sample ends. Give one."),
        (o.shard_size < 1, "--shard-size must be above zero."),
        (o.stride and not o.max_length, "--stride needs --max-length."),
        (o.stride and o.truncate, "--stride makes overlapping windows, but --truncate keeps only one. Give one."),
        (o.pad and o.pack, "--pad does not go with --pack. Use --tail pad."),
        (o.pad and not o.max_length, "--pad needs --max-length."),
        (o.truncate and not (o.max_length or o.pack), "--truncate needs --max-length or --pack."),
        (o.pack_mode and not o.pack, "--pack-mode needs --pack."),
        (o.tail != "keep" and not o.pack, "--tail needs --pack."),
        (o.pack and o.max_length and not o.truncate, "--pack does not take windows. Drop --max-length, or --truncate."),
        (o.pack and o.max_length and o.max_length > o.pack, "--max-length is above --pack."),
        (o.pack and o.pair_field, "--pack does not go with --pair-field: a packed row holds many samples."),
        (o.pack and o.keep, "--pack does not go with --keep: a packed row holds many samples."),
        (o.pack and o.offsets, "--pack does not go with --offsets: a packed row holds many samples."),
        (o.answers_field and not o.pair_field, "--answers-field needs --pair-field to name the context."),
        (o.chat and o.pair_field, "--chat does not go with --pair-field."),
        (o.chat and o.offsets, "--chat does not go with --offsets: the tokens come from a template."),
        (o.chat and o.stride, "--chat does not go with --stride: a conversation is never split."),
        (o.chat and o.pack_mode == "concat", "--chat needs --pack-mode fit: a conversation is never split."),
        (o.chat and o.special_text == "literal", "--chat needs --special-text match: templates write special tokens."),
    ]


@dataclass(frozen=True, kw_only=True)
class Run:
    memory: int | None = option(
        None, "Running", "Budget for all processes. Default: half of what is free, at most 512M a core.", **_SIZE
    )
    workers: int | None = option(
        None, "Running", "Worker processes; 0 for none. Default: as many as pay.", metavar="N", parse=whole_number(0)
    )
    on_error: str = option("fail", "Running", "Stop at a bad record, or log it and go on.", choices=("fail", "skip"))
    overwrite: bool = option(False, "Running", "Replace the dataset in OUT.")
    dry_run: bool = option(False, "Running", "Show what would be done, and write nothing.")
    min_age: float = option(0.0, "Running", "Treat files younger than this as still being written.", **_TIME)
    max_time: float | None = option(None, "Running", "Stop at the first commit after this long, with exit 75.", **_TIME)
    part: tuple[int, int] | None = option(
        None, "Clusters", "Convert part I (from 0) of N; streamtok merge joins them.", metavar="I/N", parse=_part
    )
    ray: bool = option(False, "Clusters", "Convert in parts on Ray, then merge.")
    ray_address: str | None = option(None, "Clusters", "The Ray cluster to use. Implies --ray.", metavar="ADDRESS")
    # A Ray task owns one core, whatever its node has.
    cores: int | None = option(None, "Running", "Cores to plan for.", hidden=True, **_COUNT)
    # Lets tests prove that no row depends on it.
    task_size: int | None = option(None, "Running", "Bytes of input in a task.", hidden=True, **_SIZE)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_options(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """The options of `kind` among `given`, parsed and checked. None means the default."""
    specs: tuple[Field[Any], ...] = fields(kind)  # type: ignore[arg-type]
    return kind(**{spec.name: _read(spec, given[spec.name]) for spec in specs if given.get(spec.name) is not None})


def _read(spec: Field[Any], value: Any) -> Any:
    choices = spec.metadata.get("choices")
    try:
        if "parse" in spec.metadata:
            return spec.metadata["parse"](value)
        if choices and value not in choices:
            raise UsageError(f"{value!r} is not one of {', '.join(choices)}.")
        wanted = bool if str(spec.type).startswith("bool") else str
        if not isinstance(value, wanted):
            raise UsageError(f"{value!r} is not a {wanted.__name__}.")
        return _text(value) if wanted is str else value
    except (UsageError, TypeError) as error:
        raise UsageError(f"{flag(spec.name)}: {error}") from None


def refuse_unknown(given: Mapping[str, Any], *kinds: Any) -> None:
    known = [spec.name for kind in kinds for spec in fields(kind)]
    for name in given.keys() - known:
        from difflib import get_close_matches

        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, 1))
        raise UsageError(f"there is no option {name}.{hint}")
