"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

from __future__ import annotations

import os
from importlib import import_module

import click

from streamtok import __version__
from streamtok.cli.frame import Commands, run_and_exit

_COMMANDS = ("convert", "info", "show", "verify", "export", "merge")


class _Lazy(Commands):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"streamtok.cli.{cmd_name}").command if cmd_name in _COMMANDS else None


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="streamtok")
def streamtok() -> None:
    """Tokenize huge corpora into Arrow shards, within a memory budget.

    \b
      streamtok convert corpus/ -o out -t openai-community/gpt2 --pack 2048
      streamtok info out
      streamtok export out -o train --to megatron
    """
    if os.environ.get("NO_COLOR"):
        click.get_current_context().color = False


def main() -> None:
    run_and_exit(streamtok)
