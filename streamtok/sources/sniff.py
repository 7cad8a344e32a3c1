"""What the first bytes of a file say about it: that it is not what its name claims, or which kind of JSON it is."""

from __future__ import annotations

import codecs
import json
import re
from typing import Literal, NamedTuple

from streamtok.errors import InputError, UsageError
from streamtok.options import Content
from streamtok.sources import names
from streamtok.sources.identity import HEAD_BYTES
from streamtok.units import KIB

SNIFF_BYTES = 64 * KIB

_ARCHIVE = "{} archive. End its name in {}, or decompress it"
_DISGUISES = {
    rb"\x1f\x8b\x08": _ARCHIVE.format("a gzip", ".gz"),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _ARCHIVE.format("a zstd", ".zst"),
    rb"\xfd7zXZ\0": _ARCHIVE.format("an xz", ".xz"),
    rb"BZh[1-9]1AY&SY": _ARCHIVE.format("a bzip2", ".bz2"),
    rb"\x04\x22\x4d\x18|7z\xbc\xaf\x27\x1c|Rar!\x1a\x07": "an archive that streamtok does not read. Unpack it",
    rb"PK\x03\x04": "a zip archive or an office document. Unpack it, or save it as CSV or text",
    rb"(?s:.{257})ustar(\0| {2}\0)": "a tar archive. Unpack it",
    rb"PAR1\x15": "a Parquet file. Pass --format parquet",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file. Pass --format arrow",
    rb"%PDF-\d\.\d\s+%": "a PDF document. Extract its text",
}
_DISGUISE = re.compile(b"|".join(b"(?P<n%d>%s)" % entry for entry in enumerate(_DISGUISES)))
_CONTROLS = bytes(range(32)).translate(None, b"\t\n\v\f\r\x1b")
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    b"\xff\xfe": "utf-16",
    b"\xfe\xff": "utf-16",
}

_SCALAR_MEMBERS = rb'(?:"[^"]*"\s*:\s*(?:"(?:[^"\\]|\\.)*"|[\w.+-]+)\s*,\s*)*'
_SQUAD = re.compile(
    rb'\{\s*%s"data"\s*:\s*\[(?=\s*\{\s*%s"paragraphs"\s*:\s*\[\s*\{)' % (_SCALAR_MEMBERS, _SCALAR_MEMBERS)
)
_PRETTY_OBJECT = re.compile(rb'\{[ \t\r]*\n\s*"')


class JsonLayout(NamedTuple):
    kind: Literal["lines", "array", "objects", "squad"]
    start: int = 0  # of the first record


def refuse_pointer(name: str, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        raise InputError(f"{name} is a Git LFS pointer, not the data. Run git lfs pull.")


def refuse_disguise(name: str, head: bytes, content: Content) -> None:
    """`head` is the start of what should be text, before it is decoded."""
    head = head[:HEAD_BYTES]
    refuse_pointer(name, head)
    if match := _DISGUISE.match(head):
        what = next(what for number, what in enumerate(_DISGUISES.values()) if match[f"n{number}"])
        raise InputError(f"{name} is not text but {what}.")
    if content.encoding.startswith(("utf-16", "utf-32")):
        return
    if content.encoding != "utf-8" and head.startswith(codecs.BOM_UTF8):
        raise InputError(f"{name} starts with the byte order mark of UTF-8. Leave --encoding out.")
    wide = next((encoding for mark, encoding in _WIDE_MARKS.items() if head.startswith(mark)), None)
    controls = _CONTROLS.translate(None, (content.separator or "").encode())
    if not wide and 0 in controls and len(head) > 3:
        even, odd = (8 * head[parity::2].count(0) // len(head) for parity in (0, 1))
        wide = "utf-16-le" if odd > 1 and not even else "utf-16-be" if even > 1 and not odd else None
    if wide:
        raise InputError(f"{name} line 1: from byte 0 on it looks like {wide.upper()}. Pass --encoding {wide}.")
    count = len(head) - len(head.translate(None, controls))
    if count >= max(8, len(head) // 16) and 0 in head:
        raise InputError(f"{name} is binary data, not text. Leave it out, or pass its --format or --encoding.")


def refuse_json_as_text(name: str, head: bytes, content: Content) -> None:
    """Where only the default makes this text, tokenizing JSON's syntax would be a silent mistake."""
    if content.format or names.format_of(name) or content.separator or content.unit != "line":
        return
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    line = text.partition(b"\n")[0]
    opens = line.strip() in (b"[", b"{") or len(line) > SNIFF_BYTES // 2 or line.startswith(b"[")
    if re.match(rb'(\[\s*)?\{\s*"[^"]*"\s*:', text) and (opens or _is_json(line)):
        raise UsageError(f"{name} looks like JSON, and its name does not say. Pass --format jsonl, or --format text.")


def refuse_bare_returns(name: str, head: bytes, remedy: str) -> None:
    """With the line ends of old Macs, the whole file would be one line."""
    if b"\n" not in head and b"\r" in head.strip():
        raise InputError(f"{name} has lines that end in a carriage return alone. {remedy}.")


def json_layout(head: bytes) -> JsonLayout:
    text = head.removeprefix(codecs.BOM_UTF8).lstrip(b" \t\r\n")
    start = len(head) - len(text)
    if text.startswith(b"["):
        line, _, rest = text.partition(b"\n")
        return JsonLayout("lines") if rest.strip() and _is_json(line) else JsonLayout("array", start + 1)
    if match := _SQUAD.match(text):
        return JsonLayout("squad", start + match.end())
    return JsonLayout("objects", start) if _PRETTY_OBJECT.match(text) else JsonLayout("lines")


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data)
    except (ValueError, RecursionError):
        return False
    return True
