"""A walk that keeps operators in the graph where their lowerings alone would end it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tfemu.delegate import bounded as bounded_rules
from tfemu.delegate.arithmetic import REFERENCE, Arithmetic
from tfemu.delegate.bounded.sizes import Algebra, Bounded, is_list
from tfemu.delegate.bounded.sizing import RULES, NotStatic, Rule, Sizing, static_if
from tfemu.delegate.compiler import calls, state
from tfemu.delegate.compiler.context import Context
from tfemu.delegate.discovery import import_until
from tfemu.delegate.graph import EagerLayer, Node, Site, Value, inlined_origin
from tfemu.delegate.layers.movement import Reshape
from tfemu.delegate.lowering.builder import Builder, NeedsValue
from tfemu.delegate.lowering.folding import Folder
from tfemu.delegate.lowering.registry import Lowered
from tfemu.delegate.lowering.walk import Composition, Walk, describe
from tfemu.errors import ModelError, RunError, Unsupported
from tfemu.parsers.model import ABSENT

# What any attempt at a static form may end in. The operator then meets its fault again, on true shapes.
_FAILURES = (NotStatic, NeedsValue, Unsupported, ModelError, RunError, OverflowError)


@dataclass(frozen=True, eq=False)
class StaticComposition(Composition):
    """The layers that a rule found for an operator."""

    bounded: Mapping[int, Bounded] = field(default_factory=dict)
    """Its outputs whose sizes depend on data."""
    inner_labels: Mapping[Site, tuple[str, ...]] = field(default_factory=dict)


class StaticWalk(Walk):
    """It inlines calls, keeps variables in buffers, and bounds the sizes that depend on data.

    An operator that reads a bounded tensor and has no rule raises NeedsValue.
    """

    def __init__(self, context: Context, number: int) -> None:
        super().__init__(context.model, number, context.folding)
        self.context, self.algebra = context, Algebra()
        self.bounded: dict[int, Bounded] = {}
        self._callers: frozenset[int] = frozenset()
        self.outermost, self._is_in_loop = number, False
        self._folders: dict[int, Folder] = {number: self._folder}
        self._results: list[Bounded] | None = None
        self._inner_labels: dict[Site, tuple[str, ...]] = {}

    def lower(self, index: int, arithmetic: Arithmetic) -> Composition:
        self._results, self._inner_labels = None, {}
        composition = super().lower(index, arithmetic)
        if self._results is not None:
            pairs = zip(self.subgraph.operators[index].outputs, self._results, strict=True)
            bounded = {i: replace(x, value=composition.outputs[i]) for i, x in pairs if x.axes}
            composition = StaticComposition(
                **vars(composition), bounded=bounded, inner_labels=self._inner_labels
            )
        self.adopt(composition)
        return composition

    def adopt(self, composition: Composition) -> None:
        """Take in an operator that was lowered on the values that this walk has."""
        self.values.update({**composition.outputs, **composition.updates})
        self.algebra.learn(composition.nodes)
        if isinstance(composition, StaticComposition):
            for index, x in composition.bounded.items():
                self._bound(index, x)

    def tensor(self, index: int) -> Bounded:
        return self.bounded.get(index) or Bounded.whole(self.value(index))

    def sizing(self, index: int) -> Sizing:
        """Return a place for layers that compute sizes on behalf of an operator."""
        builder = Builder(self.context.model, self.subgraph, index, [], REFERENCE, self._folder)
        return Sizing(builder, self.algebra, lambda _: [], "", self._is_in_loop)

    def inline(
        self, op: Sizing, number: int, arguments: Sequence[Bounded]
    ) -> tuple[list[Node], list[Bounded]]:
        """Return the layers and the results of a subgraph that the operator calls, or raise."""
        static_if(number not in self.context.has_refusals)
        callee = StaticWalk(self.context, number)
        callee.algebra, callee._callers = Algebra(op.algebra), self._origins(op.builder.index)
        callee._folders, callee._folder = self._folders, self._folders.setdefault(number, callee._folder)
        callee.outermost, callee._is_in_loop = self.outermost, op.is_in_loop
        subgraph = callee.subgraph
        static_if(not any(subgraph.tensors[i].is_variable for i in (*subgraph.inputs, *subgraph.outputs)))
        nodes = [n for pair in zip(subgraph.inputs, arguments, strict=True) for n in callee._receive(*pair)]
        compositions = []
        for index in range(len(subgraph.operators)):
            compositions.append(callee.lower(index, self.context.options.arithmetic_at((number, index))))
            static_if(not compositions[-1].eager)
        self._inner_labels.update(labels_of(number, compositions))
        nodes += self.context.with_state(number, compositions)
        return nodes, [callee.tensor(index) for index in subgraph.outputs]

    def _receive(self, index: int, argument: Bounded) -> list[Node]:
        """An argument gets a value of its own, which carries the quantisation of this subgraph's tensor."""
        given, nodes = argument.value, []
        if not given.is_constant:
            nodes.append(Node.of(Reshape(given.shape), [given], self._callers))
        value = self.values[index] = nodes[0].output if nodes else copy(given)
        value.tensor = self.subgraph.tensors[index]
        self.algebra.learn(nodes)
        if argument.axes:
            self._bound(index, Bounded(value, argument.sizes))
        return nodes

    def _bound(self, index: int, x: Bounded) -> None:
        self.bounded[index] = x
        for axis in x.axes:
            self.algebra.limit(x.sizes[axis], x.value.shape[axis])
            self.algebra.mark_count(x.sizes[axis])

    def _origins(self, index: int) -> frozenset[int]:
        return self._callers | {inlined_origin(self.number, index) if self._callers else index}

    def _apply(
        self, builder: Builder, function: Callable[..., Lowered], operands: Sequence[Value | None]
    ) -> Lowered:
        builder.origins = self._origins(builder.index)
        lowering = partial(super()._apply, builder, function)
        padded = [self.values[i] for i in builder.operator.inputs if i in self.bounded]
        lowered: Lowered | None = None
        need = NeedsValue(padded[0]) if padded else None
        if not padded:
            try:
                if not isinstance(lowered := lowering(operands), EagerLayer):
                    return self._with_known_sizes(builder, lowered)
            except NeedsValue as raised:
                need = NeedsValue(raised.value)
        if rule := self._rule(builder):
            builder.nodes.clear()
            with suppress(*_FAILURES):
                self._results = self._follow(rule, builder, lowering)
                return [x.value for x in self._results]
        if padded:
            # Whether we can lower it at all is judged on the shapes that the file stores.
            with suppress(NeedsValue, ModelError, RunError):
                lowering([self._as_stored(x) if x in padded else x for x in operands])
        if need:
            raise need
        assert lowered
        return lowered

    def _rule(self, builder: Builder) -> Rule | None:
        name, context = builder.operator.name, self.context
        if name in calls.RULES:
            is_on = context.is_on("inline_calls") and (self._callers or context.may_inline_into(self.number))
            return partial(calls.RULES[name], self) if is_on else None
        if name in state.RULES:
            return partial(state.RULES[name], context) if context.is_on("variable_buffers") else None
        if not context.is_on("bounded_sizes") or builder.arithmetic.half or builder.arithmetic.lowering:
            return None
        import_until(bounded_rules, lambda: name in RULES)
        return RULES.get(name)

    def _follow(
        self, rule: Rule, builder: Builder, lowering: Callable[[Sequence[Value | None]], Lowered]
    ) -> list[Bounded]:
        indices = list(builder.operator.inputs)
        while indices[-1:] == [ABSENT]:
            indices.pop()
        static_if(ABSENT not in indices)
        operands = list(map(self.tensor, indices))
        static_if(all(x.value.size for x in operands if x.axes))
        description = describe(self.number, builder.index, builder.operator)
        op = Sizing(builder, self.algebra, lowering, description, self._is_in_loop)
        found, results = rule(op, *operands), []
        for x in [found] if isinstance(found, Bounded) else found:
            for axis, size in enumerate(x.sizes):
                if size.constant not in (None, x.value.shape[axis]):
                    x = op.resized(x, axis, size, size.offset)
            static_if(x.value.size or not x.axes)
            if x.axes and x.value.is_constant:
                # Nothing may take its padding for contents that are known.
                builder.nodes.append(Node.of(Reshape(x.value.shape), [x.value], builder.origins))
                x = replace(x, value=builder.nodes[-1].output)
            results.append(x if x.axes else replace(x, value=self._as_known(builder, x.value)))
        static_if([x.value.dtype for x in results] == [tensor.dtype for tensor in builder.outputs])
        return results

    def _with_known_sizes(
        self, builder: Builder, lowered: Value | Sequence[Value]
    ) -> Value | Sequence[Value]:
        if self.bounded and isinstance(lowered, Value) and not builder.arithmetic.half:
            return self._as_known(builder, lowered)
        return lowered

    def _as_known(self, builder: Builder, x: Value) -> Value:
        """A shape that depends on data has parts that do not, and later lowerings need those as constants."""
        if is_list(x) and x.constant is None:
            self.algebra.learn(builder.nodes)
            numbers = [size.constant for size in self.algebra.elements(x)]
            if all(number is not None and abs(number) < 1 << 30 for number in numbers):
                return Value.of(np.array(numbers, x.dtype).reshape(x.shape))
        return x

    @staticmethod
    def _as_stored(x: Value | None) -> Value:
        assert x and x.tensor
        return Value(replace(x.spec, shape=x.tensor.shape), tensor=x.tensor)


def labels_of(number: int, compositions: Sequence[Composition]) -> dict[Site, tuple[str, ...]]:
    labels: dict[Site, tuple[str, ...]] = {}
    for composition in compositions:
        labels[number, composition.operator] = tuple(composition.labels)
        if isinstance(composition, StaticComposition):
            labels.update(composition.inner_labels)
    return labels
