"""The tensor arena that TFLite Micro needs for a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tfemu.delegate.targets.memory import MemoryUse, OperatorUse, PeakBuffer
from tfemu.delegate.targets.micro import planner
from tfemu.delegate.targets.micro.cmsis_requests import cmsis_requests, cmsis_state_bytes
from tfemu.delegate.targets.micro.firmware import Firmware
from tfemu.delegate.targets.micro.planner import NEVER, Buffer, Lifetimes, Site, aligned
from tfemu.delegate.targets.micro.requests import (
    Requests,
    option_bytes,
    reference_requests,
    state_bytes,
    tensor_bytes,
)
from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.operands import scale_count
from tfemu.parsers.content import stored_content
from tfemu.parsers.model import Model, Tensor

_SPARE_SCRATCH_REQUESTS = 12
_PLANNER_BYTES_PER_BUFFER = 40


@dataclass(frozen=True)
class MicroMemory:
    """The memory model of a target that runs TFLite Micro."""

    firmware: Firmware

    def __call__(self, model: Model) -> MemoryUse:
        nodes = _nodes(model)
        requests = self._requests(nodes)
        times = planner.lifetimes(model, {site: each.scratch for site, each in requests.items()})
        head = planner.extent(times.buffers, planner.greedy_offsets(times.buffers))
        tail = aligned(sum(self._tail(model, nodes, requests)))
        loading = self._loading_bytes(model, nodes, times)
        size = len(stored_content(model))
        operators = _operator_uses(times)
        return MemoryUse(
            "planner",
            str(self.firmware),
            arena_bytes=tail + max(head, loading) + _margin(tail),
            planned_bytes=head,
            persistent_bytes=tail,
            resource_variables=len(_resource_variables(nodes)),
            model_bytes=size,
            flash_bytes=size,
            operators=operators,
            peak_buffers=_peak_buffers(model, times, operators),
            notes=tuple(_notes(times.buffers, head, loading)),
        )

    def head_bytes(self, model: Model) -> int:
        buffers = self.lifetimes(model).buffers
        return planner.extent(buffers, planner.greedy_offsets(buffers))

    def lifetimes(self, model: Model) -> Lifetimes:
        requests = self._requests(_nodes(model))
        return planner.lifetimes(model, {site: each.scratch for site, each in requests.items()})

    def _requests(self, nodes: Mapping[Site, ModelNode]) -> dict[Site, Requests]:
        ask = cmsis_requests if self.firmware.has_cmsis_nn else reference_requests
        return {site: ask(node, self.firmware) for site, node in nodes.items()}

    def _tail(
        self, model: Model, nodes: Mapping[Site, ModelNode], requests: Mapping[Site, Requests]
    ) -> Iterator[int]:
        by_width, pointer = self.firmware.by_width, self.firmware.pointer_bytes
        # The allocator and the planner. The Python package's allocator also records what it hands out.
        yield by_width(140, 472) + 2 * pointer * len(model.subgraphs)
        tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
        yield 3 * pointer * len(tensors) + 8 * pointer * len(nodes)
        yield sum(map(option_bytes, nodes.values()))
        state = cmsis_state_bytes if self.firmware.has_cmsis_nn else state_bytes
        for site, node in nodes.items():
            yield state(node, self.firmware) + sum(map(aligned, requests[site].persistent))
            yield pointer * len(requests[site].scratch)
        yield sum(aligned(tensor_bytes(tensor)) for tensor in tensors if tensor.is_variable)
        if resources := _resource_variables(nodes):
            yield aligned(by_width(12, 16)) + aligned(by_width(20, 40) * len(resources))
            yield sum(map(aligned, resources.values()))
        main = model.subgraphs[0]
        for ports in (main.inputs, main.outputs):
            described = sum(self._description_bytes(main.tensors[index]) for index in ports)
            yield aligned(pointer * len(ports)) + aligned(described)

    def _description_bytes(self, tensor: Tensor) -> int:
        """Return the size of a TfLiteTensor, with its quantisation."""
        scales, pointer = scale_count(tensor), self.firmware.pointer_bytes
        return self.firmware.by_width(40, 64) + (3 * pointer + 4 + 4 * scales if scales else 0)

    def _loading_bytes(self, model: Model, nodes: Mapping[Site, ModelNode], times: Lifetimes) -> int:
        """Return a bound on what the head holds before it holds tensors: the work of loading the model."""
        by_width = self.firmware.by_width
        scratch = sum(each.tensor is None for each in times.buffers)
        records = scratch + sum(len(subgraph.tensors) for subgraph in model.subgraphs)
        planning = self.firmware.pointer_bytes * len(model.subgraphs) + by_width(24, 32) * records
        planning = aligned(planning) + _PLANNER_BYTES_PER_BUFFER * len(times.buffers)
        # A kernel may describe each of its operands twice while it prepares.
        operands = (node.inputs() + node.outputs() for node in nodes.values())
        preparing = max((2 * sum(map(self._description_bytes, each)) for each in operands), default=0)
        return aligned(by_width(12, 16) * (scratch + _SPARE_SCRATCH_REQUESTS)) + aligned(
            max(planning, preparing)
        )


def _margin(tail: int) -> int:
    """The head is exact, but the tail depends on padding, and on the compiler's sizes of structures."""
    return aligned(64 + tail // 100)


def _resource_variables(nodes: Mapping[Site, ModelNode]) -> dict[str, int]:
    """Return the size of each resource variable, by its name."""
    sizes: dict[str, int] = {}
    for handle in nodes.values():
        if handle.name == "VAR_HANDLE":
            name = handle.option("shared_name", "")
            values = (value for use in handle.readers() for value in use.inputs(1) + use.outputs())
            sizes[name] = max(sizes.get(name, 0), max(map(tensor_bytes, values), default=0))
    return sizes


def _nodes(model: Model) -> dict[Site, ModelNode]:
    graphs = (ModelGraph(model, number) for number in range(len(model.subgraphs)))
    return {(graph.index, node.index): node for graph in graphs for node in graph.nodes}


def _operator_uses(times: Lifetimes) -> tuple[OperatorUse, ...]:
    changes = [0] * (max([0, *times.steps.values(), *(each.last for each in times.buffers)]) + 2)
    for each in times.buffers:
        if each.first != NEVER:
            changes[each.first] += each.size
            changes[each.last + 1] -= each.size
    in_use = list(accumulate(changes))
    return tuple(OperatorUse(*site, in_use[step]) for site, step in times.steps.items())


def _peak_buffers(model: Model, times: Lifetimes, operators: Sequence[OperatorUse]) -> tuple[PeakBuffer, ...]:
    if not operators:
        return ()
    peak = max(operators, key=lambda each: each.bytes)
    step = times.steps[peak.subgraph, peak.index]

    def name(buffer: Buffer) -> str:
        tensors = model.subgraphs[buffer.subgraph].tensors
        return "scratch memory" if buffer.tensor is None else tensors[buffer.tensor].name

    in_use = sorted((b for b in times.buffers if b.first <= step <= b.last), key=lambda b: -b.size)
    return tuple(
        PeakBuffer(name(each), each.size, each.subgraph, each.tensor) for each in in_use if each.size
    )


def _notes(buffers: Sequence[Buffer], head: int, loading: int) -> Iterator[str]:
    if loading > head:
        yield f"Loading the model takes up to {loading:,} bytes of the head, which is more than running it."
    unused = [each for each in buffers if each.first == NEVER and each.pinned == planner.UNPINNED]
    if unused and sum(each.size for each in unused) == head:
        yield "Tensors that no operator of the main subgraph uses set the size. `tfemu fix` can lower it."
