"""Read SentencePiece's compiled normalization rules: a double-array trie of UTF-8 keys, then their replacements."""

from __future__ import annotations

import base64

import numpy as np

from streamtok.encode.proof import unicode
from streamtok.ragged import Array


class Charsmap:
    def __init__(self, encoded: str) -> None:
        blob = base64.b64decode(encoded)
        size = int.from_bytes(blob[:4], "little")
        self._units = np.frombuffer(blob, "<u4", size // 4, 4).astype(np.int64)
        self._replacements = blob[4 + size :]

    def look_up(self, codes: Array) -> tuple[dict[int, str], Array]:
        """The replacement of each character that is a key, and which characters begin any key."""
        data = np.frombuffer(unicode.text_of(codes).encode("utf-8", "surrogatepass"), np.uint8)
        length = 1 + (codes > 0x7F) + (codes > 0x7FF) + (codes > 0xFFFF)
        start = np.cumsum(length) - length
        begins, replaced = np.zeros(len(codes), bool), {}
        alive = np.flatnonzero(codes)  # a key never holds NUL
        node = np.full(len(alive), _offset(self._units[:1])[0])
        for depth in range(4):
            byte = data[start[alive] + depth]
            unit = self._units.take(node ^ byte, mode="clip")
            node = node ^ byte ^ _offset(unit)
            found, whole = unit & 0x800000FF == byte, length[alive] == depth + 1
            begins[alive[found & whole]] = True
            is_key = found & whole & (unit >> 8 & 1 == 1)
            values = self._units[node[is_key]] & 0x7FFFFFFF
            for code, at in zip(codes[alive[is_key]].tolist(), values.tolist(), strict=True):
                replaced[code] = self._replacements[at : self._replacements.index(0, at)].decode()
            alive, node = alive[found & ~whole], node[found & ~whole]
        return replaced, begins


def _offset(units: Array) -> Array:
    offsets: Array = units >> 10 << ((units & 1 << 9) >> 6)
    return offsets
