"""The sides of a comparison over several steps, both of which must be able to run."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tfemu.analysis.comparison.dumps import Dump
from tfemu.analysis.comparison.engines import Engine
from tfemu.analysis.comparison.sides import Choices, Side
from tfemu.analysis.comparison.tracing import guarded
from tfemu.analysis.comparison.twins import Twin
from tfemu.errors import InputError, RunError, Unsupported
from tfemu.parsers.model import Model
from tfemu.runtime.fallback.isolation import Crash

Result = TypeVar("Result")


def runnable_sides(model: Model, choices: Choices) -> tuple[Engine, list[Side]]:
    side, candidates = choices.sides(model)
    if isinstance(side, Dump) or isinstance(candidates[0], Dump):
        raise InputError("a dump is of one run, so it cannot be a side for several steps")
    return side, candidates


def run_guarded(function: Callable[..., Result], engine: Engine, model: Model, *arguments: object) -> Result:
    try:
        return guarded(function, engine, model, *arguments)
    except Crash as crash:
        raise RunError(f"{engine.name} {crash}") from None


def on_first_that_runs(
    candidates: Sequence[Side], run: Callable[[Engine | Twin], Result], notes: list[str]
) -> Result:
    first_error = None
    for candidate in candidates:
        assert not isinstance(candidate, Dump)
        try:
            result = run(candidate)
        except (RunError, Unsupported) as error:
            first_error = first_error or error
            continue
        notes += [f"the steps ran against {candidate.name}, because {first_error}"] if first_error else []
        return result
    assert first_error
    raise first_error
