"""Recording the tensors of a run, and replaying each operator on another side's tensors.

These functions run in a child process for real engines, so they take the model as bytes.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfemu.analysis.comparison.engines import Emulator, Engine, Run, Tensors, run_session
from tfemu.analysis.comparison.exposing import (
    Variant,
    cut,
    exposed,
    first_operators,
    variables,
    without_padding,
)
from tfemu.errors import Error
from tfemu.parsers.calls import called_subgraphs, reachable
from tfemu.parsers.constants import constant_array
from tfemu.parsers.model import Array, Model, Operator, Subgraph
from tfemu.parsers.reader import read_model
from tfemu.runtime.api.execution_plan import execution_plan
from tfemu.runtime.fallback.blockers import handle_type
from tfemu.runtime.fallback.foreign import Rejected
from tfemu.runtime.fallback.isolation import Crash, ForkServer
from tfemu.runtime.fallback.litert import runtime
from tfemu.runtime.settings import Site

Result = TypeVar("Result")
Steps = Sequence[Sequence[Array]]
"""The inputs of each of several runs. State carries from one to the next."""

_ITERATIONS_TRACED = 16
_CALLS_TRACED = 256
_LONGEST_RUN_SECONDS = 3600


class Call(NamedTuple):
    """One run of a subgraph."""

    subgraph: int
    path: tuple[int, ...]
    """The step, and then an operator's index and an iteration for each call on the way here."""


Frames = dict[Call, Tensors]
"""The inputs and results of each call, and its variables as they were before it."""


@dataclass(frozen=True)
class Trace:
    frames: Frames
    ends: Frames
    """The inputs and outputs of an ordinary run."""
    plan: Mapping[Site, Mapping[str, Any]] = field(default_factory=dict)
    """tfemu's engine and layers for each operator in that run."""


def guarded(function: Callable[..., Result], engine: Engine, *arguments: Any) -> Result:
    """Return `function(engine, *arguments)`. A real engine can abort, so it gets a child process."""
    if isinstance(engine, Emulator):
        return function(engine, *arguments)
    try:
        return _CHILDREN.call(function, engine, *arguments, timeout=_LONGEST_RUN_SECONDS)
    except Rejected as error:
        raise Rejected(f"the model does not run on {engine.name}: it {error}") from None


def run_whole(engine: Engine, content: bytes, number: int, steps: Steps) -> Trace:
    """Run the model as it is, which leaves the engine free to fuse operators."""
    model = read_model(content)
    subgraph = model.subgraphs[number]
    session = engine.session(model, number, subgraph) if isinstance(engine, Emulator) else None
    run = partial(run_session, session) if session else engine.open(model, number, subgraph)
    ends = {}
    for step, inputs in enumerate(steps):
        feeds = dict(zip(subgraph.inputs, inputs, strict=True))
        ends[Call(number, (step,))] = feeds | without_padding(subgraph, run(feeds, subgraph.outputs))
    plan = execution_plan(session, [0]) if session else []
    return Trace(ends, ends, {(row["subgraph"] or number, row["index"]): row for row in plan})


def record(engine: Engine, content: bytes, number: int, steps: Steps) -> Frames:
    recorder = _Recorder(engine, read_model(content))
    for step, inputs in enumerate(steps):
        recorder.call(Call(number, (step,)), inputs)
    return recorder.frames


def replay(engine: Engine, content: bytes, frames: Frames, count: int | None = None) -> Frames:
    """Return what each operator, or each of the first `count`, gives for the inputs in the frames."""
    model = read_model(content)
    opened: dict[int, tuple[Variant, Run]] = {}
    replayed = {}
    for call, frame in frames.items():
        subgraph = model.subgraphs[call.subgraph]
        subgraph = subgraph if count is None else first_operators(subgraph, count)
        if call.subgraph not in opened:
            variant = cut(subgraph, frame, engine.shows_weights)
            opened[call.subgraph] = variant, engine.open(model, call.subgraph, variant.subgraph)
        variant, run = opened[call.subgraph]
        feeds = {new: frame[old] for old, new in variant.inputs.items()}
        state = {index: frame[index] for index in variables(subgraph) if index in frame}
        shown = run(feeds | state, variant.subgraph.outputs)
        replayed[call] = _originals(subgraph, variant, shown)
    return replayed


def replay_start(engine: Engine, content: bytes, frames: Frames) -> Frames:
    """Replay the main subgraph as far as the engine can take the frames' tensors."""
    main = {call: frame for call, frame in frames.items() if len(call.path) == 1}
    longest: Frames = {}

    def fails(count: int) -> bool:
        try:
            longest.update(guarded(replay, engine, content, main, count))
        except Error:
            return True
        return False

    _first_failure(read_model(content).subgraphs[next(iter(main)).subgraph], fails)
    return longest


def crashing_operator(engine: Engine, content: bytes, number: int, steps: Steps) -> int | None:
    def dies(count: int) -> bool:
        try:
            guarded(_run_first, engine, content, number, steps, count)
        except (Crash, Rejected) as error:
            return isinstance(error, Crash)
        return False

    return _first_failure(read_model(content).subgraphs[number], dies)


def _first_failure(subgraph: Subgraph, fails: Callable[[int], bool]) -> int | None:
    """Find by bisection the operator from which on the start of a subgraph fails."""
    index = bisect_left(range(1, len(subgraph.operators) + 1), True, key=fails)
    return index if index < len(subgraph.operators) else None


def _run_first(engine: Engine, content: bytes, number: int, steps: Steps, count: int) -> None:
    model = read_model(content)
    start = first_operators(model.subgraphs[number], count)
    if start.outputs:
        run = engine.open(model, number, start)
        for inputs in steps:
            run(dict(zip(start.inputs, inputs, strict=True)), ())


class _Recorder:
    """No engine shows the inside of a loop, so we run each body again as a model of its own."""

    def __init__(self, engine: Engine, model: Model) -> None:
        self._engine, self._model = engine, model
        self._opened: dict[int, tuple[Variant, Run]] = {}
        self._state: dict[int, Tensors] = {}
        self.frames: Frames = {}

    def call(self, call: Call, inputs: Sequence[Array]) -> list[Array]:
        number, subgraph = call.subgraph, self._model.subgraphs[call.subgraph]
        if number not in self._opened:
            variant = exposed(subgraph, self._engine.shows_weights)
            self._opened[number] = variant, self._engine.open(self._model, number, variant.subgraph)
        variant, run = self._opened[number]
        feeds = dict(zip(subgraph.inputs, inputs, strict=True))
        shown = run(feeds, [*variant.subgraph.outputs, *variables(subgraph)])
        frame = _originals(subgraph, variant, shown) | self._state.get(number, {}) | feeds
        self.frames[call] = frame
        self._state[number] = {index: shown[index] for index in variables(subgraph) if index in shown}
        for position, operator in enumerate(subgraph.operators):
            if self._can_enter(number, operator):
                operands = [operand_value(subgraph, frame, index) for index in operator.inputs]
                self._enter(operator, (*call.path, position), operands)
        return [frame[index] for index in subgraph.outputs if index in frame]

    def _can_enter(self, number: int, operator: Operator) -> bool:
        """A body that uses resources cannot run apart from its caller."""
        if operator.code not in ("WHILE", "IF", "STABLEHLO_COMPOSITE") or len(self.frames) >= _CALLS_TRACED:
            return False
        bodies = [self._model.subgraphs[n] for n in reachable(self._model, called_subgraphs(operator))]
        uses_handles = any(handle_type(body, each) for body in bodies for each in body.operators)
        return not (uses_handles or handle_type(self._model.subgraphs[number], operator))

    def _enter(self, operator: Operator, path: tuple[int, ...], operands: list[Array]) -> None:
        callees = called_subgraphs(operator)
        if operator.code == "WHILE":
            for iteration in range(_ITERATIONS_TRACED):
                (goes_on,) = self.call(Call(callees[0], (*path, iteration)), operands)
                if not goes_on.item():
                    break
                operands = self.call(Call(callees[1], (*path, iteration)), operands)
        elif operator.code == "IF":
            self.call(Call(callees[0 if operands[0].item() else 1], (*path, 0)), operands[1:])
        else:
            self.call(Call(callees[0], (*path, 0)), operands)


def operand_value(subgraph: Subgraph, frame: Tensors, index: int) -> Array:
    return frame[index] if index in frame else np.array(constant_array(subgraph.tensors[index]))


def _originals(subgraph: Subgraph, variant: Variant, shown: Tensors) -> Tensors:
    return without_padding(subgraph, {old: shown[new] for old, new in variant.outputs.items()})


def _load() -> None:
    """Unpickling this in the server also imports what a child needs."""
    runtime()


_CHILDREN = ForkServer(_load)
