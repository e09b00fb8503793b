"""Every example in the README and under docs/ runs, and every relative link leads somewhere.

A page's examples run in order, in a process and a folder of their own that holds the demo files.
- In a `console` block, each line that starts with `$ ` must exit with 0, or as its comment says: `# exits 1`.
- The `python` blocks of a page share their variables.
- A block right after `<!-- file: NAME -->` is saved under that name, for the examples below it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import traceback
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.cli import run_cli
from tfemu.delegate.lowering.registry import lowerings
from tfemu.runtime.fallback.isolation import ForkServer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
DEMO_FILES = ("digits.tflite", "digit.png", "digits.npy", "labels.txt")
SET_UP_COMMANDS = ("cd", "git", "make", "pip")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


class Example(NamedTuple):
    line: int
    kind: str
    text: str
    file_name: str = ""


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    previous = ""
    for token in tokens(page):
        line, named = token.map[0] + 2 if token.map else 0, re.match(r"<!-- file: (\S+) -->", previous)
        if token.type == "fence" and named:
            yield Example(line, "file", token.content, named[1])
        elif token.type == "fence" and token.info == "python":
            yield Example(line, "python", token.content)
        elif token.type == "fence" and token.info == "console":
            for command in re.finditer(r"^\$ ((?:.*\\\n)*.+)", token.content, re.MULTILINE):
                if command[1].split()[0] not in SET_UP_COMMANDS:
                    offset = token.content.count("\n", 0, command.start())
                    yield Example(line + offset, "command", command[1].replace("\\\n", ""))
        previous = token.content


def run_command(command):
    stated = re.search(r"# exits (\d+)", command)
    words = shlex.split(command, comments=True)
    if words[0] == "tfemu" and not re.search(r"[|&;<>*$]", command):
        outcome = run_cli(*words[1:])
        status, output = outcome.status, outcome.stdout + outcome.stderr
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        shell = ["bash", "-o", "pipefail", "-c", command]
        done = subprocess.run(shell, env={**os.environ, "PATH": path}, capture_output=True, text=True)
        status, output = done.returncode, done.stdout + done.stderr
    assert status == int(stated[1] if stated else 0), f"it exited with {status}:\n{output}"


def first_failure(found, folder):
    """Run in a child, since an example may register operators or change the environment."""
    os.chdir(folder)
    variables = {"__name__": "__main__"}
    for example in found:
        try:
            if example.kind == "file":
                Path(example.file_name).write_text(example.text, encoding="utf-8")
            elif example.kind == "python":
                exec(example.text, variables)
            else:
                run_command(example.text)
        except Exception:
            return f"line {example.line}:\n{example.text}\n{traceback.format_exc()}"
    return None


def import_once():
    lowerings()


@pytest.fixture(scope="module")
def children():
    return ForkServer(import_once)


def check_examples(page, folder, children):
    for name in DEMO_FILES:
        shutil.copy(ROOT / "models" / name, folder)
    shutil.copytree(ROOT / "models", folder / "models")
    return children.call(first_failure, list(examples(page)), folder, timeout=600)


def anchors(page):
    """Return the headings as GitHub names them."""
    found = tokens(page)
    titles = (found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        names_a_heading = parts.fragment and target.suffix == ".md"
        if not target.exists() or (names_a_heading and unquote(parts.fragment) not in anchors(target)):
            yield link


@each_page
def test_examples_run(page, tmp_path, children):
    failure = check_examples(page, tmp_path, children)
    assert not failure, failure


@each_page
def test_links_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("```console\n$ tfemu inspect missing.tflite\n```", False),
        ("```console\n$ tfemu inspect \\\n  missing.tflite  # exits 2\n```", True),
        ("```console\n$ tfemu inspect digits.tflite  # exits 1\n```", False),
        ("```console\n$ false | cat\n```", False),
        ("```console\n$ make nothing\n```", True),
        ("```python\nx = 0\n```\n```python\n1 / x\n```", False),
        ("<!-- file: a.txt -->\n```text\nword\n```\n```console\n$ grep word a.txt\n```", True),
    ],
)
def test_the_conventions(text, passes, tmp_path, children):
    page = tmp_path / "page.md"
    page.write_text(text)
    assert (check_examples(page, tmp_path, children) is None) == passes


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `title`\n[a](#the-title) [b](page.md#other) [c](gone.md) ![d](gone.png)")
    assert list(broken_links(page)) == ["page.md#other", "gone.md", "gone.png"]
