"""Recording the tensors of a run, and replaying each operator on another side's tensors.

For real engines these functions run in a child process.
"""

import pickle
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tfemu.analysis.comparison.engines import Emulator, Engine, Run, run_session
from tfemu.analysis.comparison.exposing import Variant, cut, exposed, variables, without_padding
from tfemu.analysis.comparison.frames import Call, Frames, Tensors
from tfemu.parsers.calls import called_subgraphs, reachable
from tfemu.parsers.constants import constant_array
from tfemu.parsers.content import stored_content
from tfemu.parsers.model import Array, Model, Operator, Subgraph
from tfemu.parsers.reader import read_model
from tfemu.runtime.api.execution_plan import execution_plan
from tfemu.runtime.fallback.blockers import handle_type
from tfemu.runtime.fallback.isolation import ForkServer
from tfemu.runtime.fallback.litert import runtime
from tfemu.runtime.fallback.litert_model import Rejected
from tfemu.runtime.settings import Site

Result = TypeVar("Result")

_ITERATIONS_TRACED = 16
_CALLS_TRACED = 256
_LONGEST_RUN_SECONDS = 3600


@dataclass(frozen=True)
class OrdinaryRun:
    ends: Frames
    """The outputs."""
    plan: Mapping[Site, Mapping[str, Any]]
    """tfemu's engine and layers for each operator."""


def guarded(function: Callable[..., Result], engine: Engine, model: Model | bytes, *arguments: Any) -> Result:
    """Return `function(engine, model, *arguments)`. A real engine can abort, so it gets a child process."""
    if isinstance(engine, Emulator):
        return function(engine, model, *arguments)
    try:
        if isinstance(model, bytes):
            return _CHILDREN.call(function, engine, model, *arguments, timeout=_LONGEST_RUN_SECONDS)
        # Through a pipe, each process on the way would hold two copies of the weights and the tensors.
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "model").write_bytes(stored_content(model))
            _dump(arguments, folder / "arguments")
            _CHILDREN.call(_call_on_files, function, engine, folder, timeout=_LONGEST_RUN_SECONDS)
            result: Result = _undump(folder / "result")
            return result
    except Rejected as error:
        raise Rejected(f"the model does not run on {engine.name}: it {error}") from None


def _call_on_files(function: Callable[..., object], engine: Engine, folder: Path) -> None:
    _dump(function(engine, read_model(folder / "model"), *_undump(folder / "arguments")), folder / "result")


def _dump(value: object, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(value, file, protocol=5)  # This protocol writes an array from where it lies.


def _undump(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def run_whole(engine: Engine, model: Model, inputs: Frames) -> OrdinaryRun:
    """Run the model as it is, which leaves the engine free to fuse operators."""
    number = next(iter(inputs)).subgraph
    subgraph = model.subgraphs[number]
    session = engine.session(model, number, subgraph) if isinstance(engine, Emulator) else None
    run = partial(run_session, session) if session else engine.open(model, number, subgraph)
    ends = {call: without_padding(subgraph, run(feeds, subgraph.outputs)) for call, feeds in inputs.items()}
    plan = execution_plan(session, [0]) if session else []
    return OrdinaryRun(ends, {(row["subgraph"] or number, row["index"]): row for row in plan})


def record(engine: Engine, model: Model, inputs: Frames) -> Frames:
    """Return what each operator gives, also in the subgraphs that are called."""
    recorder = _Recorder(engine, model)
    for call, feeds in inputs.items():
        recorder.call(call, [feeds[index] for index in model.subgraphs[call.subgraph].inputs])
    # The caller has the inputs, and they may be large.
    return {
        call: {index: array for index, array in frame.items() if index not in inputs.get(call, ())}
        for call, frame in recorder.frames.items()
    }


def replay(engine: Engine, model: Model, frames: Frames) -> Frames:
    """Return what each operator gives for the inputs in the frames."""
    opened: dict[int, tuple[Variant, Run]] = {}
    replayed = {}
    for call, frame in frames.items():
        subgraph = model.subgraphs[call.subgraph]
        if call.subgraph not in opened:
            variant = cut(subgraph, frame, engine.shows_weights)
            opened[call.subgraph] = variant, engine.open(model, call.subgraph, variant.subgraph)
        variant, run = opened[call.subgraph]
        feeds = {new: frame[old] for old, new in variant.inputs.items()}
        state = {index: frame[index] for index in variables(subgraph) if index in frame}
        shown = run(feeds | state, variant.subgraph.outputs)
        replayed[call] = _originals(subgraph, variant, shown)
    return replayed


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
