"""Results go to standard output; errors, warnings and progress to standard error.

Rich is imported late, to keep `--help` quick. Nothing here reads markup, so a model's text is safe to pass.
"""

from __future__ import annotations

import faulthandler
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import partial
from typing import TYPE_CHECKING

from tfemu.analysis.text import json_text, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

# A pipe has no width, and a row that stays on one line can be searched.
_PIPE_WIDTH = 10_000
_STDERR = 2


def console(*, stderr: bool = False) -> Console:
    """Return a console that is coloured on a terminal, and plain and unwrapped when piped."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def styled(text: object, style: str = "") -> Text:
    from rich.text import Text

    return text if isinstance(text, Text) else Text(printable(str(text)), style)


def say(text: object = "", style: str = "") -> None:
    console().print(styled(text, style), soft_wrap=True)


def heading(text: str) -> None:
    say()
    say(text, "bold")


def table(rows: Iterable[Sequence[object]], columns: Sequence[str] = (), right: Sequence[int] = ()) -> None:
    """Print indented columns, those at the positions `right` flush right. A cell may be `styled`."""
    from rich.padding import Padding
    from rich.table import Table

    grid = Table(*columns, box=None, show_header=bool(columns), header_style="dim", pad_edge=False)
    for row in rows:
        grid.add_row(*map(styled, row))
    for position, column in enumerate(grid.columns):
        column.justify = "right" if position in right else "left"
        column.overflow = "fold"
    screen = console()
    with screen.capture() as capture:
        screen.print(Padding.indent(grid, 2))
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in capture.get().splitlines())


def saved(paths: Iterable[object]) -> None:
    """Name the files that a command wrote. None stands for one that was not asked for."""
    if names := ", ".join(str(path) for path in paths if path):
        say()
        say(f"Saved {names}")


def print_json(data: object) -> None:
    sys.stdout.write(json_text(data))


def warn(message: str) -> None:
    console(stderr=True).print(styled("warning: ", "yellow") + styled(message), soft_wrap=True)


def check_failed(message: str) -> None:
    console(stderr=True).print(styled("check failed: ", "bold red") + styled(message), soft_wrap=True)


def print_error(message: str) -> None:
    lines = filter(None, map(str.strip, message.splitlines()))
    one_line = " | ".join(lines).replace(": | ", ": ")
    console(stderr=True).print(styled("error: ", "bold red") + styled(one_line), soft_wrap=True)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a bar while the block runs, on a terminal only. Yields a function to call after each step."""
    with _bar(description, total) as update:
        yield lambda: update(advance=1)


@contextmanager
def progress_by_share(description: str) -> Iterator[Callable[[int, int], None]]:
    """As `progress`, where the total is not known at first. The function takes what is done and the total."""
    with _bar(description, None) as update:
        yield lambda done, total: update(completed=done, total=total)


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Callable[..., None]]:
    if not sys.stderr.isatty():
        yield lambda **_: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TimeElapsedColumn(), console=console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        yield partial(bar.update, bar.add_task(printable(description), total=total))


@contextmanager
def native_logs_hidden() -> Iterator[None]:
    """Discard what native libraries write to standard error, and keep what Python writes there.

    LiteRT logs from C++ and has no switch for it. Its failures also reach us as exceptions.
    """
    if sys.stderr is not sys.__stderr__:  # The stream belongs to whoever replaced it.
        yield
        return
    with os.fdopen(os.dup(_STDERR), "w", buffering=1, errors="backslashreplace") as real:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, _STDERR)
        os.close(nowhere)
        faulthandler.enable(real)  # A native crash must not be silent too.
        try:
            with redirect_stderr(real):
                yield
        finally:
            faulthandler.disable()
            os.dup2(real.fileno(), _STDERR)
