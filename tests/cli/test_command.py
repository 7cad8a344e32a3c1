import json
import os
import pty
import subprocess
import sys

import pytest

import streamtok
from streamtok.cli.summary import count_lines
from streamtok.units import parse_duration, parse_size
from tests.support import COMMAND, column, ids_of, run, texts, tokenizer, write_jsonl


@pytest.fixture
def convert(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", texts(20))
    return ["convert", source, "-o", tmp_path / "out", "-t", tokenizer()]


@pytest.mark.parametrize("command", ["convert", "info", "show", "verify", "export", "merge"])
def test_help_starts_with_examples_and_fits_80_columns(command):
    lines = run(command, "--help", env=os.environ | {"COLUMNS": "80"}).stdout.splitlines()
    assert f"streamtok {command}" in lines[2] or "streamtok convert" in lines[2]
    assert max(map(len, lines)) <= 80


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "convert" in imports.stdout
    assert not [name for name in ("numpy", "pyarrow", "tokenizers", "rich") if f" {name}\n" in imports.stderr]


def test_json_is_one_object_on_success_and_on_failure(convert):
    done = json.loads(run(*convert, "--json").stdout)
    assert [done[key] for key in ("samples", "rows", "rejected", "new_samples", "exit")] == [20, 20, 0, 20, 0]
    refused = run(*convert, "--json", "--pack", "8")
    assert (refused.returncode, json.loads(refused.stdout)["tokens"]) == (4, done["tokens"])
    assert json.loads(run("convert", "--json").stdout)["exit"] == 2


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["--memroy", "1G"], "--memory"),
        (["--memory", "lots"], "512M"),
        (["--pack", "0"], "at least 1"),
        (["--unit", "lines"], "line, paragraph, file"),
        (["--stride", "4"], "--max-length"),
        (["--part", "2/2"], "0 to N-1"),
        (["missing.txt"], "missing.txt"),
    ],
)
def test_a_wrong_option_is_exit_2_and_says_what_would_be_right(more, words, convert):
    result = run(*convert, *more)
    assert (result.returncode, words in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def test_a_mistyped_command_or_keyword_suggests_the_right_one(tmp_path):
    assert "Did you mean verify?" in run("verfy").stderr
    with pytest.raises(streamtok.UsageError, match="Did you mean max_length"):
        streamtok.convert("in.txt", tmp_path, tokenizer=tokenizer(), max_lenght=4)


def test_a_separator_may_be_typed_with_escapes(tmp_path):
    (tmp_path / "in.txt").write_text("one\n--\ntwo")
    run("convert", tmp_path / "in.txt", "-o", tmp_path / "out", "-t", tokenizer(), "--separator", r"\n--\n")
    assert column(tmp_path / "out") == [ids_of("one"), ids_of("two")]


def test_names_in_messages_cannot_act_on_the_terminal(tmp_path):
    source = write_jsonl(tmp_path / "\x1b]0;title\x07.jsonl", [{"\x1b[2J": "one"}])
    result = run("convert", source, "-o", tmp_path / "out", "-t", tokenizer())
    assert (result.returncode, "\x1b" in result.stderr, r"\x1b]0;title" in result.stderr) == (3, False, True)


def test_a_terminal_gets_a_bar_and_a_pipe_only_the_summary(convert):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    subprocess.run([*COMMAND, *convert], stderr=theirs, env=environment, check=True)
    assert "━".encode() in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    piped = run(*convert, "--overwrite").stderr
    assert piped.startswith("Converted 20 samples")
    assert "\x1b" not in piped


def test_sizes_are_binary_and_durations_have_units():
    assert [parse_size(size) for size in ("512M", "1.5g", "2GiB", "10kb", 7)] == [512 << 20, 3 << 29, 2 << 30, 10240, 7]
    assert [parse_duration(time) for time in ("90", "5m", "2h", 0.5)] == [90, 300, 7200, 0.5]


def test_a_count_of_one_is_singular_and_the_trained_share_stands_beside_its_count():
    lines = count_lines({"special_text_samples": 1, "trained_tokens": 1200}, 0.25)
    assert list(lines) == ["1 sample with special-token text", "1,200 tokens trained on (25.0%)"]
