import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support.cli import run_cli
from tfemu.cli.main import app
from tfemu.errors import Error
from tfemu.models import DIGITS_MODEL
from tfemu.parsers import reader

COMMANDS = [
    command.name or command.callback.__name__.replace("_", "-") for command in app.registered_commands
]


def python(script, **variables):
    environment = {**os.environ, "TFEMU_DEBUG": "", **variables}
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)


def test_help_imports_nothing_heavy():
    script = "import sys, tfemu.cli.main as m\ntry: m.main(['--help'])\nfinally: print(*sys.modules)"
    loaded = python(script).stdout.split()
    assert "Examples:" in loaded
    assert not {"numpy", "rich", "llvmlite", "ai_edge_litert", "PIL", "jinja2"} & set(loaded)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_s_help_has_examples(command):
    assert f"  tfemu {command}" in run_cli(command, "--help").stdout.partition("Examples:")[2]


def test_version():
    assert run_cli("--version").stdout == f"tfemu {version('tfemu')}\n"
    assert "The oracle is LiteRT 2.4" in run_cli("--version").stderr


def test_a_mistyped_command_gets_a_suggestion():
    outcome = run_cli("inspcet")
    assert outcome.status == 2
    assert "Did you mean 'inspect'" in outcome.stderr


def test_the_shell_can_complete_commands():
    variables = {"_TFEMU_COMPLETE": "complete_bash", "COMP_WORDS": "tfemu insp", "COMP_CWORD": "1"}
    assert python("from tfemu.cli.main import main; main()", **variables).stdout.split() == ["inspect"]


@pytest.mark.parametrize("command", ["inspect", "run"])
@pytest.mark.parametrize(
    "content",
    [None, b"", DIGITS_MODEL.read_bytes()[:5000], b"<html></html>"],
    ids=["missing", "empty", "cut", "foreign"],
)
def test_a_bad_model_gets_one_line(tmp_path, command, content):
    if content is not None:
        (tmp_path / "bad.tflite").write_bytes(content)
    outcome = run_cli(command, tmp_path / "bad.tflite")
    assert "bad.tflite" in outcome.error
    assert outcome.stdout == ""


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (KeyboardInterrupt(), 130, ""),
        (PermissionError(13, "Permission denied", "a"), 2, "error: a: Permission denied"),
        (Error("these fail:\n  one\n  two"), 2, "error: these fail: one | two\n"),
        (KeyError("oops"), 2, "TFEMU_DEBUG=1"),
    ],
)
def test_exit_statuses(monkeypatch, failure, status, message):
    def fail(source):
        raise failure

    monkeypatch.setattr(reader, "read_model", fail)
    outcome = run_cli("inspect", DIGITS_MODEL)
    assert outcome.status == status
    assert message in outcome.stderr


def test_native_logs_are_hidden_and_python_s_are_not():
    script = """
import os, sys
from tfemu.cli.terminal import native_logs_hidden
with native_logs_hidden():
    os.write(2, b"INFO: native")
    print("ours", file=sys.stderr)
os.write(2, b"after")
"""
    assert python(script).stderr == "ours\nafter"


@pytest.mark.parametrize("arguments", [["inspect"], ["inspect", "--json"], ["report", "--json"]])
def test_a_closed_pipe_is_quiet_and_is_no_failed_check(arguments):
    script = f"""
import os
from tfemu.cli.main import main
reader, writer = os.pipe()
os.close(reader)
os.dup2(writer, 1)
main({[*arguments, str(DIGITS_MODEL)]!r})
"""
    done = python(script)
    assert (done.returncode, done.stderr) == (141, "")


def test_the_list_of_commands_is_not_cut_short():
    assert "..." not in run_cli("--help").stdout.partition("Commands:")[2]
