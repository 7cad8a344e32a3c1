"""streamtok merge"""

from __future__ import annotations

from dataclasses import asdict

import click

from streamtok.cli.frame import Command, json_option, print_json, quiet_option


@click.command("merge", cls=Command, short_help="Join the parts that convert --part wrote.")
@click.argument("out", metavar="OUT")
@click.option("--workers", metavar="N", help="Processes that renumber shards; 0 for none. Default: as many as pay.")
@json_option
@quiet_option
def command(out: str, workers: int | None, as_json: bool, quiet: bool) -> None:
    """\b
      streamtok convert corpus/ -o out -t tok.json --part 0/2
      streamtok convert corpus/ -o out -t tok.json --part 1/2
      streamtok merge out

    Join the parts in OUT into one dataset, with the sample ids that one machine would have given. No token is
    rewritten. Run the same command again to finish after an interruption.
    """
    from streamtok import machine

    machine.claim_process()
    from streamtok.cli import summary
    from streamtok.cli.text import counted, printable, say
    from streamtok.pipeline.parts.merge import merge

    report = merge(out, workers=workers)
    if not quiet:
        totals = (report.samples, "sample"), (report.rows, "row"), (report.tokens, "token"), (report.shards, "shard")
        say(f"{printable(out)}: {', '.join(counted(*total) for total in totals)}.")
        for line in (*summary.count_lines(report.counts), *report.advice):
            say(f"  {line}")
    summary.tell_trouble(report)
    if as_json:
        print_json({**asdict(report), "exit": 0})
