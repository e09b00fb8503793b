"""Gives every value its place, and then its array. Intermediates share one arena, by their lifetimes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tfemu.delegate.counting import round_up
from tfemu.delegate.graph import Graph, Spec, Value
from tfemu.limits import Limit
from tfemu.parsers.model import Array
from tfemu.runtime.arena import Buffer, pack
from tfemu.runtime.subtensors import SubTensor
from tfemu.runtime.views import Allocation, Constant, View

ALIGNMENT = 64


def aligned_bytes(size: int) -> Array:
    """Return zeroed bytes that start on a cache line."""
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]


def new_array(spec: Spec, allocator: Callable[[int], Array] | None = None) -> Array:
    """Return an array of zeros, or of empty strings."""
    Limit.TENSOR_BYTES.check(spec.nbytes, f"the tensor {spec}")
    return _allocate(spec, allocator)


def _allocate(spec: Spec, allocator: Callable[[int], Array] | None) -> Array:
    if spec.dtype.hasobject:
        return np.full(spec.shape, b"", object)
    return (allocator or aligned_bytes)(spec.nbytes).view(spec.dtype).reshape(spec.shape)


@dataclass(frozen=True)
class MemoryPlan:
    """Where each value lies, before any memory exists."""

    views: Mapping[Value, View]
    arena: Allocation
    size: int
    """The bytes of the arena and of the allocations outside it."""


def lay_out(
    graph: Graph, places: Mapping[Value, SubTensor], given: Mapping[Value, View], apart: bool = False
) -> MemoryPlan:
    """Inputs and outputs lie outside the arena, since they must outlast a run. If `apart`, all values do."""
    views = dict(given)
    for value in (*graph.outputs, *(value for node in graph.nodes for value in node.inputs)):
        if value.constant is not None and value not in views:
            views[value] = View.of(value.constant)
    lasting = [places[value].root if value in places else value for value in (*graph.inputs, *graph.outputs)]
    buffers = _lifetimes(graph, places)
    alone = [root for root in buffers if apart or root.dtype.hasobject]
    unplanned = dict.fromkeys(root for root in (*lasting, *alone) if root not in views)
    shared = {root: buffer for root, buffer in buffers.items() if root not in views and root not in unplanned}
    size, offsets = pack(list(shared.values()))
    total = size + sum(root.spec.nbytes for root in unplanned)
    if total > Limit.ARENA_BYTES.maximum:
        Limit.ARENA_BYTES.check(total, f"{_largest_result(graph)}the model")
    for root in unplanned:
        Limit.TENSOR_BYTES.check(root.spec.nbytes, f"the tensor {root.spec}")
        views[root] = View.new(root.spec)
    arena = Allocation.of_bytes(size)
    views |= {root: View.dense(arena, root.spec, at) for root, at in zip(shared, offsets, strict=True)}
    for value, place in places.items():
        whole, width = views[place.root], value.dtype.itemsize
        strides = tuple(stride * width for stride in place.strides)
        views[value] = View(
            whole.buffer, whole.offset + place.offset * width, value.shape, strides, value.dtype
        )
    return MemoryPlan(views, arena, total)


class Memory:
    """A plan with an array behind each of its buffers."""

    def __init__(
        self, plan: MemoryPlan, given: Mapping[Value, Array], allocator: Callable[[int], Array] | None = None
    ) -> None:
        """`given` holds dense arrays to use for some of the graph's inputs."""
        self._bound = {plan.views[value].buffer: array for value, array in given.items()}
        self.views, self._allocator = plan.views, allocator
        self.size = plan.size - sum(array.nbytes for array in self._bound.values())
        self.arena = self._bound[plan.arena] = aligned_bytes(plan.arena.spec.nbytes)
        self.arrays = {value: self.array(view) for value, view in plan.views.items()}

    def holds(self, buffer: Allocation) -> bool:
        return buffer in self._bound

    def array(self, view: View) -> Array:
        return view.within(self.whole(view.buffer))

    def whole(self, buffer: Allocation | Constant) -> Array:
        """Return a buffer's array. An allocation that is new to it, such as a backend's own, is made now."""
        if isinstance(buffer, Constant):
            return buffer.array
        if buffer not in self._bound:
            self._bound[buffer] = _allocate(buffer.spec, self._allocator)
        return self._bound[buffer]


def _largest_result(graph: Graph) -> str:
    results = ((value, min(node.origins)) for node in graph.nodes for value in node.outputs)
    largest = max(results, key=lambda result: result[0].spec.nbytes, default=None)
    return f"with the result {largest[0].spec} of operator {largest[1]}, " if largest else ""


def _lifetimes(graph: Graph, places: Mapping[Value, SubTensor]) -> dict[Value, Buffer]:
    buffers: dict[Value, Buffer] = {}
    for position, node in enumerate(graph.nodes):
        for value in (*node.inputs, *node.outputs):
            root = places[value].root if value in places else value
            if root not in buffers:
                buffers[root] = Buffer(round_up(root.spec.nbytes, ALIGNMENT), position, position)
            buffers[root].last = position
    return buffers
