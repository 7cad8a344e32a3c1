"""streamtok export"""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

from streamtok.cli.frame import Command, json_option, options_of, print_json, quiet_option
from streamtok.cli.text import counted, printable, say
from streamtok.dataset.options import FORMATS, Exporting


@click.command("export", cls=Command, short_help="Join, shuffle, split and write datasets in a trainer's format.")
@click.argument("sources", metavar="SRC...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="DEST", required=True, help="A new folder for the result.")
@click.option("--to", metavar="FORMAT", required=True, help=f"One of {', '.join(FORMATS)}.")
@json_option
@quiet_option
@options_of(Exporting)
def command(sources: tuple[str, ...], out: str, to: str, as_json: bool, quiet: bool, **options: Any) -> None:
    """\b
      streamtok export out -o data --to megatron --shuffle 1
      streamtok export out -o data --to nanogpt --validation 0.01 --eos
      streamtok export web code -o mix --to datasets --shuffle 1 --memory 256M

    Write one dataset, or several joined, in another format without tokenizing again. DEST appears whole or not at all.
    """
    from streamtok import machine

    machine.claim_process()
    from streamtok.cli.progress import watching
    from streamtok.cli.summary import count_lines
    from streamtok.dataset.export import export

    with watching(quiet=quiet) as watch:
        report = export(list(sources), out, to=to, progress=watch, **options)
    if not quiet:
        say(f"Exported to {printable(out)} ({to} format) in {report.seconds:.1f} s.")
        for name, split in report.splits.items():
            say(f"  {name}: {counted(split.rows, report.unit)}, {counted(split.tokens, 'token')}")
        for line in count_lines(report.counts):
            say(f"  {line}")
    if as_json:
        print_json({**asdict(report), "exit": 0})
