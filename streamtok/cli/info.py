"""streamtok info"""

from __future__ import annotations

import shlex
import textwrap
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click

from streamtok.cli.frame import Command, json_option, print_json
from streamtok.cli.text import counted, printable
from streamtok.options import Content, flag
from streamtok.units import format_size

_WIDTH = 80
_LISTED = 8  # sources and runs; --json has all


@click.command("info", cls=Command, short_help="Describe a dataset: counts, settings, sources, runs, lengths.")
@click.argument("out")
@json_option
def command(out: str, as_json: bool) -> None:
    """\b
      streamtok info out
      streamtok info out --json

    Describe a dataset: its counts, settings, sources and runs, and a histogram of lengths. On a large dataset the
    histogram comes from evenly spaced rows.
    """
    from streamtok.dataset.describe import describe
    from streamtok.dataset.reader import Dataset

    facts = describe(Dataset(out))
    if as_json:
        print_json({**facts, "exit": 0})
        return
    click.secho(printable(out), bold=True)
    for label, text in _summary(facts):
        for number, line in enumerate(textwrap.wrap(printable(text), _WIDTH - 13, break_on_hyphens=False)):
            click.echo(f"  {click.style(('' if number else label).ljust(10), dim=True)} {line}")
    for title, *lines in (list(section(facts)) for section in (_sources, _runs, _lengths)):
        if lines:
            click.secho(f"\n{title}", bold=True)
            click.echo("\n".join(f"  {line}" for line in lines))


def _summary(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from streamtok.cli.summary import count_lines

    yield "samples", f"{facts['samples']:,}" + (f", {facts['rejected']:,} rejected" if facts["rejected"] else "")
    if facts["export"] and facts["export"]["split"]:
        yield "", "in all splits together"
    yield "rows", f"{facts['rows']:,}"
    yield "tokens", f"{facts['tokens']:,}"
    yield "shards", f"{facts['shards']:,}, {format_size(facts['bytes'])} on disk"
    if not facts["finished"]:
        yield "state", "unfinished: a run is writing, or the same convert command continues"
    tokenizer = facts["tokenizer"]
    ending = "" if tokenizer["eos_id"] is None else f"; samples end with id {tokenizer['eos_id']}"
    yield "tokenizer", tokenizer["name"] + ending
    yield "settings", " ".join(_settings(facts["settings"])) or "the defaults"
    yield "columns", ", ".join(f"{name}:{kind}" for name, kind in facts["columns"].items())
    if export := facts["export"]:
        how = [f"{export['split']} split"] * bool(export["split"]) + ["shuffled"] * export["shuffled"]
        yield "export of", "; ".join([", ".join(source["path"] for source in export["sources"]), *how])
    for number, line in enumerate(count_lines(facts["counts"])):
        yield "" if number else "counts", line


def _settings(settings: dict[str, Any]) -> Iterator[str]:
    """Those that are not the default, as options."""
    defaults = asdict(Content().settled()) | {"eos": bool(settings["pack"] and not settings["chat"])}
    defaults["pack_mode"] = settings["pack"] and ("fit" if settings["chat"] else "concat")
    for name, value in settings.items():
        if value == defaults[name]:
            continue
        if isinstance(value, bool):
            yield flag(name if value else f"no_{name}")
        elif name == "chat_template":
            yield f"{flag(name)} ({counted(len(value), 'character')})"
        else:
            shown = format_size(value) if name == "shard_size" else ",".join(value) if name == "keep" else str(value)
            yield f"{flag(name)} {shlex.quote(shown)}"


def _sources(facts: dict[str, Any]) -> Iterator[str]:
    sources = facts["sources"]
    yield f"Sources ({len(sources):,})"
    for source in sources[:_LISTED]:
        notes = f", {source['rejected']:,} rejected" * bool(source["rejected"]) + ", in part" * (not source["complete"])
        records = counted(source["records"], "record") + notes
        name, room = printable(source["name"]), _WIDTH - 4 - len(records)
        yield f"{name if len(name) <= room else '...' + name[3 - room :]:<{room}}  {records}"
    if len(sources) > _LISTED:
        yield f"and {len(sources) - _LISTED:,} more; --json lists all"


def _runs(facts: dict[str, Any]) -> Iterator[str]:
    runs = facts["runs"]
    yield f"Runs ({len(runs):,})"
    if len(runs) > _LISTED:
        yield f"{len(runs) - _LISTED:,} earlier; --json lists all"
    for run in runs[-_LISTED:]:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started"]))
        added = f"{counted(run['new_samples'], 'sample')}, {counted(run['new_tokens'], 'token')}"
        yield f"{started} {run['seconds']:>8,.1f} s  {added}{'' if run['finished'] else ', unfinished'}"


def _lengths(facts: dict[str, Any]) -> Iterator[str]:
    if not (lengths := facts["lengths"]):
        yield ""
        return
    basis = f", estimated from {lengths['measured']:,} of them" if lengths["estimated"] else ""
    yield f"Lengths of {lengths['of']} in tokens{basis}"
    yield f"least {lengths['min']:,}, median {lengths['median']:,}, mean {lengths['mean']:,}, most {lengths['max']:,}"
    bins = lengths["histogram"]
    labels = [f"{each['from']:,}-{each['to']:,}" if each["to"] != 2 else "2" for each in bins]
    width, most = max(map(len, labels)), max(each["count"] for each in bins)
    for label, each in zip(labels, bins, strict=True):
        bar = click.style(
            "█" * round(each["count"] * (_WIDTH - 13 - width) / most) or "▏" * bool(each["count"]), fg="cyan"
        )
        yield f"{label:>{width}} {each['count'] / lengths['measured']:>7.1%}  {bar}"
