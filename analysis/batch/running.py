"""Each model is handled in a child process, so that even a crash costs only its own row."""

import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from typing import Any, TypeAlias

from tfemu.analysis.batch.finding import Listed
from tfemu.errors import Error
from tfemu.runtime.fallback.isolation import Crash, Worker


@dataclass(frozen=True)
class Outcome:
    """What a command found in one model."""

    result: dict[str, Any] | None = None
    """The command's JSON for this model alone."""
    rows: Sequence[Sequence[str]] = ()
    failed: Sequence[str] = ()
    """The checks that it does not meet."""
    error: str | None = None
    """Why it could not be checked."""
    warnings: Sequence[str] = ()
    seconds: float = 0


Task: TypeAlias = Callable[[Listed], Outcome]
"""It must be picklable."""


@dataclass(frozen=True)
class Batch:
    command: str
    columns: Sequence[str]
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    @property
    def exit_status(self) -> int:
        if any(outcome.error for outcome in self.outcomes.values()):
            return 2
        return int(any(outcome.failed for outcome in self.outcomes.values()))

    def table(self) -> list[list[str]]:
        """Return the rows under "model" and the columns. A model that could not be checked has one too."""
        unchecked = [["ERROR", *[""] * (len(self.columns) - 1)]]
        return [[name, *row] for name, each in self.outcomes.items() for row in each.rows or unchecked]

    def to_dict(self) -> dict[str, Any]:
        models = [
            {"name": name, "error": each.error, "failed_checks": list(each.failed), "result": each.result}
            for name, each in self.outcomes.items()
        ]
        return {"schema": 1, "command": self.command, "models": models}


def run_all(
    task: Task, models: Sequence[Listed], workers: int, advance: Callable[[], None]
) -> dict[str, Outcome]:
    idle: SimpleQueue[Worker] = SimpleQueue()
    for _ in range(workers):
        idle.put(Worker())

    def in_child(model: Listed) -> Outcome:
        worker = idle.get()
        try:
            return worker.call(_attempt, task, model)
        except Crash as crash:
            return Outcome(error=f"the process that handled it {crash}")
        finally:
            idle.put(worker)
            advance()

    pool = ThreadPoolExecutor(workers)
    try:
        return dict(zip((model.name for model in models), pool.map(in_child, models), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _attempt(task: Task, model: Listed) -> Outcome:
    start = time.perf_counter()
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            outcome = task(model)
        except (Error, OSError) as error:
            outcome = Outcome(error=str(error))
        except Exception as error:
            outcome = Outcome(error=f"a bug in tfemu: {type(error).__name__}: {error}")
    said = dict.fromkeys(str(each.message) for each in caught or () if each.category is UserWarning)
    return replace(outcome, warnings=[*said, *outcome.warnings], seconds=time.perf_counter() - start)
