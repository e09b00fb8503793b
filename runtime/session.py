"""One model's state, and the modules that have been linked to it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakSet

from tfemu.delegate.compiler.compiling import compile_module
from tfemu.delegate.compiler.context import Context
from tfemu.delegate.graph import Spec
from tfemu.delegate.lowering.walk import describe
from tfemu.delegate.module import BufferKind, BufferName
from tfemu.errors import ModelError
from tfemu.limits import within_memory
from tfemu.parsers.calls import entries_of
from tfemu.parsers.model import Array, Model, Shape
from tfemu.runtime.fallback.admission import Fallbacks
from tfemu.runtime.interrupts import collector_paused, interruptible
from tfemu.runtime.kernels.backend import evaluate
from tfemu.runtime.ledger import Ledger
from tfemu.runtime.linking import LinkedModule, count_to_keep
from tfemu.runtime.memory import new_array
from tfemu.runtime.settings import Settings
from tfemu.runtime.stages import LinkedGraph
from tfemu.runtime.start_cache import Start, StartCache
from tfemu.runtime.state import State
from tfemu.runtime.weights import WeightStore

# Nested calls can double the shapes at each level. Past this many, they wait for a run that needs them.
_SHAPES_PREPARED = 8


class Session:
    """Nothing that it holds refers back to it, so its memory goes with its last reference."""

    @within_memory()
    def __init__(
        self, model: Model, settings: Settings | None = None, starts: StartCache | None = None
    ) -> None:
        _require_variables_unwritten(model)
        self.model, self.settings, self._starts = model, settings or Settings(), starts
        self.state, self.weights, self.ledger = State(), WeightStore(), Ledger(model)
        self.fallbacks = Fallbacks(model, self.settings, self.ledger)
        self._recent: list[dict[tuple[Shape, ...], LinkedModule]] = [{} for _ in model.subgraphs]
        self._alive: WeakSet[LinkedModule] = WeakSet()
        self._prepared = Counter[int]()
        """The new modules of each subgraph under the call that is being prepared."""
        variables = (t for subgraph in model.subgraphs for t in subgraph.tensors if t.is_variable)
        size = sum(tensor.size * tensor.dtype.itemsize for tensor in variables)
        self.ledger.book_memory("variables", size, "its variable tensors")
        for number in range(len(model.subgraphs)):
            self.state.variable_tensors(model, number)
        self.reset_variables()

    @cached_property
    def context(self) -> Context:
        return Context(self.model, replace(self.settings, refused=self.fallbacks.refused()), evaluate)

    def link(
        self, subgraph: int = 0, shapes: Sequence[Shape] | None = None, may_wait: bool = False
    ) -> LinkedModule:
        """Return the subgraph compiled and linked for these input shapes, by default the stored ones.

        If it `may_wait`, code is generated for new shapes only once they have run a few times.
        """
        graph, recent = self.model.subgraphs[subgraph], self._recent[subgraph]
        key = tuple(graph.tensors[i].shape for i in graph.inputs) if shapes is None else tuple(shapes)
        recent[key] = recent.pop(key) if key in recent else self._new_link(subgraph, key, may_wait)
        return recent[key]

    def latest(self, subgraph: int) -> LinkedModule | None:
        return next(reversed(self._recent[subgraph].values()), None)

    def call(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        """Run a subgraph, and return copies of its outputs."""
        graph = self.model.subgraphs[subgraph]
        given, taken = [array.dtype for array in inputs], [graph.tensors[i].dtype for i in graph.inputs]
        if given != taken:
            raise ModelError(
                f"subgraph {subgraph} takes {list(map(str, taken))}, not {list(map(str, given))}"
            )
        linked = self.link(subgraph, [array.shape for array in inputs])
        tensors = linked.tensors
        for index, array in zip(graph.inputs, inputs, strict=True):
            tensors[index][...] = array
        linked.run(self)
        self.ledger.work_done += self.ledger.work_per_run[subgraph]
        return [tensors[index].copy() for index in graph.outputs]

    def expected_results(self, subgraph: int, shapes: Sequence[Shape]) -> list[Shape]:
        """Prepare a subgraph that an operator calls, and return the likely shapes of its outputs."""
        graph, outermost = self.model.subgraphs[subgraph], not self._prepared
        is_new = tuple(shapes) not in self._recent[subgraph]
        if is_new and self._prepared[subgraph] >= _SHAPES_PREPARED:
            return [graph.tensors[index].shape for index in graph.outputs]
        self._prepared[subgraph] += is_new
        try:
            linked = self.link(subgraph, shapes)
            linked.prepare(self)
        finally:
            if outermost:
                self._prepared.clear()
        return [linked.shape(index) for index in graph.outputs]

    def reset_variables(self, subgraph: int | None = None) -> None:
        self.state.reset_variable_tensors(self.model, subgraph)

    def reset(self) -> None:
        """Forget all that earlier runs have left."""
        self.reset_variables()
        self.state.forget_resources()

    def resize_variable(self, subgraph: int, index: int, shape: Shape) -> None:
        """Give a variable tensor a new shape, as a recurrent layer needs for a new batch size."""
        subgraphs = list(self.model.subgraphs)
        tensors = list(subgraphs[subgraph].tensors)
        array = new_array(Spec(shape, tensors[index].dtype))
        self.state.buffers[BufferName(BufferKind.TENSOR, (subgraph, index))] = array
        tensors[index] = replace(tensors[index], shape=shape)
        subgraphs[subgraph] = replace(subgraphs[subgraph], tensors=tuple(tensors))
        self.model = self.fallbacks.model = replace(self.model, subgraphs=tuple(subgraphs))
        self._recent[subgraph].clear()
        self._starts = None
        self._revise()

    def will_assign(self, handle: int, spec: Spec) -> None:
        buffer = self.context.resource(handle)
        if buffer and buffer.spec != spec:
            self._revise(reshaped_variables=self.context.options.reshaped_variables | {handle})
            for linked in self._alive:
                linked.unlink()

    def double_capacities(self) -> None:
        self._revise(capacity_doublings=self.context.options.capacity_doublings + 1)

    def _revise(self, **changes: Any) -> None:
        self.context = Context(self.model, replace(self.context.options, **changes), evaluate)

    @interruptible()
    def _new_link(self, subgraph: int, shapes: Sequence[Shape], may_wait: bool) -> LinkedModule:
        recent = self._recent[subgraph]
        input_shapes = dict(zip(self.model.subgraphs[subgraph].inputs, shapes, strict=True))
        # A loop may call its body with new shapes in every iteration.
        may_wait |= bool(recent) and subgraph not in entries_of(self.model)
        starts = None if may_wait else self._starts
        key = starts.key(self.context.options, subgraph, shapes) if starts else ""
        with _blaming_placeholders(self.model, subgraph, input_shapes):
            with collector_paused():
                cached = starts.load(key) if starts else None
                module, blueprint = cached or Start(compile_module(self.context, subgraph, input_shapes))
            self.fallbacks.admit(subgraph, module.refusals, module.inlined)
            linked = LinkedModule(self, module, may_wait, blueprint)
        if starts and not cached and isinstance(first := next(linked.stages, None), LinkedGraph):
            starts.store(key, Start(module, first.blueprint))
        self._alive.add(linked)
        kept = count_to_keep([each.size for each in (linked, *reversed(recent.values()))])
        for oldest in list(recent)[: max(len(recent) + 1 - kept, 0)]:
            del recent[oldest]
        return linked


@contextmanager
def _blaming_placeholders(model: Model, subgraph: int, shapes: Mapping[int, Shape]) -> Iterator[None]:
    """The converter stores 1 for an open height or length, which is too small for most models."""
    try:
        yield
    except ModelError as error:
        for index, shape in shapes.items() if subgraph in entries_of(model) else ():
            tensor = model.subgraphs[subgraph].tensors[index]
            if shape == tensor.shape and -1 in (tensor.shape_signature or ())[1:]:
                advice = f"input {tensor.name!r} has open sizes, and {list(shape)} may be only a placeholder"
                raise type(error)(f"{error}; {advice}: give an input of the real size") from error
        raise


def _require_variables_unwritten(model: Model) -> None:
    """A variable's array never moves, which an operator's result may."""
    for number, subgraph in enumerate(model.subgraphs):
        for index, operator in enumerate(subgraph.operators):
            if written := [i for i in operator.outputs if subgraph.tensors[i].is_variable]:
                where = describe(number, index, operator)
                raise ModelError(f"{where}: its output, tensor {written[0]}, must not be a variable")
