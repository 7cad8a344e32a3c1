"""What all commands share: grouped help, options made from their definitions, signals, and how errors end."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, fields
from itertools import groupby
from typing import Any, NoReturn, TypeVar

import click

from streamtok.cli.text import printable, say, suggestion
from streamtok.errors import MachineError, StreamtokError
from streamtok.options import flag
from streamtok.report import Report
from streamtok.units import format_size

Function = TypeVar("Function", bound=Callable[..., Any])


class GroupedOption(click.Option):
    def __init__(self, *arguments: Any, group: str = "Options", **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.group = group


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        records = [(getattr(each, "group", "Options"), text) for each in options if (text := each.get_help_record(ctx))]
        order = list(dict.fromkeys(group for group, _ in records))
        for group, members in groupby(sorted(records, key=lambda item: order.index(item[0])), lambda item: item[0]):
            with formatter.section(group):
                formatter.write_dl([record for _, record in members], col_max=22)


class Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not args[0].startswith("-") and self.get_command(ctx, args[0]) is None:
            ctx.fail(f"No such command {args[0]!r}.{suggestion(args[0], self.list_commands(ctx))}")
        return super().resolve_command(ctx, args)


def options_of(*kinds: Any) -> Callable[[Function], Function]:
    """An option for each field of these dataclasses. One that is not given arrives as None: defaults live there."""

    def decorate(function: Function) -> Function:
        for spec in reversed([spec for kind in kinds for spec in fields(kind)]):
            about, name = spec.metadata, flag(spec.name)
            help_text = about["help"]
            if spec.default and isinstance(spec.default, int | str):
                shown = format_size(spec.default) if isinstance(spec.default, int) else spec.default
                help_text += f" Default: {shown}."
            if str(spec.type).startswith("bool"):
                name, details = name if spec.default is False else f"{name}/--no-{name[2:]}", {"is_flag": True}
            else:
                details = {"metavar": about.get("metavar") or "|".join(about["choices"])}  # type: ignore[dict-item]
            details |= {"group": about["group"], "hidden": about.get("hidden", False), "default": None}  # type: ignore[dict-item]
            function = click.option(name, spec.name, cls=GroupedOption, help=help_text, **details)(function)
        return function

    return decorate


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print nothing unless there is trouble.")


def print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(value))


class _Signalled(KeyboardInterrupt):
    pass


def run_and_exit(command: click.Command) -> NoReturn:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # a daemon may start us with it closed
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115
    stopped_by: list[int] = []

    def stop(number: int, _: object) -> None:
        stopped_by.append(number)
        if len(stopped_by) == 1:  # a second signal must not interrupt the tidying
            raise _Signalled

    signal.signal(signal.SIGTERM, stop)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, stop)
    try:
        status = command.main(prog_name="streamtok", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        status = _fail(f"{error.format_message()} See --help.", error.exit_code)
    except (click.Abort, KeyboardInterrupt) as error:
        status = 128 + (stopped_by or [signal.SIGINT])[0]
        remedy = " The same command continues." if sys.argv[1:2] in (["convert"], ["merge"]) else ""
        remedy = " Without --overwrite, the same command continues." if remedy and "--overwrite" in sys.argv else remedy
        _fail(f"interrupted.{remedy}", status, getattr(error.__cause__, "report", None))
    except StreamtokError as error:
        status = _fail(str(error), error.exit_code, error.report)
    except OSError as error:
        status = _fail(str(MachineError.from_os_error(error, "streamtok")), MachineError.exit_code)
    sys.exit(status)


def _fail(message: str, status: int, report: Report | None = None) -> int:
    say(f"streamtok: {printable(message, keep_lines=message.startswith('a worker failed'))}")
    if "--json" in sys.argv[1:]:
        with suppress(OSError):  # that may be the very failure
            print_json({**(asdict(report) if report else {}), "exit": status, "error": message})
    return status
