"""Runs a real tool in a child process and keeps what it prints. Several abort on some models."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from tfemu.runtime.fallback.isolation import ForkServer, Worker

Result = TypeVar("Result")

_SECONDS = 600


@dataclass(frozen=True)
class Attempt(Generic[Result]):
    result: Result | None
    failure: str | None
    """The exception's text, or how the child died."""
    log: str
    """All that the tool printed, from native code too."""


class Child:
    """Each attempt is a fork of one process that has run `warm_up`, which imports the tool.

    Without `warm_up`, the attempts share one process, which keeps its state until it crashes.
    """

    def __init__(self, warm_up: Callable[[], object] | None = None) -> None:
        self._modules: set[str] = set()
        self._server = ForkServer(partial(_warm_up, warm_up, self._modules)) if warm_up else Worker()

    def attempt(
        self, function: Callable[..., Result], *arguments: Any, timeout: float = _SECONDS
    ) -> Attempt[Result]:
        """The function must be importable, and its arguments and result picklable."""
        self._modules.add(function.__module__)
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log")
            log.touch()
            try:
                result, failure = self._server.call(_logged, log, function, *arguments, timeout=timeout), None
            except Exception as error:  # A tool may raise anything.
                result, failure = None, str(error).strip() or type(error).__name__
            return Attempt(result, failure, log.read_text(encoding="utf-8", errors="replace"))


def _warm_up(tool: Callable[[], object], modules: Iterable[str]) -> None:
    """What the server has not imported, each fork would import again."""
    for name in modules:
        import_module(name)
    tool()


def _logged(log: Path, function: Callable[..., Result], *arguments: Any) -> Result:
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        return function(*arguments)
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
