"""Cuts a subgraph into stages. A stage ends where only a run can tell what comes next."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from tfemu.delegate.compiler.context import Context, read_from_outside
from tfemu.delegate.compiler.walk import StaticComposition, StaticWalk, labels_of
from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.control import OverCapacity, Require
from tfemu.delegate.layers.eager import Fallback
from tfemu.delegate.layers.indexing import UpdateSlice
from tfemu.delegate.lowering.builder import NeedsValue
from tfemu.delegate.lowering.walk import Composition
from tfemu.delegate.module import Buffer, DeferredStage, EagerStage, GraphStage, Module, Stage
from tfemu.delegate.survey import Survey
from tfemu.errors import ModelError, RunError, Unsupported
from tfemu.parsers.calls import loop_results, results_of
from tfemu.parsers.model import ABSENT, Array, Shape


class StageCompiler:
    """Compiles a module's stages, and again whenever a run meets other shapes than were expected."""

    def __init__(self, context: Context, module: Module, surveyed: Survey | None = None) -> None:
        self._context, self._module = context, module
        self._subgraph = context.model.subgraphs[module.subgraph]
        self._lowered = surveyed.compositions if surveyed else {}
        self._values = surveyed.values if surveyed else {}
        turns = ((turn, self._subgraph.operators[index]) for turn, index in enumerate(module.order))
        self._last_read = {i: turn for turn, operator in turns for i in operator.inputs}
        self._last_read |= dict.fromkeys(kept_tensors(context, module.subgraph), len(module.order))

    def compile(
        self, position: int, shapes: Mapping[int, Shape], pinned: Mapping[int, Array] | None = None
    ) -> Stage:
        """Return the stage that starts at a position in the order, given the tensors that exist by then."""
        module, pinned = self._module, pinned or {}
        if refused := tuple(takewhile(module.refusals.__contains__, self._from(position))):
            return self._fallback(position, Fallback(tuple(module.refusals[i] for i in refused)), {}, {})
        walk, compositions = StaticWalk(self._context, module.subgraph), list[Composition]()
        outside: dict[int, Value] = {}
        for index in takewhile(lambda index: index not in module.refusals, self._from(position)):
            declared = self._declare_inputs(walk, index, shapes, pinned)
            try:
                composition = self._lower(walk, index, is_first_stage=position == 0)
            except (Unsupported, NeedsValue, ModelError, RunError) as stop:
                if compositions:
                    break
                return self._without_layers(position, stop, declared, pinned)
            if composition.eager and compositions:
                break
            outside |= declared
            compositions.append(composition)
            # Pinned contents may change with every run, so they must cost only this one operator.
            if composition.eager or pinned:
                break
        if layer := compositions[0].eager:
            return EagerStage(
                operators=(compositions[0].operator,),
                shapes=_shapes(outside),
                pinned=pinned,
                expected=_shapes(compositions[0].outputs),
                layer=layer,
                outputs=self._subgraph.operators[compositions[0].operator].outputs,
            )
        return self._graph_stage(position, walk, compositions, outside, pinned)

    def deferred(
        self, position: int, shapes: Mapping[int, Shape], pinned: Mapping[int, Array], needs: int | None
    ) -> DeferredStage:
        operators = self._module.order[position : position + 1]
        read = {i: shapes[i] for i in self._subgraph.operators[operators[0]].inputs if i in shapes}
        expected = self._stored(operators)
        return DeferredStage(operators=operators, shapes=read, pinned=pinned, expected=expected, needs=needs)

    def leaving(self, operators: Sequence[int], end: int) -> list[int]:
        """Return the tensors that operators write and that are needed from the position `end` on."""
        written = (i for index in operators for i in self._subgraph.operators[index].outputs)
        return [i for i in written if self._last_read.get(i, -1) >= end]

    def _from(self, position: int) -> Iterable[int]:
        return map(self._module.order.__getitem__, range(position, len(self._module.order)))

    def _declare_inputs(
        self, walk: StaticWalk, operator: int, shapes: Mapping[int, Shape], pinned: Mapping[int, Array]
    ) -> dict[int, Value]:
        """Tell the walk of what the operator reads from earlier stages, and return what is not constant."""
        earlier, declared = self._lowered.get(operator), {}
        for i in self._subgraph.operators[operator].inputs:
            if i == ABSENT or i in walk.values:
                continue
            tensor = self._subgraph.tensors[i]
            if i in pinned:
                walk.values[i] = Value.of(pinned[i], tensor)
            elif i in self._module.constants:
                walk.values[i] = self._module.constants[i]
            elif tensor.is_constant and i not in self._subgraph.inputs:
                walk.values[i] = self._values.get(i) or walk.value(i)
            else:
                declared[i] = walk.declare(i, shapes.get(i))
                if (
                    earlier
                    and earlier.inputs[i].spec == declared[i].spec
                    and not earlier.inputs[i].is_constant
                ):
                    declared[i] = walk.values[i] = earlier.inputs[i]
        return declared

    def _lower(self, walk: StaticWalk, index: int, is_first_stage: bool) -> Composition:
        """A rule may have used values of earlier operators, which a later stage no longer has."""
        earlier = self._lowered.get(index)
        if (
            earlier
            and (is_first_stage or not isinstance(earlier, StaticComposition))
            and all(walk.values[i] is value for i, value in earlier.inputs.items())
            and (isinstance(earlier, StaticComposition) or walk.bounded.keys().isdisjoint(earlier.inputs))
        ):
            walk.adopt(earlier)
            return earlier
        arithmetic = self._context.options.arithmetic_at((self._module.subgraph, index))
        return walk.lower(index, arithmetic)

    def _without_layers(
        self, position: int, stop: Exception, declared: Mapping[int, Value], pinned: Mapping[int, Array]
    ) -> Stage:
        if isinstance(stop, Unsupported):
            return self._fallback(position, Fallback((str(stop),), is_late=True), _shapes(declared), pinned)
        if isinstance(stop, NeedsValue):
            needs = next(i for i, value in declared.items() if value is stop.value)
            return self.deferred(position, _shapes(declared), pinned, needs)
        raise stop

    def _fallback(
        self, position: int, layer: Fallback, shapes: Mapping[int, Shape], pinned: Mapping[int, Array]
    ) -> EagerStage:
        end = position + len(layer.reasons)
        operators = self._module.order[position:end]
        return EagerStage(
            operators=operators,
            shapes=shapes,
            pinned=pinned,
            expected={
                i: self._values[i].shape if i in self._values else shape
                for i, shape in self._stored(operators).items()
            },
            layer=layer,
            outputs=tuple(self.leaving(operators, end)),
        )

    def _stored(self, operators: Sequence[int]) -> dict[int, Shape]:
        written = (i for index in operators for i in self._subgraph.operators[index].outputs if i != ABSENT)
        return {i: self._subgraph.tensors[i].shape for i in written}

    def _graph_stage(
        self,
        position: int,
        walk: StaticWalk,
        compositions: Sequence[Composition],
        outside: Mapping[int, Value],
        pinned: Mapping[int, Array],
    ) -> GraphStage:
        number, operators = self._module.subgraph, tuple(each.operator for each in compositions)
        end = position + len(operators)
        leaving = self.leaving(operators, end)
        counted = [(i, axis) for i in leaving if i in walk.bounded for axis in walk.bounded[i].axes]
        nodes, counts = self._context.with_state(number, compositions), list[Value]()
        if counted:
            op = walk.sizing(operators[-1])
            counts = [op.scalar(walk.bounded[i].sizes[axis]) for i, axis in counted]
            nodes += op.builder.nodes
        inputs = {i: value for i, value in outside.items() if not self._subgraph.tensors[i].is_variable}
        buffers = [value for value in read_from_outside(nodes) if isinstance(value, Buffer)]
        graph = Graph(tuple(nodes), (*inputs.values(), *buffers), (*map(walk.value, leaving), *counts))
        graph = self._context.finished(graph, frozenset(operators[-1:]))
        may_outgrow = any(map(_may_outgrow, graph.nodes))
        if self._context.options.overwrites(number) and not may_outgrow:
            spent = (
                value
                for i, value in inputs.items()
                if i in self._subgraph.inputs and self._last_read[i] < end
            )
            graph = _updating_in_place(graph, set(spent))
        made = {i: value.shape for each in compositions for i, value in each.outputs.items()}
        return GraphStage(
            operators=operators,
            shapes=_shapes(outside),
            pinned=pinned,
            expected=made | {i: self._likely_shape(i, walk) for i in walk.bounded},
            graph=graph,
            inputs=tuple(inputs),
            outputs=tuple(leaving),
            counts=tuple(counted),
            labels=labels_of(number, compositions),
            may_outgrow=may_outgrow,
        )

    def _likely_shape(self, index: int, walk: StaticWalk) -> Shape:
        stored, x = self._subgraph.tensors[index].shape, walk.bounded[index]
        if len(stored) != x.rank:
            return stored
        return tuple(stored[axis] if size.factors else size.offset for axis, size in enumerate(x.sizes))


def kept_tensors(context: Context, number: int) -> Iterable[int]:
    if context.options.preserve_all_tensors:
        return range(len(context.model.subgraphs[number].tensors))
    return [*results_of(context.model, number), *loop_results(context.model, number).values()]


def _shapes(values: Mapping[int, Value]) -> dict[int, Shape]:
    return {index: value.shape for index, value in values.items()}


def _may_outgrow(node: Node) -> bool:
    if isinstance(node.layer, Require):
        return node.layer.error is OverCapacity
    return any(_may_outgrow(inner) for graph in node.layer.graphs for inner in graph.nodes)


def _updating_in_place(graph: Graph, spent: set[Value]) -> Graph:
    updates = (
        node for node in graph.nodes if isinstance(node.layer, UpdateSlice) and node.inputs[0] in spent
    )
    pairs = ((node.inputs[0], node.output) for node in updates if node.output in graph.outputs)
    return replace(graph, donated={graph.inputs.index(old): graph.outputs.index(new) for old, new in pairs})
