import json

import click
import pytest
from click.testing import CliRunner
from rich.cells import cell_len

import streamtok
from streamtok.cli import streamtok as commands
from streamtok.dataset import describe
from tests.dataset.kinds import KINDS, TEXTS, rows_of, samples_of
from tests.support import run, tokenizer, write_jsonl


def output(*arguments, color=False, **environment):
    environment = {"COLUMNS": "80", "NO_COLOR": None} | environment
    result = CliRunner().invoke(commands, map(str, arguments), color=color, env=environment, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


@pytest.mark.parametrize("kind", KINDS)
def test_info_and_show_fit_80_columns_and_say_the_same_without_colour(made, kind):
    for arguments in (["info", made(kind)], ["show", made(kind)], ["show", made(kind), -1, "--ids"]):
        text = output(*arguments)
        assert max(map(cell_len, text.splitlines()[1:])) <= 80
        coloured = output(*arguments, color=True)
        assert coloured != text == click.unstyle(coloured)


@pytest.mark.parametrize("kind", ["plain", "padded", "packed", "fit"])
def test_info_counts_what_is_stored(made, kind):
    facts, rows = json.loads(output("info", made(kind), "--json")), rows_of(made(kind))
    assert (facts["samples"], facts["rows"], facts["rejected"]) == (200, len(rows), 0)
    assert facts["tokens"] == sum(len(row["input_ids"]) for row in rows)
    assert [source["records"] for source in facts["sources"]] == [run["new_samples"] for run in facts["runs"]] == [200]
    lengths = list(map(len, samples_of(rows).values()))
    assert (facts["lengths"]["min"], facts["lengths"]["max"]) == (min(lengths), max(lengths))
    histogram = facts["lengths"]["histogram"]
    assert [each["count"] for each in histogram] == [sum(e["from"] <= n <= e["to"] for n in lengths) for e in histogram]
    assert sum(each["count"] for each in histogram) == 200


def test_info_reads_a_few_batches_of_a_large_dataset_and_says_so(made, monkeypatch):
    monkeypatch.setattr(describe, "_PROBES", 2)
    monkeypatch.setattr(describe, "_SMALL_TOKENS", 0)
    lengths = describe.describe(streamtok.open(made("windows")))["lengths"]
    assert lengths["estimated"] and 0 < lengths["measured"] < len(rows_of(made("windows")))


def test_show_gives_the_text_back_with_its_source(made):
    (row,) = json.loads(output("show", made("plain"), 7, "--json"))["rows"]
    (passage,) = row["passages"]
    assert "".join(token["text"] for token in passage["tokens"]) == TEXTS[7]
    assert passage["file"].endswith("in.jsonl") and passage["record"] == 7


@pytest.mark.parametrize(("kind", "marked"), [("chat", "reply 0"), ("answers", "n0x0")])
def test_show_marks_what_is_trained_on_without_colour(made, kind, marked):
    body = output("show", made(kind), 0).split("in.jsonl")[1].replace("\n  ", "").replace("│", "")
    inside = body[body.index("⟦") + 1 : body.index("⟧")]
    assert inside.strip().startswith(marked) and TEXTS[0] not in inside


def test_text_and_names_never_reach_the_terminal_as_escapes_or_marks(tmp_path):
    nasty = "\x1b]0;title\x07 \x9b31m \u202e [red]⟦x⟧\r"
    source = write_jsonl(tmp_path / "\x1b[2J.jsonl", [{"text": nasty, "id": nasty}])
    streamtok.convert([source], tmp_path / "out", tokenizer=tokenizer(), keep="id")
    for command in ("info", "show"):
        text = click.unstyle(output(command, tmp_path / "out", color=True))
        assert text.replace("\n", "").isprintable() and "\\x1b[2J" in text
    assert "⟦" not in text.split(".jsonl")[1]


def test_a_dataset_without_rows_is_described_shown_and_verified(tmp_path):
    streamtok.convert([write_jsonl(tmp_path / "a.jsonl", [])], tmp_path / "out", tokenizer=tokenizer())
    assert "Lengths" not in output("info", tmp_path / "out")
    assert "no rows" in output("show", tmp_path / "out")
    assert streamtok.verify(tmp_path / "out", against_source=3).rows == 0


def test_a_wrong_row_or_folder_exits_with_2(made, tmp_path):
    for arguments, said in (["show", made("plain"), 200], "200 rows"), (["info", tmp_path], "not a streamtok dataset"):
        result = run(*arguments)
        assert result.returncode == 2 and said in result.stderr


def test_an_export_that_is_no_dataset_names_the_folder_to_use(made, tmp_path):
    for to, said in ("arrow", "arrow/train or"), ("megatron", f"made of: {made('plain')}"):
        streamtok.export(made("plain"), tmp_path / to, to=to, validation=0.5)
        for read in (streamtok.open, streamtok.verify):
            with pytest.raises(streamtok.UsageError, match=said):
                read(tmp_path / to)


def test_no_color_is_honoured(made):
    for command in ("info", "show"):
        assert output(command, made("chat"), color=True, NO_COLOR="1") == output(command, made("chat"))


def test_a_mistyped_option_of_show_suggests_the_right_one(made):
    result = run("show", made("plain"), "--jsno")
    assert result.returncode == 2 and "Did you mean --json?" in result.stderr
