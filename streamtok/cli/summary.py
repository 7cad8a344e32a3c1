"""A run's report, for people."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from streamtok.cli.text import counted, printable, say, some
from streamtok.report import Report
from streamtok.units import format_size

# What is counted, and what is said of it.
_COUNTS = {
    "special_text_samples": ("sample", "with special-token text"),
    "truncated_tokens": ("token", "truncated"),
    "dropped_tail_tokens": ("token", "dropped with the short last row"),
    "pad_tokens": ("token", "of padding"),
    "empty_samples": ("sample", "with no tokens, and so in no packed row"),
    "replaced_surrogates": ("lone surrogate", "replaced by U+FFFD"),
    "end_tokens_added": ("end token", "added"),
    "trained_tokens": ("token", "trained on"),
    "answers_in_no_window": ("answer", "in no window: raise --stride or --max-length"),
    "unanswerable_samples": ("question", "with no answer"),
    "windows_without_answer": ("row", "without the answer, pointing at CLS"),
}


def count_lines(counts: dict[str, int], trained_share: float | None = None) -> Iterator[str]:
    for name, count in counts.items():
        noun, said = _COUNTS.get(name, ("item", f"counted as {name}"))
        share = f" ({trained_share:.1%})" if name == "trained_tokens" and trained_share is not None else ""
        yield f"{counted(count, noun)} {said}{share}"


def tell(report: Report, *, quiet: bool) -> None:
    if report.preview:
        _tell_preview(report, report.preview)
    elif not quiet:
        _tell_outcome(report)
    tell_trouble(report)


def tell_trouble(report: Report) -> None:
    """What someone must hear of, even from cron."""
    if report.new_rejected:
        log = f"{printable(report.out)}/_streamtok/rejects.jsonl"
        say(f"{counted(report.new_rejected, 'bad record')} skipped: see {log}")
    if report.newly_skipped:
        say(f"Skipped, having no data extension (--format takes them): {some(report.newly_skipped)}")
    if report.copies:
        say(f"Converted, though copies of known files: {some([f'{a} (of {b})' for a, b in report.copies.items()])}")
    for name, sample_id in report.extended.items():
        say(f"{printable(name)} extended its last record: sample {sample_id} is a fragment, and the whole is new.")
    if report.abandoned:
        say(f"Gone before it was fully converted: {some(report.abandoned)}")


def _tell_outcome(report: Report) -> None:
    if report.plan is None:
        say("Nothing new.")
    else:
        say(
            f"Converted {counted(report.new_samples, 'sample')} ({report.text_bytes / 1e6:,.1f} MB) in "
            f"{report.seconds:.1f} s: {report.text_bytes / 1e6 / report.seconds:,.1f} MB/s, {_processes(report.plan)}."
        )
    totals = (report.samples, "sample"), (report.rows, "row"), (report.tokens, "token"), (report.shards, "shard")
    say(f"{printable(report.out)}: {', '.join(counted(*total) for total in totals)}.")
    fill = [f"rows are {report.fill:.1%} full"] if report.fill is not None and report.fill < 0.9995 else []
    for line in (*count_lines(report.counts, report.trained_share), *fill, *report.advice):
        say(f"  {line}")
    if old := sorted(set(report.skipped).difference(report.newly_skipped)):
        say(f"Skipped as before: {some(old)}")
    if report.waiting:
        say(f"Still being written, left for the next run: {some(report.waiting)}")


def _processes(plan: dict[str, int]) -> str:
    return counted(plan["workers"], "worker") if plan["workers"] else "one process"


def _tell_preview(report: Report, preview: dict[str, Any]) -> None:
    say("Dry run: nothing was written.")
    for label, names in (("take", preview["take"]), ("skip", report.skipped), ("wait for", report.waiting)):
        if names:
            say(f"Would {label} {counted(len(names), 'file')}: {some(names, 10)}")
    if preview["unchanged"]:
        say(f"Already converted: {counted(preview['unchanged'], 'file')}")
    if not (plan := report.plan):
        say("Nothing new.")
        return
    memo = f"a memo of {format_size(plan['memo_bytes'])}" if plan["memo_bytes"] else "no memo"
    threads = counted(plan["threads"], "thread")
    say(f"Plan for {format_size(plan['budget'])}: {_processes(plan)}, {threads} each, {memo},")
    say(f"  tasks of {format_size(plan['task_bytes'])}, records up to {format_size(plan['record_bytes'])}.")
    for number, text in enumerate(preview["rows"]):
        say(f"Row {number}: {printable(text[:200])}{'...' if len(text) > 200 else ''}")
    if preview["tokens"] is not None:
        say(
            f"Estimate: {preview['tokens']:,} tokens, {format_size(preview['disk_bytes'])} on disk, "
            f"{preview['seconds']:,.0f} s."
        )
