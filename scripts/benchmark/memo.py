"""Each corpus file, and text that never repeats, with the memo and without. Cases are the tokenizers."""

from __future__ import annotations

import sys

from scripts.benchmark.harness import Bench, megabytes, row, table
from scripts.benchmark.speed import BUDGET
from scripts.benchmark.texts import as_jsonl, made, random_words

TOKENIZERS = ("gpt2", "llama3", "mistral", "bert", "t5")
# Users have no such option: here no budget is large enough for a table.
WITHOUT_MEMO = """
from streamtok.cli import main
from streamtok.encode.memo import costs
costs.LEAST_TABLE_BYTES = 1 << 60
main()
"""


def run(bench: Bench) -> None:
    files = {path.name.split(".")[0].split("-")[0]: path for path in reversed(bench.plain())}
    files["random"] = made(bench, "random-words.jsonl", lambda: as_jsonl(random_words()))
    table(
        "Speed against that without the memo", *(f"{name}, {megabytes([path]):.0f} MB" for name, path in files.items())
    )
    for name in filter(bench.wants, TOKENIZERS):
        commands = [bench.convert([path], name, *BUDGET) for path in files.values()]
        times = [bench.seconds(command, [sys.executable, "-c", WITHOUT_MEMO, *command[3:]]) for command in commands]
        row(name, *(without / with_memo for with_memo, without in times))
