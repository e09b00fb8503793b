"""Multiply-accumulates and bytes, from inferred shapes where there are any and stored ones otherwise."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

from tfemu.analysis.report.result import PartitionCost
from tfemu.delegate.placement import Placement, SubgraphPlacement
from tfemu.delegate.survey import Survey
from tfemu.parsers.constants import stored_bytes
from tfemu.parsers.model import ABSENT, Shape
from tfemu.runtime.arena import Buffer, peak


def shape_of(surveyed: Survey, tensor: int) -> Shape:
    return surveyed.values.get(tensor, surveyed.subgraph.tensors[tensor]).shape


def partition_costs(
    number: int, surveyed: Survey, placement: SubgraphPlacement, macs: Sequence[int], first: int
) -> list[PartitionCost]:
    """`first` is the number of the subgraph's first delegated partition."""
    subgraph = surveyed.subgraph
    needed_outside = set(subgraph.outputs)
    edges = []
    for part in placement.partitions:
        operators = [subgraph.operators[index] for index in part.operators]
        written = {tensor for operator in operators for tensor in operator.outputs}
        read = {tensor for operator in operators for tensor in operator.inputs} - written
        needed_outside |= read
        if part.kind:
            edges.append((part.operators, read, written))
    return [
        PartitionCost(
            partition,
            number,
            len(indices),
            sum(macs[index] for index in indices),
            sum(_bytes(surveyed, tensor) for tensor in read),
            sum(_bytes(surveyed, tensor) for tensor in written if tensor in needed_outside),
        )
        for partition, (indices, read, written) in enumerate(edges, first)
    ]


def with_bodies(
    partitions: Iterable[PartitionCost], placement: Placement, macs: Sequence[Sequence[int]]
) -> list[PartitionCost]:
    """Count the body of each delegated composite in that composite's partition."""
    costs = {part.partition: part for part in partitions if placement.subgraphs[part.subgraph].host is None}
    for body, work in zip(placement.subgraphs, macs, strict=True):
        if body.host is not None:
            host = costs[body.host]
            costs[body.host] = replace(host, operators=host.operators + len(work), macs=host.macs + sum(work))
    return [costs[number] for number in sorted(costs)]


def boundary_bytes(surveyed: Survey, placement: SubgraphPlacement) -> int:
    """Return the size of the tensors that the delegate makes for the CPU's operators, or they for it."""
    made_on_cpu: dict[int, bool] = {}
    crossing: set[int] = set()
    for operator, placed in zip(surveyed.subgraph.operators, placement.operators, strict=True):
        on_cpu = placed.partition is None
        crossing.update(tensor for tensor in operator.inputs if made_on_cpu.get(tensor, on_cpu) != on_cpu)
        made_on_cpu.update(dict.fromkeys(operator.outputs, on_cpu))
    return sum(_bytes(surveyed, tensor) for tensor in crossing)


def peak_activation_bytes(surveyed: Survey, placement: SubgraphPlacement) -> int:
    """Return the most bytes of tensors alive at once in this order of execution, with no fusion."""
    return peak(list(live_buffers(surveyed, placement).values()))


def live_buffers(surveyed: Survey, placement: SubgraphPlacement) -> dict[int, Buffer]:
    """Return each tensor that takes memory, with the turns of the first and last operators that need it."""
    subgraph = surveyed.subgraph
    order = [subgraph.operators[index] for part in placement.partitions for index in part.operators]
    state = [index for index, tensor in enumerate(subgraph.tensors) if tensor.is_variable]
    first = dict.fromkeys([*subgraph.inputs, *state], 0)
    last = dict(first)
    for turn, operator in enumerate(order):
        for tensor in operator.inputs + operator.outputs:
            first.setdefault(tensor, turn)
            last[tensor] = turn
    last.update(dict.fromkeys([*subgraph.outputs, *state], len(order)))
    alive = (tensor for tensor in first if not _is_constant(surveyed, tensor))
    return {i: Buffer(size=_bytes(surveyed, i), first=first[i], last=last[i]) for i in alive}


def _is_constant(surveyed: Survey, tensor: int) -> bool:
    if tensor in surveyed.values:
        return surveyed.values[tensor].is_constant
    return tensor != ABSENT and surveyed.subgraph.tensors[tensor].is_constant


def _bytes(surveyed: Survey, index: int) -> int:
    """Stored constants count for nothing, since a delegate takes them once."""
    if index == ABSENT or (tensor := surveyed.subgraph.tensors[index]).is_constant:
        return 0
    return stored_bytes(tensor.type, prod(shape_of(surveyed, index)))
