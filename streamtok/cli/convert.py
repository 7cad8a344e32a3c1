"""streamtok convert"""

from __future__ import annotations

import re
from dataclasses import asdict
from typing import Any

import click

from streamtok.cli.frame import Command, json_option, options_of, print_json, quiet_option
from streamtok.options import Content, Run

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "0": "\0", "\\": "\\"}


@click.command("convert", cls=Command, short_help="Tokenize files into a dataset, or add what is new to one.")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="OUT", required=True, help="The dataset's folder.")
@click.option("-t", "--tokenizer", metavar="NAME", required=True, help="Hub name[@revision], folder or tokenizer.json.")
@json_option
@quiet_option
@options_of(Content, Run)
def command(inputs: tuple[str, ...], out: str, tokenizer: str, as_json: bool, quiet: bool, **options: Any) -> None:
    """\b
      streamtok convert corpus/ -o out -t openai-community/gpt2 --pack 2048
      streamtok convert 'logs/*.jsonl.zst' -o out -t tok.json --memory 256M
      streamtok convert chats.jsonl -o out -t MODEL --chat --pack 4096

    Tokenize files, folders, patterns, URLs or standard input (-) into Arrow shards. Run the same command again to
    finish after an interruption, or to add what is new.
    """
    from streamtok import machine

    machine.claim_process()
    from streamtok.api import convert
    from streamtok.cli import summary
    from streamtok.cli.progress import watching
    from streamtok.errors import StreamtokError

    if options["separator"]:
        options["separator"] = re.sub(r"\\([nrtf0\\])", lambda match: _ESCAPES[match[1]], options["separator"])
    try:
        with watching(quiet=quiet) as watch:
            report = convert(list(inputs), out, tokenizer=tokenizer, progress=watch, **options)
    except StreamtokError as error:
        if error.report:
            summary.tell_trouble(error.report)
        raise
    summary.tell(report, quiet=quiet)
    if as_json:
        print_json({**asdict(report), "exit": 0})
