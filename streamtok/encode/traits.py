"""What a loaded tokenizer turned out to be like. Workers send this to a parent that never loads one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Template = tuple[tuple[int | Literal["A", "B"], int], ...]
"""What the post-processor makes of a sample: `(item, type_id)`, where an item is a token id or one of the texts."""


@dataclass(frozen=True, slots=True)
class Traits:
    dtype: Literal["uint16", "int32"]
    single: Template
    pair: Template
    special_ids: frozenset[int]
    probe: str
    """A digest of the ids of probe texts: workers that agree on it encode alike."""
