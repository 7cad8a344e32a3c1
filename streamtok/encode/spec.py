"""Find a tokenizer and describe it without loading it."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from streamtok.encode import footprint
from streamtok.encode.document import is_byte_level
from streamtok.errors import MachineError, UsageError

ROLES = ("bos", "eos", "pad", "unk", "cls", "sep", "mask")
_TOKENIZER = "tokenizer.json"
_CONFIGS = ("tokenizer_config.json", "special_tokens_map.json", "config.json")
# The keys of `config` for chat templates, each with its name in a list of templates and the file that overrides it.
_TEMPLATES = {
    "chat_template": ("default", "chat_template.jinja"),
    "tool_use_template": ("tool_use", "additional_chat_templates/tool_use.jinja"),
}
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@.+)?")


@dataclass(frozen=True)
class TokenizerSpec:
    """Where a tokenizer is and what its files say. Small enough to send to every worker."""

    name: str
    path: Path
    digest: str
    config: dict[str, Any] = field(hash=False)
    """`eos_token` and the like as strings, and the chat templates."""
    named: dict[str, list[str | int]] = field(hash=False)
    """For each role, every token or id that any side file gives it."""
    load_bytes: tuple[int, int]
    """A low and a high estimate of the peak memory that loading takes."""
    vocab_bytes: int
    byte_level: bool
    file_hash: int = field(default=0, compare=False)
    held: list[dict[str, Any]] = field(default_factory=list, compare=False, repr=False)
    """The document, to spare reading it again, until someone who needs the memory clears this."""

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"held": []}

    def document(self) -> dict[str, Any]:
        """The effective tokenizer, with its vocabulary and merges left as `msgspec.Raw`."""
        if self.held:
            return self.held[0]
        document, file_hash = _read(self.path)
        if file_hash != self.file_hash and _digest(document) != self.digest:
            raise MachineError(f"{self.path} changed while it was in use. Run the command again.")
        return document

    def json(self) -> bytes:
        return msgspec.json.encode(self.document())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a copy that `locate` describes in the same way."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _TOKENIZER).write_bytes(self.json())
        (folder / _CONFIGS[0]).write_bytes(msgspec.json.encode({**self.config, "named_tokens": self.named}))


def is_local(name: str) -> bool:
    """Whether `name` is a path, rather than a name to ask the hub for."""
    return os.path.exists(name) or name.endswith(".json") or not _HUB_NAME.fullmatch(name)  # noqa: PTH110


def locate(name: str, *, hold: bool = False) -> TokenizerSpec:
    """Describe a hub name (`name@revision` pins it), a folder or a `tokenizer.json`."""
    if is_local(name):
        path = Path(name).expanduser().absolute()
    else:
        from streamtok.encode import hub

        path = hub.fetch(name, (_TOKENIZER, *_CONFIGS, *(file for _, file in _TEMPLATES.values())))
    if path.is_dir():
        path /= _TOKENIZER
    if not path.is_file():
        raise UsageError(f"No tokenizer at {path}. Pass a hub name, a tokenizer.json or a folder that holds one.")
    document, file_hash = _read(path)
    config, named = _side_files(path.parent, document)
    model = document["model"]
    facts = footprint.load_bytes(model), len(model["vocab"]), is_byte_level(document)
    return TokenizerSpec(name, path, _digest(document), config, named, *facts, file_hash, [document] if hold else [])


def _read(path: Path) -> tuple[dict[str, Any], int]:
    try:
        data = msgspec.json.format(path.read_bytes(), indent=-1)
        parts = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        model = msgspec.json.decode(parts.pop("model"), type=dict[str, msgspec.Raw])
        document = {key: msgspec.json.decode(value) for key, value in parts.items()}
        tables = {"vocab": model.pop("vocab")} | ({"merges": model.pop("merges")} if "merges" in model else {})
        document["model"] = {key: msgspec.json.decode(value) for key, value in model.items()} | tables
        document |= {"truncation": None, "padding": None, "added_tokens": document.get("added_tokens") or []}
        for token in document["added_tokens"]:
            if not isinstance(token["content"], str) or not isinstance(token["id"], int):
                raise TypeError("an added token is malformed")
            if token.get("special"):
                token["normalized"] = False
        is_byte_level(document)  # a malformed pre-tokenizer fails here, where it is explained
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a tokenizer.json: {cause}. Pass one that `tokenizers` saved.") from error
    if document["model"].get("dropout"):
        raise UsageError(f'{path} uses BPE dropout, which gives other ids on every run. Set "dropout" to null in it.')
    return document, xxhash.xxh3_64_intdigest(data)


def _digest(document: dict[str, Any]) -> str:
    digest = xxhash.xxh3_128(msgspec.json.encode(document | {"model": None}, order="sorted"))
    for key, value in sorted(document["model"].items()):
        digest.update(key.encode())
        if isinstance(value, msgspec.Raw) and bytes(value).isascii():  # perhaps escaped, as Python's json saves it
            value = msgspec.json.decode(value)
        digest.update(value if isinstance(value, msgspec.Raw) else msgspec.json.encode(value))
    return digest.hexdigest()


def _side_files(folder: Path, document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list[str | int]]]:
    added = {token["id"]: token["content"] for token in document["added_tokens"]}
    config: dict[str, Any] = {}
    named: dict[str, list[str | int]] = {role: [] for role in ROLES}
    try:
        for key, (_, file) in _TEMPLATES.items():
            if (path := folder / file).exists():
                config[key] = path.read_text(encoding="utf-8")
        for path in (folder / name for name in _CONFIGS):
            side = json.loads(path.read_bytes()) if path.exists() else {}  # configs hold `Infinity`; msgspec refuses it
            for role, tokens in named.items():
                said = [side.get(f"{role}_token"), side.get(f"{role}_token_id"), side.get("named_tokens", {}).get(role)]
                tokens += [added.get(token, token) for token in _tokens(said)]
            for key, (name, _) in _TEMPLATES.items():
                template = _listed_template(side.get("chat_template"), name) or side.get(key)
                if template and isinstance(template, str):
                    config.setdefault(key, template)
    except (OSError, ValueError, AttributeError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Repair or remove it.") from error
    for role, tokens in named.items():
        named[role] = list(dict.fromkeys(tokens))
        if text := next((token for token in tokens if isinstance(token, str)), None):
            config[f"{role}_token"] = text
    return config, named


def _tokens(value: Any) -> list[str | int]:
    """A side file gives a token as text, an id, an object with its `content`, or a list of those."""
    if isinstance(value, list):
        return [token for item in value for token in _tokens(item)]
    if isinstance(value, dict):
        return _tokens(value.get("content"))
    return [value] if (isinstance(value, str) and value) or (isinstance(value, int) and value >= 0) else []


def _listed_template(value: Any, name: str) -> Any:
    listed = value if isinstance(value, list) else ()
    return next((entry.get("template") for entry in listed if entry.get("name") == name), None)
