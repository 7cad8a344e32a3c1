"""What was asked for, and whether it is what the dataset was made with."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from streamtok import machine
from streamtok.encode.spec import TokenizerSpec, is_local, locate
from streamtok.errors import MismatchError
from streamtok.options import Content, Run, flag
from streamtok.report import Watcher
from streamtok.store.manifest import META, Manifest, tokenizer_folder
from streamtok.units import MIB

# A caller's process may hold gigabytes of its own. This much of it is what streamtok would have loaded anyway.
_OUR_SHARE_BYTES = 72 * MIB


@dataclass(frozen=True)
class Job:
    inputs: Any
    tokenizer: str
    content: Content
    run: Run
    watch: Watcher = lambda _: None
    started: float = field(default_factory=time.time)
    caller_bytes: int = field(default_factory=lambda: max(0, machine.resident_bytes() - _OUR_SHARE_BYTES))


def settings_hash(spec: TokenizerSpec, content: Content) -> str:
    """Of what these options take from the files beside tokenizer.json."""
    used = {
        "eos": spec.named["eos"] if content.eos and not content.eos_token else None,
        "pad": spec.named["pad"] if (content.pad or content.tail == "pad") and not content.pad_token else None,
        "chat": spec.config if content.chat else None,
    }
    return xxh3_64_hexdigest(msgspec.json.encode(used, order="sorted"))


def match_dataset(job: Job, folder: Path, manifest: Manifest | None) -> tuple[TokenizerSpec | None, bool]:
    """The tokenizer, and whether the job continues the dataset. None stands for the dataset's own copy."""
    if (folder / META / "export.json").exists():
        raise MismatchError(f"{folder} is an export. Convert into the dataset that it was made of, and export again.")
    if manifest is None or job.run.overwrite:
        return locate(job.tokenizer, hold=True), False
    pinned = job.tokenizer == manifest.tokenizer.name and not is_local(job.tokenizer)
    spec = None if pinned else locate(job.tokenizer, hold=True)
    differences = [
        f"{flag(option.name)} {_shown(old)} (now {_shown(new)})"
        for option in fields(Content)
        if (old := getattr(manifest.content, option.name)) != (new := getattr(job.content, option.name))
    ]
    if spec and spec.digest != manifest.tokenizer.digest:
        differences.append(f"another tokenizer ({manifest.tokenizer.name}, as it was then)")
    elif spec and not differences and settings_hash(spec, job.content) != manifest.tokenizer.settings:
        differences.append("another end token, pad token or chat template in the tokenizer's files")
    # A first try has left nothing to protect: neither a wrong option, nor column types that no record showed.
    if manifest.state.samples == 0 and (differences or job.content.keep):
        return spec or locate(job.tokenizer), False
    if not differences:
        return spec, True
    raise MismatchError(
        f"{folder} was made with {'; '.join(differences)}. Convert into a new folder, or pass what it was made "
        f"with (its tokenizer is in {tokenizer_folder(folder)}), or --overwrite it."
    )


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    text = "unset" if value in (None, ()) else ",".join(value) if isinstance(value, tuple) else str(value)
    return text if len(text) <= 40 else f"{text[:37]}..."
