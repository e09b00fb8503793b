"""Calls of other subgraphs as layers: a composite is inlined, and a loop or a branch holds its graphs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tfemu.delegate.bounded.sizes import INT32, Algebra, Bounded, Size
from tfemu.delegate.bounded.sizing import NotStatic, Rule, Sizing, static_if
from tfemu.delegate.compiler.context import Context, read_from_outside
from tfemu.delegate.graph import EagerLayer, Graph, Node, Spec, Value
from tfemu.delegate.layers.control import BUDGET, If, Load, OverCapacity, Store, While
from tfemu.delegate.layers.eager import Call, CallIf, CallOnce, CallWhile
from tfemu.delegate.layers.elementwise import Comparison
from tfemu.delegate.layers.movement import Pad
from tfemu.delegate.module import BufferKind
from tfemu.delegate.work import work_of

if TYPE_CHECKING:
    from tfemu.delegate.compiler.walk import StaticWalk

Eager = TypeVar("Eager", bound=EagerLayer)
_Body = tuple[Sequence[Node], Sequence[Value]]
"""A nested graph's layers and its outputs."""

_LEAST_CAPACITY = 32
# Past this, preparing each iteration for its own shapes costs little beside running it.
_LARGEST_GROWING_BYTES = 16 << 20
_MOST_ATTEMPTS = 5


def _composite(walk: "StaticWalk", op: Sizing, *inputs: Bounded) -> list[Bounded]:
    return _inlined(walk, op, _checked(op, Call, inputs).subgraph, inputs)


def _branch(walk: "StaticWalk", op: Sizing, condition: Bounded, *inputs: Bounded) -> list[Bounded]:
    layer = _checked(op, CallIf, [condition, *inputs])
    static_if(not condition.axes)
    if (known := condition.value.constant) is not None:
        return _inlined(walk, op, layer.then if known.item() else layer.otherwise, inputs)
    branches = [walk.inline(op, number, inputs) for number in (layer.then, layer.otherwise)]
    (_, results), (_, others) = branches
    for a, b in zip(results, others, strict=True):
        static_if(a.value.spec == b.value.spec and all(map(Size.equals, a.sizes, b.sizes)))
    bodies = [(nodes, [x.value for x in outputs]) for nodes, outputs in branches]
    captured, graphs = _graphs(walk.context, op, [], bodies)
    values = op.builder.add_multiple(If(*graphs), condition.value, *captured)
    return [Bounded(value, x.sizes) for value, x in zip(values, results, strict=True)]


def _call_once(walk: "StaticWalk", op: Sizing) -> list[Bounded]:
    number, build = _checked(op, CallOnce, []).subgraph, op.builder
    flag, (nodes, _) = walk.context.buffer(BufferKind.CALLED, (number,)), walk.inline(op, number, [])
    nodes.append(Node.of(Store(), [build.constant(True), flag], build.origins))
    captured, graphs = _graphs(walk.context, op, [], [([], []), (nodes, [])])
    build.add_multiple(If(*graphs), build.add(Load(), flag), *captured)
    return []


@dataclass
class _Carried:
    """A tensor that a loop's body changes. Each attempt at the body may correct what is supposed of it."""

    initial: Bounded
    growing: set[int]
    is_count: bool
    """Whether it is a counter that never falls below zero."""
    current: Bounded = field(init=False)
    counts: list[Value] = field(init=False)

    @classmethod
    def of(cls, op: Sizing, initial: Bounded) -> "_Carried":
        is_scalar = initial.value.dtype == INT32 and initial.value.size == 1 and not initial.axes
        return cls(initial, set(initial.axes), is_scalar and op.algebra.is_count(*op.elements(initial)))

    def declare(self, context: Context, algebra: Algebra) -> None:
        shape, sizes = list(self.initial.value.shape), list(self.initial.sizes)
        self.counts = [Value(Spec((), INT32)) for _ in self.growing]
        for axis, count in zip(sorted(self.growing), self.counts, strict=True):
            room = max(_LEAST_CAPACITY, 1 << shape[axis].bit_length())
            shape[axis], sizes[axis] = room << context.options.capacity_doublings, Size.of(count)
        self.current = Bounded(Value(Spec(tuple(shape), self.initial.value.dtype)), tuple(sizes))
        if self.growing:
            static_if(context.is_on("bounded_sizes") and not self.current.value.dtype.hasobject)
            static_if(0 < self.current.value.spec.nbytes <= _LARGEST_GROWING_BYTES)
        if self.is_count:
            algebra.mark_count(Size.of(self.current.value))

    def corrected_by(self, result: Bounded, op: Sizing) -> bool:
        static_if(result.rank == self.current.rank)
        changed = {
            axis for axis, size in enumerate(self.current.sizes) if not size.equals(result.sizes[axis])
        }
        stays_count = self.is_count and not changed and op.algebra.is_count(*op.elements(result))
        was_wrong = not changed <= self.growing or stays_count != self.is_count
        self.growing, self.is_count = self.growing | changed, stays_count
        return was_wrong

    def values_for(self, x: Bounded, context: Context, op: Sizing) -> list[Value]:
        """Return the tensor at the carried capacity, and its counts."""
        value, capacities = x.value, self.current.value.shape
        for axis in sorted(self.growing):
            if value.shape[axis] > capacities[axis]:
                # The run starts again with more room, which would repeat any change of state.
                static_if(context.is_stateless)
                fits = op.compare(x.sizes[axis], Comparison.LESS_EQUAL, capacities[axis])
                op.check([fits], "a tensor has outgrown its room", error=OverCapacity)
                value = op.cut(value, axis, range(capacities[axis]))
        if not value.size and self.growing:
            value = op.builder.constant(np.zeros(capacities, value.dtype))
        elif value.shape != capacities:
            paddings = tuple((0, room - size) for room, size in zip(capacities, value.shape, strict=True))
            value = op.builder.add(Pad(paddings), value, op.builder.constant(0, value.dtype))
        return [value, *(op.scalar(x.sizes[axis]) for axis in sorted(self.growing))]


def _loop(walk: "StaticWalk", op: Sizing, *inputs: Bounded) -> list[Bounded]:
    layer, context, build = _checked(op, CallWhile, inputs), walk.context, op.builder
    body = context.model.subgraphs[layer.body]
    changing = (i for i, pair in enumerate(zip(body.inputs, body.outputs, strict=True)) if pair[0] != pair[1])
    carried = {i: _Carried.of(op, inputs[i]) for i in changing}
    for _ in range(_MOST_ATTEMPTS):
        step = replace(op, builder=replace(build, nodes=[]), algebra=Algebra(op.algebra), is_in_loop=True)
        for each in carried.values():
            each.declare(context, step.algebra)
        arguments = [carried[i].current if i in carried else x for i, x in enumerate(inputs)]
        results = _inlined(walk, step, layer.body, arguments)
        if not any([each.corrected_by(results[i], step) for i, each in carried.items()]):  # noqa: C419
            break
    else:
        raise NotStatic
    following = [v for i, each in carried.items() for v in each.values_for(results[i], context, step)]
    test, (holds,) = walk.inline(step, layer.condition, arguments)
    static_if(not holds.axes)
    parameters = [
        context.budget,
        *(v for each in carried.values() for v in (each.current.value, *each.counts)),
    ]
    bodies = [(test, [holds.value]), (step.builder.nodes, following)]
    captured, (condition, graph) = _graphs(context, op, parameters, bodies)
    graph = replace(graph, donated={1 + position: position for position in range(len(following))})

    if not op.is_in_loop and walk.outermost not in context.called:
        build.add_multiple(Store(), build.constant(np.zeros(BUDGET.shape, BUDGET.dtype)), context.budget)
    initial = [v for each in carried.values() for v in each.values_for(each.initial, context, op)]
    work = sum(map(work_of, condition.nodes + graph.nodes))
    finals = iter(build.add_multiple(While(condition, graph, work), context.budget, *initial, *captured))
    outputs = list(inputs)
    for i, each in carried.items():
        value, sizes = next(finals), enumerate(each.initial.sizes)
        outputs[i] = Bounded(
            value, tuple(Size.of(next(finals)) if a in each.growing else s for a, s in sizes)
        )
    return outputs


def _checked(op: Sizing, kind: type[Eager], inputs: Sequence[Bounded]) -> Eager:
    """The lowering checks the types that pass in and out."""
    layer = op.lowering([x.value for x in inputs])
    if not isinstance(layer, kind):
        raise NotStatic
    return layer


def _inlined(walk: "StaticWalk", op: Sizing, number: int, inputs: Sequence[Bounded]) -> list[Bounded]:
    nodes, results = walk.inline(op, number, inputs)
    op.builder.nodes.extend(nodes)
    op.algebra.learn(nodes)
    return results


def _graphs(
    context: Context, op: Sizing, parameters: Sequence[Value], bodies: Sequence[_Body]
) -> tuple[list[Value], list[Graph]]:
    """Return what the bodies read besides the parameters, and their graphs, which all take both."""
    read = dict.fromkeys(value for body in bodies for value in read_from_outside(*body))
    captured = [value for value in read if value not in parameters]
    graphs = (Graph(tuple(nodes), (*parameters, *captured), tuple(outputs)) for nodes, outputs in bodies)
    return captured, [context.finished(graph, op.builder.origins) for graph in graphs]


RULES: dict[str, Rule] = {
    "STABLEHLO_COMPOSITE": _composite,
    "IF": _branch,
    "CALL_ONCE": _call_once,
    "WHILE": _loop,
}
