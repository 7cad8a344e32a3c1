"""What a run tells its caller, while it works and when it ends."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Progress(NamedTuple):
    done_bytes: int  # of the input as stored
    total_bytes: int | None
    text_bytes: int  # decompressed
    tokens: int
    budget: int


Watcher = Callable[[Progress], None]


@dataclass
class Report:
    out: str
    # The dataset as a whole. Rejected records count among the samples, since they keep their ids.
    samples: int = 0
    rows: int = 0
    tokens: int = 0  # ids stored, padding included
    rejected: int = 0
    shards: int = 0
    finished: bool = True  # False if a run was cut short, and the same command has more to do
    counts: dict[str, int] = field(default_factory=dict)  # special_text_samples, truncated_tokens, pad_tokens, ...
    fill: float | None = None  # the share of packed rows that is not padding or left empty
    trained_share: float | None = None  # of the tokens, with --chat

    # This run.
    new_samples: int = 0
    new_rows: int = 0
    new_tokens: int = 0
    new_rejected: int = 0
    files: int = 0  # read
    text_bytes: int = 0
    seconds: float = 0
    plan: dict[str, int] | None = None  # how the budget was divided; None if there was nothing to convert
    replaced_workers: int = 0
    skipped: list[str] = field(default_factory=list)  # in a folder, but not data
    newly_skipped: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)  # still being written
    copies: dict[str, str] = field(default_factory=dict)  # converted although they repeat a known file
    extended: dict[str, int] = field(
        default_factory=dict
    )  # files that outgrew a converted fragment, with its sample_id
    abandoned: list[str] = field(default_factory=list)  # gone before they were fully converted
    advice: list[str] = field(default_factory=list)
    preview: dict[str, Any] | None = None  # from a dry run
