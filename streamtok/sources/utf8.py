"""Whether bytes are UTF-8, and what to tell the user if not."""

from __future__ import annotations

import numpy as np
import pyarrow as pa


def is_utf8(data: bytes | memoryview) -> bool:
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def encoding_problem(data: bytes) -> tuple[int, str] | None:
    """If `data` is not UTF-8: the line within it, and what to tell the user."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        column = error.start - data.rfind(b"\n", 0, error.start)
        return data.count(b"\n", 0, error.start), (
            f"byte 0x{data[error.start]:02x} at column {column} is not UTF-8. "
            "Pass --encoding with the file's encoding (latin-1, cp1252, utf-16, ...)"
        )
    return None
