"""streamtok verify"""

from __future__ import annotations

from dataclasses import asdict

import click

from streamtok.cli.frame import Command, json_option, print_json, quiet_option
from streamtok.cli.text import counted, printable, say


@click.command("verify", cls=Command, short_help="Check a dataset's shards, and samples against their sources.")
@click.argument("out")
@click.option(
    "--against-source",
    metavar="N",
    type=int,
    default=0,
    help="Also encode N random samples again with plain tokenizers, and compare.",
)
@json_option
@quiet_option
def command(out: str, against_source: int, as_json: bool, quiet: bool) -> None:
    """\b
      streamtok verify out
      streamtok verify out --against-source 1000

    Check every shard's checksum, columns and counters, the logs and the tokenizer's copy against the manifest.
    Exits with 3 if anything is wrong.
    """
    from streamtok import machine

    machine.claim_process()
    from streamtok.cli.progress import watching
    from streamtok.dataset.verify import verify

    with watching(quiet=quiet) as watch:
        found = verify(out, against_source, progress=watch)
    if not quiet:
        totals = (found.shards, "shard"), (found.rows, "row"), (found.tokens, "token")
        say(f"{printable(out)} is sound: {', '.join(counted(*total) for total in totals)}.")
        if against_source:
            say(f"Encoded again from the sources, and equal: {counted(found.compared, 'sample')}.")
        if not found.finished:
            say("Its last run has not finished.")
    for reason, count in found.not_compared.items():
        say(f"Not compared: {counted(count, 'sample')} {printable(reason)}.")
    if as_json:
        print_json({**asdict(found), "exit": 0})
