"""Cancels transposes by running the layers between them in another order of axes.

Connected layers that work in any order form a region. Each region in turn takes the order that leaves
the fewest elements to transpose at its edges, so the pass never adds to the copying.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from tfemu.delegate.graph import Graph, Layer, Node, Value
from tfemu.delegate.layers.elementwise import Elementwise
from tfemu.delegate.layers.movement import ChannelShuffle, Concat, Pad, Reshape, Slice, Tile, Transpose
from tfemu.delegate.passes.hoisting import hoist_transposes, sink_reshapes
from tfemu.delegate.passes.identities import merge_reshapes, moves_only_unit_axes

Order = tuple[int, ...]
Item = TypeVar("Item")

_ORDERS_TRIED = 3


class _View(NamedTuple):
    """A value that no Transpose made, with its axes in some order."""

    base: Value
    order: Order


def cancel_transposes(graph: Graph) -> Graph:
    if not any(isinstance(node.layer, Transpose) for node in graph.nodes):
        return graph
    graph = min(graph, _reorder(graph), key=_copying)
    hoisted = hoist_transposes(merge_reshapes(sink_reshapes(graph)))
    return graph if hoisted is graph else min(graph, _reorder(hoisted), key=_copying)


def _reorder(graph: Graph) -> Graph:
    layouts = _Layouts(graph)
    for region in _regions(layouts.nodes):
        layouts.choose(region)
    return _Rebuilder(graph, layouts).build()


def _copying(graph: Graph) -> tuple[int, int]:
    """Return how many elements the graph's transposes move, and how many transposes there are."""
    sizes = [
        0 if moves_only_unit_axes(node.inputs[0].shape, node.layer.permutation) else node.output.size
        for node in graph.nodes
        if isinstance(node.layer, Transpose)
    ]
    return sum(sizes), len(sizes)


def _permuted(items: Sequence[Item], order: Order) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in order)


def _inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def _natural(x: Value) -> Order:
    return tuple(range(x.rank))


def _in_order(layer: Layer, order: Order) -> Layer:
    """Return the layer that does the same to operands whose axes are in this order."""
    match layer:
        case Slice(ranges=ranges):
            return Slice(_permuted(ranges, order))
        case Pad(paddings=paddings):
            return Pad(_permuted(paddings, order))
        case Tile(multiples=multiples):
            return Tile(_permuted(multiples, order))
        case Concat(axis=axis) | ChannelShuffle(axis=axis):
            return replace(layer, axis=order.index(axis))
    return layer


def _works_in_any_order(node: Node) -> bool:
    if not isinstance(node.layer, Elementwise):
        return isinstance(node.layer, Slice | Pad | Tile | Concat | ChannelShuffle)
    rescale = getattr(getattr(node.layer, "stage", None), "rescale", None)
    broadcast = (x for x in node.inputs if x.constant is None and x.rank < node.output.rank)
    return (rescale is None or rescale.channels == 1) and all(x.size in (1, *x.shape) for x in broadcast)


def _full_operands(node: Node) -> list[Value]:
    """Return the inputs that would need a Transpose if the node changed its order."""
    return [x for x in node.inputs if x.constant is None and x.rank == node.output.rank]


def _regions(nodes: Iterable[Node]) -> Iterable[list[Node]]:
    movable = {node.output: node for node in nodes if _works_in_any_order(node)}
    neighbours: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in movable.values():
        for producer in (movable[x] for x in _full_operands(node) if x in movable):
            neighbours[node].append(producer)
            neighbours[producer].append(node)
    seen = set()
    for first in movable.values():
        if first not in seen:
            seen.add(first)
            region = [first]
            for node in region:
                found = [other for other in dict.fromkeys(neighbours[node]) if other not in seen]
                seen.update(found)
                region += found
            yield region


class _Layouts:
    """The order in which each value is stored, and the orders in which it is wanted."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self.stored: dict[Value, Order] = {}
        self._views: dict[Value, _View] = {}
        for node in graph.nodes:
            if isinstance(node.layer, Transpose):
                self._views[node.output] = self.view(node.inputs[0], node.layer.permutation)
            else:
                self.nodes.append(node)
        self._wanted: defaultdict[Value, Counter[Order]] = defaultdict(Counter)
        read = [*graph.outputs, *(x for node in self.nodes for x in node.inputs)]
        self._count(map(self.view, read), 1)

    def view(self, x: Value, order: Order | None = None) -> _View:
        base, own = self._views.get(x) or (x, _natural(x))
        return _View(base, own if order is None else _permuted(own, order))

    def permutation(self, view: _View) -> Order:
        """Return the transposition that makes the view from its base as that is stored."""
        stored = self.stored.get(view.base)
        return view.order if stored is None else _permuted(_inverse(stored), view.order)

    def choose(self, region: Sequence[Node]) -> None:
        operands = [x for node in region for x in _full_operands(node)]
        results = [node.output for node in region]
        touched = {*results, *(self.view(x).base for x in operands)}
        self._count(map(self.view, operands), -1)

        def adopt(order: Order) -> list[_View]:
            self.stored.update(dict.fromkeys(results, order))
            views = [self.view(x, order) for x in operands]
            self._count(views, 1)
            return views

        def cost(order: Order) -> int:
            views = adopt(order)
            total = sum(map(self._elements_transposed, touched))
            self._count(views, -1)
            return total

        orders = [_natural(results[0]), *self._promising_orders(operands, results)]
        adopt(min(orders, key=cost) if len(orders) > 1 else orders[0])

    def _promising_orders(self, operands: Sequence[Value], results: Sequence[Value]) -> list[Order]:
        """Return the orders that would cancel the most at a region's edges."""
        gains: Counter[Order] = Counter()
        for x in operands:
            gains[_inverse(self.permutation(self.view(x)))] += x.size
        for x in results:
            gains.update(dict.fromkeys(+self._wanted[x], x.size))
        del gains[_natural(results[0])]
        return [order for order, _ in gains.most_common(_ORDERS_TRIED)]

    def _count(self, views: Iterable[_View], change: int) -> None:
        for base, order in views:
            self._wanted[base][order] += change

    def _elements_transposed(self, base: Value) -> int:
        shape = _permuted(base.shape, self.stored.get(base) or _natural(base))
        permutations = (self.permutation(_View(base, order)) for order in +self._wanted[base])
        return sum(base.size for permutation in permutations if not moves_only_unit_axes(shape, permutation))


class _Rebuilder:
    """Writes the graph in the chosen orders, transposing each value once for each order wanted."""

    def __init__(self, graph: Graph, layouts: _Layouts) -> None:
        self._graph, self._layouts = graph, layouts
        self._inputs, self._producers = set(graph.inputs), graph.producers()
        self._nodes: list[Node] = []
        self._stored: dict[Value, Value] = {}
        self._made: dict[_View, Value] = {}

    def build(self) -> Graph:
        for node in self._layouts.nodes:
            order = self._layouts.stored.get(node.outputs[0]) if node.outputs else None
            if order is None or order == _natural(node.output):
                self._nodes.append(replace(node, inputs=tuple(map(self._fetch, node.inputs))))
            else:
                operands = [self._operand(node, x, order) for x in node.inputs]
                self._stored[node.output] = self._add(_in_order(node.layer, order), operands, node)
        outputs = tuple(map(self._output, self._graph.outputs))
        return Graph(tuple(self._nodes), self._graph.inputs, outputs)

    def _add(self, layer: Layer, inputs: Sequence[Value], origin: Node) -> Value:
        self._nodes.append(Node.of(layer, inputs, origin.origins))
        return self._nodes[-1].output

    def _operand(self, node: Node, x: Value, order: Order) -> Value:
        if x.rank == 0:
            return self._fetch(x)
        full_shape = (1,) * (len(order) - x.rank) + x.shape
        if x.constant is not None:
            return Value.of(x.constant.reshape(full_shape).transpose(order))
        if x.rank < len(order):
            return self._add(Reshape(_permuted(full_shape, order)), [self._fetch(x)], node)
        return self._fetch(x, order, node)

    def _fetch(self, x: Value, order: Order | None = None, reader: Node | None = None) -> Value:
        view = self._layouts.view(x, order)
        stored, permutation = self._stored.get(view.base, view.base), self._layouts.permutation(view)
        if permutation == _natural(x):
            return stored
        if view not in self._made:
            self._made[view] = self._add(Transpose(permutation), [stored], reader or self._producers[x])
        return self._made[view]

    def _output(self, x: Value) -> Value:
        """An output that became an input is copied, or it would change when the next input is set."""
        result = self._fetch(x)
        if result is not x and result in self._inputs:
            return self._add(Reshape(x.shape), [result], self._producers[x])
        return result
