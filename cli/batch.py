"""What `inspect`, `report` and `compare` share when they are given several models."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from tfemu.analysis.text import counted
from tfemu.cli import terminal

if TYPE_CHECKING:
    from tfemu.analysis.batch.running import Task


def is_wanted(paths: Sequence[Path], outputs: Sequence[Path] | None) -> bool:
    """JUnit XML is a table too, even of one model."""
    from tfemu.analysis.batch.finding import is_folder_of_models

    as_junit = any(path.suffix.lower() == ".xml" for path in outputs or ())
    return len(paths) > 1 or as_junit or is_folder_of_models(paths[0])


def run(
    command: str,
    columns: Sequence[str],
    task: Task,
    paths: Sequence[Path],
    *,
    outputs: Sequence[Path] | None,
    printed: str | None,
    workers: int | None,
    sources: Sequence[Path] = (),
    expected: Collection[str] = (),
) -> NoReturn:
    """Handle every model, show and save the table, and exit.

    `printed` is the ending of a format to print in place of the table. `expected` names a baseline's models.
    """
    from tfemu.analysis.batch.finding import files_of, find_models
    from tfemu.analysis.batch.formats import RENDERERS, renderer_for
    from tfemu.analysis.batch.running import Batch, run_all
    from tfemu.analysis.evaluation.workers import cores
    from tfemu.analysis.files import check_output, write_output

    models = find_models(paths)
    sources = [*sources, *files_of(models)]
    renderers = {path: renderer_for(path) for path in outputs or ()}
    for path in renderers:
        check_output(path, sources)
    with terminal.progress(counted(len(models), "model"), len(models)) as advance:
        batch = Batch(command, columns, run_all(task, models, min(workers or cores(), len(models)), advance))

    for path, render in renderers.items():
        write_output(path, render(batch), sources)
    if printed:
        sys.stdout.write(RENDERERS[printed](batch))
    else:
        terminal.table(batch.table(), ["model", *columns])
        terminal.saved(renderers)
    for name in sorted(set(expected) - batch.outcomes.keys()):
        terminal.warn(f"{name} is in the baseline, but not among these models")
    for name, outcome in batch.outcomes.items():
        for message in outcome.warnings:
            terminal.warn(f"{name}: {message}")
        for message in outcome.failed:
            terminal.check_failed(f"{name}: {message}")
        if outcome.error:
            terminal.print_error(outcome.error if name in outcome.error else f"{name}: {outcome.error}")
    raise typer.Exit(batch.exit_status)
