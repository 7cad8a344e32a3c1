"""The manual's examples run as they are written, and its links and options are real."""

import json
import os
import re
import subprocess
import sys
from dataclasses import fields
from itertools import islice
from pathlib import Path

import pytest
import zstandard

from streamtok.options import Content, Run, flag
from streamtok.report import Report
from tests.support import shared_data, tokenizer, write_jsonl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Python blocks whole, and the `streamtok` lines of `sh` blocks. `bash` blocks need a cluster or an install."""
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            yield [sys.executable, "-c", code]
        else:
            yield from (["bash", "-c", line] for line in re.findall(r"^streamtok (?:.*\\\n)*.*", code, re.MULTILINE))


def records(name, count):
    with zstandard.open(shared_data(name), "rt", encoding="utf-8", newline="\n") as lines:
        return [json.loads(line) for line in islice(lines, count)]


@pytest.mark.integration
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    prose = records("corpus/prose-1.jsonl.zst", 60)
    write_jsonl(tmp_path / "corpus/a.jsonl", prose)
    write_jsonl(tmp_path / "chat.jsonl", records("tasks/chat.jsonl.zst", 40))
    write_jsonl(tmp_path / "squad.jsonl", records("tasks/xquad-en.jsonl.zst", 40))
    log = write_jsonl(tmp_path / "logs/a.jsonl", [{"id": 1, "message": {"body": "A line."}}])
    log.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(log.read_bytes()))
    commands = list(examples(page))
    if not any("convert" in command[-1] for command in commands):
        commands.insert(0, ["streamtok", "convert", "corpus", "-o", "out", "-t", tokenizer()])
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment["HF_DATASETS_CACHE"] = str(tmp_path / "cache")
    for command in commands:
        # A page may show several ways to make one folder.
        if made := re.match(r"streamtok convert .*?-o (\w+)", command[-1]):
            subprocess.run(["rm", "-rf", tmp_path / made[1]], check=True)
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{command[-1]}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_names_every_option_and_report_field():
    reference = (ROOT / "docs/reference.md").read_text()
    options = [flag(spec.name) for spec in (*fields(Content), *fields(Run)) if not spec.metadata.get("hidden")]
    report = [f"`{spec.name}`" for spec in fields(Report) if spec.name != "out"]
    assert [name for name in options + report if name not in reference] == []
