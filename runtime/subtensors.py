"""Values as windows of other values, so that reshaping, slicing, joining and padding copy nothing.

A value is written once, so sharing its memory is always safe. The layers stay in the graph: their
kernels skip each copy whose source already is its destination.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from math import prod

from tfemu.delegate.graph import Graph, Node, Value, require
from tfemu.delegate.layers.movement import Concat, Movement, Pad, Reshape, Slice
from tfemu.parsers.model import Shape
from tfemu.runtime.views import dense_strides

# Below this many adjacent elements, strided access costs its users more than one copy does.
_SHORTEST_RUN = 8


@dataclass(frozen=True)
class SubTensor:
    """Where a value lies in the buffer of its root. Offset and strides count elements."""

    root: Value
    shape: Shape
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def whole(cls, value: Value) -> "SubTensor":
        return cls(value, value.shape, 0, dense_strides(value.shape))

    @property
    def run(self) -> int:
        """How many elements at a time are adjacent in memory."""
        run = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size > 1 and stride != run:
                break
            run *= size
        return run

    @property
    def is_dense(self) -> bool:
        return self.run == prod(self.shape)

    def window(self, coordinates: Shape, shape: Shape) -> "SubTensor":
        """Return the part that starts at these coordinates. It shares this one's root and strides."""
        inside = len(coordinates) == len(shape) == len(self.shape) and all(
            0 <= start <= start + size <= limit
            for start, size, limit in zip(coordinates, shape, self.shape, strict=True)
        )
        require(inside, f"a window {list(shape)} at {list(coordinates)} leaves its parent {list(self.shape)}")
        offset = sum(start * stride for start, stride in zip(coordinates, self.strides, strict=True))
        return SubTensor(self.root, shape, self.offset + offset, self.strides)

    def sliced(self, ranges: tuple[range, ...]) -> "SubTensor":
        corner = self.window(tuple(taken.start for taken in ranges), (1,) * len(ranges))
        strides = tuple(stride * taken.step for stride, taken in zip(self.strides, ranges, strict=True))
        return SubTensor(self.root, tuple(map(len, ranges)), corner.offset, strides)

    def reshaped(self, shape: Shape) -> "SubTensor":
        assert self.is_dense
        return SubTensor(self.root, shape, self.offset, dense_strides(shape))


def plan_sub_tensors(graph: Graph, takes_windows: Callable[[Node], bool]) -> dict[Value, SubTensor]:
    """Return the place of each value that needs no buffer of its own."""
    inputs, outputs = set(graph.inputs), set(graph.outputs)
    needs_dense = set(outputs)
    for node in graph.nodes:
        if isinstance(node.layer, Reshape) or not takes_windows(node):
            needs_dense.update(node.inputs, node.outputs)
    produced = graph.producers()
    computed_with = {
        v for node in graph.nodes if not isinstance(node.layer, Movement) for v in node.inputs + node.outputs
    }
    places: dict[Value, SubTensor] = {}
    roots: set[Value] = set()

    def locate(value: Value) -> SubTensor:
        return places.get(value) or SubTensor.whole(value)

    def offer(value: Value, place: SubTensor, shortest_run: int = _SHORTEST_RUN) -> None:
        if value not in produced or value in places or value in roots:
            return
        usable = place.is_dense or (value not in needs_dense and place.run >= shortest_run)
        # An output must keep its contents when the next input is set, or a variable is updated.
        is_stable = not (value in outputs and place.root in inputs)
        if usable and is_stable and value.size and not value.dtype.hasobject:
            places[value] = place
            roots.add(place.root)

    # Parts go into their wholes first, last node first, so that nested joins share one root.
    for node in reversed(graph.nodes):
        for part, coordinates in _parts(node):
            offer(part, locate(node.output).window(coordinates, part.shape))
        if isinstance(node.layer, Reshape) and node.output in places:
            offer(node.inputs[0], places[node.output].reshaped(node.inputs[0].shape))
    for node in graph.nodes:
        if isinstance(node.layer, Reshape):
            source = node.inputs[0]
            if node.output in roots and source not in roots:
                offer(source, locate(node.output).reshaped(source.shape))
            else:
                offer(node.output, locate(source).reshaped(node.output.shape))
        elif isinstance(node.layer, Slice) and all(taken and taken.step > 0 for taken in node.layer.ranges):
            # A slice that is only copied on is better read in place, however short its runs.
            shortest_run = _SHORTEST_RUN if node.output in computed_with else 1
            offer(node.output, locate(node.inputs[0]).sliced(node.layer.ranges), shortest_run)
    return places


def _parts(node: Node) -> Iterator[tuple[Value, Shape]]:
    """Yield the inputs that the node's output contains whole, each with its coordinates."""
    match node.layer:
        case Concat(axis=axis):
            starts = accumulate((part.shape[axis] for part in node.inputs), initial=0)
            for part, start in zip(node.inputs, starts, strict=False):
                yield part, tuple(start if i == axis else 0 for i in range(part.rank))
        case Pad(paddings=paddings):
            yield node.inputs[0], tuple(before for before, _ in paddings)
