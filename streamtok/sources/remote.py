"""URLs, through fsspec: listed, and streamed with bounded retries. No message or name holds a credential."""

from __future__ import annotations

import io
import re
import time
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from xxhash import xxh3_64_intdigest

from streamtok.errors import InputChangedError, MachineError, StreamtokError, UsageError
from streamtok.options import Content
from streamtok.records import Input
from streamtok.sources import names
from streamtok.units import KIB, MIB

RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_VERSION_KEYS = ("ETag", "etag", "blob_id", "Content-MD5", "Last-Modified", "LastModified", "mtime")
_SILENCE_SECONDS = 60
_DISCARD_BYTES = 256 * KIB  # cheaper to read and drop than to ask again
_NO_RANGE_BYTES = 16 * MIB

Result = TypeVar("Result")


def public(url: str) -> str:
    """Without user, password and query. In `hf://name@revision` and the like, `@` is no credential."""
    url = re.sub(r"\?.*=.*|#.*" if not _is_http(url) else r"[?#].*", "", url)
    return re.sub(r"(?<=://)[^/]*@" if _is_http(url) else r"(?<=://)[^/:@]*:[^@]*@", "", url)


def find_urls(url: str, content: Content) -> tuple[list[Input], list[str]]:
    """The files that a URL gives, and the names of those that are skipped."""
    system, path = _file_system(url)
    magic = None if _is_http(url) else re.search(r"[*?\[]", url)
    if not magic:
        details = _retried(url, lambda: system.info(path))
        if details["type"] != "directory":
            return [_input(url, details)], []
    base = url[: url.rindex("/", 0, magic.start())] if magic else url.rstrip("/")
    root = _file_system(base)[1].rstrip("/")
    listed = _retried(url, lambda: (system.glob if magic else system.find)(path, detail=True))
    files = {name[len(root) + 1 :]: details for name, details in listed.items() if details["type"] == "file"}
    saved = {name.removesuffix("state.json") for name in files if name.rpartition("/")[2] == "state.json"}
    inputs, skipped = [], []
    for name in sorted(files, key=lambda name: name.split("/")):
        folder, last = name[: name.rfind("/") + 1], name.rpartition("/")[2]
        if not last or any(map(names.is_passed_over, name.split("/"))):
            continue
        if folder in saved and f"{folder}dataset_info.json" in files and not last.startswith("data-"):
            continue  # the notes and caches of `save_to_disk`
        if content.format or names.format_of(name) or (magic and not url.endswith("*")):
            inputs.append(_input(f"{base}/{name}", files[name]))
        else:
            skipped.append(public(f"{base}/{name}"))
    return inputs, skipped


def stat_url(url: str) -> Input:
    system, path = _file_system(url)
    system.invalidate_cache()
    return _input(url, _retried(url, lambda: system.info(path)))


def has_changed(found: Input) -> bool:
    now = stat_url(found.path)
    return now.size != found.size or (found.mtime_ns > 0 and now.mtime_ns != found.mtime_ns)


def open_url(found: Input, *, jumps: bool) -> BinaryIO:
    if jumps and found.size < 0 and not names.compression_of(found.name):
        raise UsageError(f"{found.name}: the server does not tell its size, which a table needs. Download it first.")
    return io.BufferedReader(_RemoteFile(found, jumps), 64 * KIB if jumps or _is_http(found.path) else 4 * MIB)


def _input(url: str, details: dict[str, Any]) -> Input:
    """The time is a hash of the version. Where the server gives none, it is negative and never repeats."""
    version = next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), None)
    mtime_ns = xxh3_64_intdigest(version.encode()) >> 2 if version else -time.time_ns()
    return Input(public(url), url, -1 if details.get("size") is None else details["size"], mtime_ns)


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _file_system(url: str) -> tuple[Any, str]:
    import fsspec

    scheme = url.partition(":")[0]
    if not _is_http(url) and public(url) != url and scheme in (*_EXTRAS, "hf"):
        raise UsageError(
            f"{public(url)}: {scheme}:// takes credentials from the environment. Leave them out of the URL."
        )
    try:
        if not _is_http(url):
            return fsspec.core.url_to_fs(url)  # type: ignore[no-any-return]
        import aiohttp

        # aiohttp's own limit is five minutes for the whole download.
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        return fsspec.filesystem("http", client_kwargs={"timeout": timeout, "trust_env": True}), url
    except ImportError as error:
        remedy = f"Run: pip install 'streamtok[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else str(error)
        raise UsageError(f"{public(url)}: the driver for {scheme}:// is not installed. {remedy}") from None
    except ValueError:
        raise UsageError(f"{public(url)}: {scheme}:// is not a kind of URL that fsspec knows.") from None


def _retried(url: str, action: Callable[[], Result]) -> Result:
    for pause in (*RETRY_SECONDS, None):
        try:
            return action()
        except (StreamtokError, MemoryError):
            raise
        except Exception as error:  # each driver has its own kinds
            # Over HTTP, fsspec reports every failure as a missing file, with the truth as its cause.
            cause = error.__cause__ if _is_http(url) and isinstance(error, FileNotFoundError) else error
            status = getattr(cause, "status", None)
            if cause is None or isinstance(cause, FileNotFoundError) or status in (404, 410):
                raise UsageError(f"{public(url)}: no such file or folder.") from None
            if isinstance(cause, PermissionError) or status in (401, 403) or "Credentials" in type(cause).__name__:
                raise UsageError(f"{public(url)}: access is denied. Check the credentials.") from None
            if pause is None:
                # A driver's own words may quote the URL, or the signed one that it was redirected to.
                why = f"HTTP status {status}" if status else type(cause).__name__
                raise MachineError(
                    f"{public(url)}: the download keeps failing ({why}). The same command continues."
                ) from None
            time.sleep(pause)
    raise AssertionError


class _RemoteFile(io.RawIOBase):
    """Over HTTP it reads one response for as long as that lasts; other drivers are asked for ranges."""

    def __init__(self, found: Input, jumps: bool) -> None:
        self._found, self._jumps = found, jumps
        self._system, self._path = _file_system(found.path)
        self._offset = self._response_offset = 0
        self._response: Any = None
        self._broken = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._offset = offset + (0, self._offset, self._found.size)[whence]
        return self._offset

    def close(self) -> None:
        self._hang_up()
        super().close()

    def readinto(self, buffer: Any) -> int:
        size = self._found.size
        count = len(buffer) if size < 0 else min(len(buffer), size - self._offset)
        data = _retried(self._found.path, lambda: self._fetch(count)) if count > 0 else b""
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def _fetch(self, count: int) -> bytes:
        if self._broken and has_changed(self._found):
            raise InputChangedError(self._found.name)
        self._broken = True
        if _is_http(self._path):
            data = self._stream(count)
        else:
            data = self._system.cat_file(self._path, start=self._offset, end=self._offset + count)
        if not data and self._found.size >= 0:
            raise EOFError
        self._broken = False
        return data

    def _stream(self, count: int) -> bytes:
        try:
            if self._response is None or not 0 <= self._offset - self._response_offset <= _DISCARD_BYTES:
                self._request()
            while (behind := self._offset - self._response_offset) > 0:
                if not (dropped := len(self._response.read(min(behind, MIB)))):
                    raise EOFError
                self._response_offset += dropped
            data: bytes = self._response.read(count)
            self._response_offset += len(data)
            if not data:
                self._hang_up()
            return data
        except BaseException:
            self._hang_up()
            raise

    def _request(self) -> None:
        self._hang_up()
        found = self._found
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={self._offset}-"} if self._offset else {})
        # With a size, fsspec does not ask for it again.
        self._response = self._system.open(self._path, block_size=0, size=found.size, headers=headers)
        reply = self._response.r
        self._response_offset = self._offset if reply.status == 206 else 0
        if self._jumps and self._offset - self._response_offset > _NO_RANGE_BYTES:
            raise UsageError(f"{found.name}: the server sends no ranges, which a table needs. Download it first.")
        chunked = "chunked" in reply.headers.get("Transfer-Encoding", "")
        if found.size < 0 and not (chunked or reply.content_length is not None or names.compression_of(found.name)):
            raise UsageError(
                f"{found.name}: the server does not tell its length, so a broken connection would pass for its end. "
                "Download it first."
            )

    def _hang_up(self) -> None:
        if response := getattr(self, "_response", None):
            response.close()
        self._response = None
