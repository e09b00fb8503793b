"""Elementwise layers join the loop of the layer before them, so their inputs never reach memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

from tfemu.delegate.graph import Graph, Layer, Node, Spec
from tfemu.delegate.layers.elementwise import Elementwise
from tfemu.delegate.layers.product import PackedProduct
from tfemu.parsers.model import Shape

# Longer formulas would spill registers and slow the compiler.
_LONGEST = 16


@dataclass(frozen=True, eq=False)
class Fused(Layer):
    """At most one layer with a loop nest of its own, and elementwise layers of its shape in their order."""

    head: Node | None
    tail: tuple[Node, ...]

    def infer(self, *inputs: Spec) -> Spec:
        return self.tail[-1].output.spec

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.head, *self.tail) if self.head else self.tail

    @property
    def label(self) -> str:
        return "+".join(node.layer.label for node in self.nodes)


@dataclass(eq=False)
class _Group:
    tail: list[Node] = field(default_factory=list)
    """The last node first."""
    head: Node | None = None

    def node(self) -> Node:
        layer = Fused(self.head, tuple(reversed(self.tail)))
        if len(layer.nodes) == 1:
            return self.tail[0]
        inner = {node.output for node in layer.nodes}
        inputs = dict.fromkeys(value for node in layer.nodes for value in node.inputs if value not in inner)
        origins = frozenset(origin for node in layer.nodes for origin in node.origins)
        return Node(layer, tuple(inputs), self.tail[0].outputs, origins)


def _covers(node: Node, shape: Shape) -> bool:
    """Tell whether the node's loop can run over this shape. Some take extra leading axes of one."""
    if isinstance(node.layer, Elementwise | PackedProduct):
        return node.output.size == prod(shape)
    return node.output.shape == shape


def fuse(graph: Graph, is_elementwise: Callable[[Node], bool], is_head: Callable[[Node], bool]) -> Graph:
    """Walking backwards, a node joins the group whose elementwise layers alone read its result."""
    consumers, kept = graph.consumers(), set(graph.outputs)
    tail_of: dict[Node, _Group] = {}
    ordered: list[Node | _Group] = []
    for node in reversed(graph.nodes):
        elementwise = is_elementwise(node)
        group = None
        if (elementwise or is_head(node)) and node.output not in kept:
            readers = {tail_of.get(reader) for reader in consumers[node.output]}
            group = readers.pop() if len(readers) == 1 else None
        if group and (not _covers(node, group.tail[0].output.shape) or len(group.tail) >= _LONGEST):
            group = None
        if elementwise:
            if group is None:
                ordered.append(group := _Group())
            group.tail.append(node)
            tail_of[node] = group
        elif group and group.head is None:
            group.head = node
        else:
            ordered.append(node)
    return graph.with_nodes(
        entry.node() if isinstance(entry, _Group) else entry for entry in reversed(ordered)
    )
