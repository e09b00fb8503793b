"""Running the command line within the test's own process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest

from tfemu.cli.main import main


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status in (0, 1), self.stderr
        return json.loads(self.stdout)

    @property
    def error(self):
        """The message of a refusal, which must be one line with exit status 2."""
        assert self.status == 2
        (line,) = self.stderr.splitlines()
        assert line.startswith("error: ")
        assert "a bug in tfemu" not in line, line
        return line


def run_cli(*arguments):
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return Outcome(stop.value.code, stdout.getvalue(), stderr.getvalue())
