"""Every example in the README and under docs/ runs, and every relative link leads somewhere.

A page's examples run in order, in their own process, from the root of a copy of the files that git tracks.
- In a `console` block, each line that starts with `$ ` must exit with 0, or as its comment says: `# exits 1`.
- Lines below a command are what it must print, apart from spacing. `...` stands for any text.
- A command that `# needs the quantize extra` is left out where that is not installed.
- Commands that install things are left out, except that `make` must know its target.
- The `python` blocks of a page share their variables.
- A block right after `<!-- file: NAME -->` is saved under that name, for the examples below it.
- A `tfemu` command in a `text` block needs the reader's own files, so only its options are checked.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from tests.support.cli import run_cli
from tfemu.cli.main import app
from tfemu.delegate.lowering.registry import lowerings
from tfemu.runtime.fallback.isolation import ForkServer

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "models/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SET_UP_COMMANDS = (".", "pip")
MODULE_OF_EXTRA = {"quantize": "ai_edge_quantizer"}
COMMAND_AND_OUTPUT = re.compile(r"^\$ ((?:.*\\\n)*.+)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


class Example(NamedTuple):
    line: int
    kind: str
    text: str
    file_name: str = ""
    output: str = ""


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
            for command in COMMAND_AND_OUTPUT.finditer(token.content):
                offset = token.content.count("\n", 0, command.start())
                yield Example(line + offset, "command", command[1].replace("\\\n", ""), output=command[2])
        elif token.type == "fence" and token.info == "text":
            for command in re.findall(r"^(?:\$ )?(tfemu .+)", token.content, re.MULTILINE):
                yield Example(line, "synopsis", command)
        previous = token.content


def check_options(synopsis):
    _, name, *words = shlex.split(synopsis, comments=True)
    options = typer.main.get_command(app).commands[name].params
    known = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert {word for word in words if word.startswith("--")} <= known


def run_command(command, expected):
    extra = re.search(r"# needs the (\w+) extra", command)
    if command.split()[0] in SET_UP_COMMANDS or (extra and not find_spec(MODULE_OF_EXTRA[extra[1]])):
        return
    command = re.sub("^make ", "make --dry-run ", command)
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
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in expected.split("..."))
    assert not expected or re.fullmatch(pattern, " ".join(output.split())), f"it printed:\n{output}"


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
            elif example.kind == "synopsis":
                check_options(example.text)
            else:
                run_command(example.text, example.output)
        except Exception:
            return f"line {example.line}:\n{example.text}\n{traceback.format_exc()}"
    return None


def import_once():
    lowerings()


@pytest.fixture(scope="module")
def children():
    return ForkServer(import_once)


def copy_tracked_files(folder):
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True)
    if listing.returncode:
        pytest.skip(f"the examples run in a clone: {listing.stderr}")
    for name in filter(None, listing.stdout.split("\0")):
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)


def check_examples(page, folder, children):
    found = list(examples(page))
    if found:
        copy_tracked_files(folder)
    return children.call(first_failure, found, folder, timeout=600)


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
        ("```console\n$ tfemu inspect models/digits.tflite  # exits 1\n```", False),
        ("```console\n$ tfemu inspect digits.tflite\n```", False),
        ("```console\n$ seq 4\n...\n  1\n...\n4\n$ true\n```", True),
        ("```console\n$ echo One. Two.\nOne.\n...\n```", True),
        ("```console\n$ seq 4\n1\n2\n```", False),
        ("```text\ntfemu run MODEL --inptu FILE\n```", False),
        ("```console\n$ false | cat\n```", False),
        ("```console\n$ make nothing\n```", False),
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
