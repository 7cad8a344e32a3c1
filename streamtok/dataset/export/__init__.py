"""`streamtok.export`: sources -> one side of the split -> rows or documents -> shuffle -> a format's writer."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from streamtok.dataset.export.destination import drafted
from streamtok.dataset.export.feed import Feed
from streamtok.dataset.export.plan import Plan, Target, make_plan
from streamtok.dataset.options import Exporting
from streamtok.dataset.origins import provenance_path
from streamtok.errors import MachineError, UsageError
from streamtok.options import read_options, refuse_unknown
from streamtok.report import Watcher
from streamtok.samples import count_into
from streamtok.store import durable

PathLike = str | os.PathLike[str]


@dataclass
class Split:
    rows: int = 0  # documents, in a flat format
    tokens: int = 0


@dataclass
class Exported:
    out: str
    format: str
    unit: str  # what `rows` counts: "row" or "document"
    rows: int = 0
    tokens: int = 0
    splits: dict[str, Split] = field(default_factory=dict)
    first_samples: list[int] = field(default_factory=list)  # what was added to the sample ids of each source
    counts: dict[str, int] = field(default_factory=dict)
    seconds: float = 0


def export(
    sources: PathLike | Iterable[PathLike], out: PathLike, *, to: str, progress: Watcher | None = None, **options: Any
) -> Exported:
    """Write one dataset, or several joined, into the new folder `out`, which appears whole or not at all.

    Keywords mirror the command's options: `shuffle`, `validation`, `eos`, `memory` and the rest.
    """
    started = time.monotonic()
    refuse_unknown(options, Exporting)
    paths = [Path(path) for path in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    try:
        plan = make_plan(paths, to, read_options(Exporting, options))
        report = Exported(os.fspath(out), to, "document" if plan.format.flat else "row")
        with drafted(Path(out), paths, overwrite=plan.options.overwrite) as (draft, scratch):
            _write(plan, draft, Feed(plan, scratch, progress), report)
    except OSError as error:
        raise MachineError.from_os_error(error, out) from error
    report.first_samples = [source.first_sample for source in plan.sources]
    report.seconds = time.monotonic() - started
    return report


def _write(plan: Plan, draft: Path, feed: Feed, report: Exported) -> None:
    module = import_module(f"streamtok.dataset.export.formats.{plan.format.module}")
    divided = len(plan.splits) > 1
    for name in reversed(plan.splits):  # the small side first, so that an empty one is refused early
        target = Target(draft / name if divided and plan.format.folders else draft, name, plan, {})
        target.folder.mkdir(exist_ok=True)
        module.write(feed.documents(target) if plan.format.flat else feed.rows(target), target)
        split = Split(*feed.given)
        if not split.rows and (divided or plan.format.flat):
            remedy = " Pass another --validation, or convert more." if divided else ""
            raise UsageError(f"the {name} split would be empty.{remedy}")
        report.splits = {name: split} | report.splits
        report.rows, report.tokens = report.rows + split.rows, report.tokens + split.tokens
        count_into(report.counts, target.tally)
        _record(plan, target.folder, name if divided else None)
    if divided:
        _record(plan, draft, None)
        if plan.to == "datasets":
            durable.write(draft / "dataset_dict.json", [msgspec.json.encode({"splits": plan.splits})])


def _record(plan: Plan, folder: Path, split: str | None) -> None:
    path = provenance_path(folder)
    path.parent.mkdir(exist_ok=True)
    durable.write(path, [msgspec.json.format(msgspec.json.encode(plan.provenance(split))), b"\n"])
