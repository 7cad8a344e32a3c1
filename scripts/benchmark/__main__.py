"""python -m scripts.benchmark SUITE --data DIR: measure streamtok beside its peers, and print Markdown tables."""

import tempfile
from importlib import import_module
from pathlib import Path

import click

from scripts.benchmark.harness import Bench

SUITES = ("speed", "memo", "pipeline", "memory", "formats", "training", "finetuning", "parts", "features", "soak")


@click.command(help=__doc__)
@click.argument("suite", type=click.Choice(SUITES))
@click.argument("cases", nargs=-1)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds corpus/*.jsonl[.zst].")
@click.option("--scratch", type=Path, default=Path(tempfile.gettempdir()) / "streamtok-benchmark", show_default=True)
@click.option("--repeats", default=3, show_default=True)
def main(suite: str, cases: tuple[str, ...], data: Path, scratch: Path, repeats: int) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    import_module(f"scripts.benchmark.{suite}").run(Bench(data.absolute(), scratch.absolute(), repeats, cases))


main()
