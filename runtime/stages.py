"""A module's stages, linked so that they can run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tfemu.delegate.graph import Value
from tfemu.delegate.layers.eager import Call, CallIf, CallOnce, CallWhile
from tfemu.delegate.lowering.walk import describe
from tfemu.delegate.module import Buffer, BufferKind, EagerStage, GraphStage, Stage
from tfemu.delegate.work import ELEMENT, STEP, work_of
from tfemu.errors import ModelError, RunError
from tfemu.parsers.constants import constant_array
from tfemu.parsers.model import ABSENT, Array, Shape, Subgraph
from tfemu.runtime.interrupts import collector_paused, interruptible
from tfemu.runtime.kernels.registry import find_eager_kernel
from tfemu.runtime.program import Blueprint, Program

if TYPE_CHECKING:
    from tfemu.runtime.session import Session

# Generating code for a shape that may never come again waits for this many runs, or for as much work
# on each layer as would take about as long as generating its code.
_RUNS_BEFORE_COMPILING, _WORK_BEFORE_COMPILING = 8, 200_000_000


class Tensors(dict[int, Array]):
    """A subgraph's tensors by index. A constant is decoded only when it is asked for."""

    def __init__(self, subgraph: Subgraph, constants: Mapping[int, Value]) -> None:
        self.subgraph, self.constants = subgraph, constants

    def __missing__(self, index: int) -> Array:
        tensor = self.subgraph.tensors[index]
        if index in self.constants and (folded := self.constants[index].constant) is not None:
            return folded
        if not tensor.is_constant:
            raise KeyError(index)
        return constant_array(tensor)

    def is_constant(self, index: int) -> bool:
        return index not in self and (index in self.constants or self.subgraph.tensors[index].is_constant)

    def expect(self, shapes: Iterable[tuple[int, Shape]]) -> None:
        """Put stand-ins in place of data. Ones are harmless as divisors and sizes."""
        for index, shape in shapes:
            dtype = self.subgraph.tensors[index].dtype
            self[index] = np.broadcast_to(np.array(b"1" if dtype.hasobject else 1, dtype), shape)


class LinkedStage(ABC):
    """It never keeps the session, so that dropping that frees everything at once."""

    stage: Stage
    size = 0
    """The bytes that it holds."""

    @abstractmethod
    def run(self, session: "Session", tensors: Tensors) -> None: ...

    def prepare(self, session: "Session", stand_ins: Tensors) -> bool:
        """Do what need not wait for data, and add stand-ins for the results. Tell if the shapes are sure."""
        return self.stage.is_static


def fits(stage: Stage, tensors: Tensors) -> bool:
    for index, shape in stage.shapes.items():
        if tensors[index].shape != shape:
            return False
    return not stage.pinned or all(
        tensors[index].shape == held.shape and tensors[index].tobytes() == held.tobytes()
        for index, held in stage.pinned.items()
    )


class LinkedGraph(LinkedStage):
    stage: GraphStage

    def __init__(
        self,
        session: "Session",
        number: int,
        stage: GraphStage,
        fixed: Mapping[int, Array],
        may_wait: bool,
        blueprint: Blueprint | None = None,
    ) -> None:
        """The `fixed` arrays stay where they are. If it `may_wait`, it starts on the numpy backend."""
        self.stage, self._number, graph = stage, number, stage.graph
        session.ledger.book_layers(number, graph.nodes)
        self._given = {
            value: fixed[i] for i, value in zip(stage.inputs, graph.inputs, strict=False) if i in fixed
        }
        for value in graph.inputs[len(stage.inputs) :]:
            assert isinstance(value, Buffer)
            is_own = value.name.kind is BufferKind.TENSOR and value.name.key[0] == number
            self._given[value] = (
                fixed[value.name.key[1]] if is_own else session.state.buffer(value.name, value.spec)
            )
        self._runs_to_wait = 0
        if may_wait and {"jit", "numpy"} <= set(session.settings.backends):
            allowance = _WORK_BEFORE_COMPILING * len(graph.nodes)
            self._runs_to_wait = min(
                _RUNS_BEFORE_COMPILING, allowance // (1 + sum(map(work_of, graph.nodes)))
            )
        self._link(session, blueprint)

    @property
    def is_self_contained(self) -> bool:
        """Whether running the program is all there is to do."""
        return not (self._copied or self._runs_to_wait or self.stage.counts or self.stage.may_outgrow)

    def compile_now(self, session: "Session") -> None:
        if self._runs_to_wait:
            self._link(session, ends_wait=True)

    def run(self, session: "Session", tensors: Tensors) -> None:
        if self._runs_to_wait == 1:
            self.compile_now(session)
        elif self._runs_to_wait:
            self._runs_to_wait -= 1
        for index, array in self._copied:
            array[...] = tensors[index]
        self.program.run()
        tensors.update(self.outputs)
        for index, leading_axes, count in self._counts:
            tensors[index] = tensors[index][(*leading_axes, slice(count.item()))]

    @interruptible()
    def _link(self, session: "Session", blueprint: Blueprint | None = None, ends_wait: bool = False) -> None:
        stage, waits = self.stage, self._runs_to_wait and not ends_wait
        settings = replace(session.settings, backends=("numpy",)) if waits else session.settings
        with collector_paused():
            self.blueprint = blueprint or Blueprint.of(stage.graph, settings, session.weights)
        # Generating code does leave cycles behind.
        with collector_paused() if waits else nullcontext():
            program = Program(self.blueprint, settings, self._given, session.weights)
        self.size = program.memory.size + program.scratch_bytes
        session.ledger.book_operator(self._number, stage.operators[0], self.size)
        inputs = zip(stage.inputs, stage.graph.inputs, program.inputs, strict=False)
        self._copied = [(index, array) for index, value, array in inputs if value not in self._given]
        self.program, self.outputs = program, dict(zip(stage.outputs, program.outputs, strict=False))
        counts = zip(stage.counts, program.outputs[len(stage.outputs) :], strict=True)
        self._counts = [(index, (slice(None),) * axis, count) for (index, axis), count in counts]
        self._runs_to_wait = self._runs_to_wait if waits else 0


class LinkedEager(LinkedStage):
    stage: EagerStage

    def __init__(self, session: "Session", number: int, stage: EagerStage) -> None:
        self.stage, self._number, subgraph = stage, number, session.model.subgraphs[number]
        self._operator = subgraph.operators[stage.operators[0]]
        self._kernel = find_eager_kernel(stage.layer)
        self._inputs = [i for i in self._operator.inputs if i != ABSENT]
        self._dtypes = [subgraph.tensors[i].dtype for i in stage.outputs]
        self._constants: dict[int, Array] | None = None
        self._booked = -1

    def prepare(self, session: "Session", stand_ins: Tensors) -> bool:
        shapes, results = [stand_ins[i].shape for i in self._inputs], []
        match self.stage.layer:
            case CallWhile(condition, body):
                session.expected_results(condition, shapes)
                results = session.expected_results(body, shapes)
            case CallIf(then, otherwise):
                session.expected_results(otherwise, shapes[1:])
                results = session.expected_results(then, shapes[1:])
            case Call(subgraph) | CallOnce(subgraph):
                results = session.expected_results(subgraph, shapes)
        stand_ins.expect(zip(self.stage.outputs, results, strict=False))
        return False

    def run(self, session: "Session", tensors: Tensors) -> None:
        if self._constants is None:
            self._constants = {i: tensors[i] for i in self._inputs if tensors.is_constant(i)}
        arguments = [self._constants[i] if i in self._constants else tensors[i] for i in self._inputs]
        try:
            with np.errstate(all="ignore"):
                results = self._kernel(self.stage.layer, session, *arguments)
            if (made := [result.dtype for result in results]) != self._dtypes:
                shown = [", ".join(map(str, dtypes)) or "nothing" for dtypes in (made, self._dtypes)]
                raise ModelError(f"it made {shown[0]}, but the model declares {shown[1]}")
        except (ModelError, RunError) as error:
            where = describe(self._number, self.stage.operators[0], self._operator)
            raise type(error)(f"{where}: {error}") from error
        tensors.update(zip(self.stage.outputs, results, strict=True))
        # It copies its inputs or makes its results, so it costs about the larger of the two.
        size = max(sum(array.nbytes for array in arrays) for arrays in (arguments, results))
        if size > self._booked:
            session.ledger.book_operator(self._number, self.stage.operators[0], size)
            session.ledger.book_work(self._number, self.stage.operators[0], STEP + ELEMENT * size)
            self._booked = size
