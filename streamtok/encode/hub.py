"""Fetch a tokenizer's files from the Hugging Face Hub.

The client weighs over 20 MiB and cannot be unloaded, so it runs in a child process.
"""

from __future__ import annotations

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from streamtok.encode import child
from streamtok.errors import MachineError, StreamtokError, UsageError


def fetch(name: str, files: tuple[str, ...]) -> Path:
    """The cached folder that holds those of `files` that the repository has. It must have the first."""
    output = child.run(__name__, name, *files, failure=f"Could not fetch tokenizer {name}")
    code, text = json.loads(output.splitlines()[-1])
    if code:
        raise (UsageError if code == UsageError.exit_code else MachineError)(text)
    return Path(text)


def main(name: str, *files: str) -> None:
    try:
        answer = 0, str(_download(name, files))
    except StreamtokError as error:
        answer = error.exit_code, str(error)
    print(json.dumps(answer), flush=True)
    os._exit(0)  # the parent is waiting, and tearing the client down takes a while


def _download(name: str, files: tuple[str, ...]) -> Path:
    from huggingface_hub import HfApi, hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    repo, _, revision = name.partition("@")
    try:
        # The listing tells an absent file from one that could not be fetched; an answer to a download does not.
        info = HfApi().model_info(repo, revision=revision or None, timeout=30)
        listed = {sibling.rfilename for sibling in info.siblings or ()}
        present = [file for file in files if file in listed]
        if files[0] not in present:
            raise UsageError(f"{name} has no {files[0]}. Save one with `save_pretrained` and pass its folder.")
        with ThreadPoolExecutor() as pool:
            paths = list(pool.map(lambda file: hf_hub_download(repo, file, revision=info.sha), present))
    except UsageError:
        raise
    except Exception as error:
        refused = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404)
        if refused or isinstance(error, HFValidationError):
            raise UsageError(
                f"No tokenizer {name}: it is not a file or folder here, and the hub does not serve it. "
                "Check the name; for a gated or private model, run `hf auth login`."
            ) from error
        return _cached(name, files, error)
    folder = Path(paths[0]).parent
    _remember(folder, revision or "main", set(files) - listed)
    return folder


def _remember(folder: Path, revision: str, absent: set[str]) -> None:
    """Note in the cache, as the client does, which commit this is and what it lacks: offline runs need both."""
    repo, commit = folder.parent.parent, folder.name
    notes = {repo / ".no_exist" / commit / file: "" for file in absent}
    if revision != commit:
        notes[repo / "refs" / revision] = commit
    with suppress(OSError):  # the cache may be read-only
        for path, text in notes.items():
            if not path.exists() or path.read_text() != text:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)


def _cached(name: str, files: tuple[str, ...], cause: Exception) -> Path:
    """The cached copy, if the cache knows of every file whether it exists: any could name the end token."""
    from huggingface_hub import try_to_load_from_cache

    repo, _, revision = name.partition("@")
    found = [try_to_load_from_cache(repo, file, revision=revision or None) for file in files]
    if isinstance(found[0], str) and None not in found:
        return Path(found[0]).parent
    folder = f" ({Path(found[0]).parent} holds part of it)" if isinstance(found[0], str) else ""
    if isinstance(cause, OSError) and cause.errno in (errno.EACCES, errno.EROFS):
        raise MachineError(f"Could not keep tokenizer {name}: {cause}. Set HF_HOME to a writable folder.")
    reason = str(cause).partition("\n")[0] or type(cause).__name__
    raise MachineError(f"Could not fetch tokenizer {name}: {reason}. Check the network, or pass a folder{folder}.")
