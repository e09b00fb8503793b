"""How Vela orders operators. Each run of them on the NPU becomes one `ethos-u` operator.

It walks back from the outputs, depth first, and then moves only some of the CPU's operators. Branches
therefore stay apart, where TFLite's partitioner would run them side by side.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tfemu.delegate.partitioning import Partition
from tfemu.delegate.targets.ethos_u.folding import RESHAPES, ends, needed_inputs
from tfemu.delegate.targets.node import ModelGraph, ModelNode

_JOINS = ("CONCATENATION", "PACK")


class _Step(NamedTuple):
    """An operator, or one of the copies that the NPU makes in its place."""

    operator: int
    on_npu: bool
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    part: int = 0


def vela_partitions(graph: ModelGraph, taken: Sequence[bool]) -> list[Partition[bool]]:
    steps = _Steps(graph, taken)
    runs = [list(run) for _, run in groupby(_reordered(steps.walk(), graph), lambda step: step.on_npu)]
    kinds = [run[0].on_npu for run in runs]
    wanted: dict[int, int] = {}
    for position, run in enumerate(runs):
        for step in run:
            # A join is done with its last copy. A split starts with its first.
            if step.operator not in wanted or graph.nodes[step.operator].name in _JOINS:
                wanted[step.operator] = position
    return _settled(graph, taken, kinds, wanted)


class _Steps:
    """The graph after Vela's rewrites, as far as they bear on the order."""

    def __init__(self, graph: ModelGraph, taken: Sequence[bool]) -> None:
        self._graph, self._taken = graph, taken
        self._same_as: dict[int, int] = {}
        self._read_as: dict[int, int] = {}
        self._writers: dict[int, list[_Step]] = {}
        self._of_node: dict[int, list[_Step]] = {}
        for node in graph.nodes:
            self._of_node[node.index] = list(self._rewritten(node))
            for step in self._of_node[node.index]:
                for tensor in step.outputs:
                    self._writers.setdefault(tensor, []).append(step)

    def walk(self) -> list[_Step]:
        """Return the steps in the order in which a search from the last output finishes them."""
        graph = self._graph
        is_stateful = any(tensor.is_variable for tensor in graph.subgraph.tensors) or any(
            node.name == "VAR_HANDLE" and self._taken[node.index] for node in graph.nodes
        )

        def writers(tensors: Sequence[int]) -> list[_Step]:
            found = (self._writers.get(self._same_as.get(tensor, tensor), []) for tensor in tensors)
            return [step for steps in found for step in steps[:: -1 if is_stateful else 1]]

        effects = (self._of_node[node.index] for node in ends(graph) if not node.operator.outputs)
        roots = writers(graph.subgraph.outputs) + [step for steps in effects for step in steps]
        stack, seen, order = [(step, False) for step in roots], set(), []
        while stack:
            step, is_done = stack.pop()
            if is_done:
                order.append(step)
            elif (step.operator, step.part) not in seen:
                seen.add((step.operator, step.part))
                stack += [(step, True), *((each, False) for each in writers(step.inputs))]
        return order

    def _rewritten(self, node: ModelNode) -> Iterator[_Step]:
        is_taken, outputs = self._taken[node.index], node.operator.outputs
        inputs = tuple(map(self._as_read, needed_inputs(node, is_taken)))
        if self._is_reshape(node):
            self._same_as[outputs[0]] = inputs[0]
        elif is_taken and node.name in _JOINS:
            yield from (_Step(node.index, True, (at,), outputs, part) for part, at in enumerate(inputs))
        elif is_taken and len(outputs) > 1:
            yield from (_Step(node.index, True, inputs, (at,), part) for part, at in enumerate(outputs))
        else:
            yield _Step(node.index, is_taken, inputs, outputs)

    def _is_reshape(self, node: ModelNode) -> bool:
        is_whole = bool(node.input_indices(0) and node.operator.outputs)
        return self._taken[node.index] and node.name in RESHAPES and is_whole

    def _as_read(self, tensor: int) -> int:
        """Where one reshape needs a copy of a tensor, all of its readers get the copy."""
        if tensor not in self._read_as:
            origin = self._read_as[tensor] = self._same_as.get(tensor, tensor)
            for reader in filter(self._is_reshape, self._graph.readers[tensor]):
                if reader.input_indices(0) == [tensor] and self._needs_copy(reader):
                    copy = self._read_as[tensor] = len(self._graph.subgraph.tensors) + tensor
                    self._writers[copy] = [_Step(reader.index, True, (origin,), (copy,))]
                    break
        return self._read_as[tensor]

    def _needs_copy(self, reshape: ModelNode) -> bool:
        """One tensor cannot have two shapes outside the NPU, nor two for its readers."""
        graph, (source,), result = self._graph, reshape.input_indices(0), reshape.operator.outputs[0]
        origin = self._same_as.get(source, source)
        comes_from_outside = not any(step.on_npu for step in self._writers.get(origin, ()))
        is_read_outside = any(not self._taken[each.index] for each in reshape.readers())
        if (comes_from_outside or source in graph.edge_tensors) and (
            is_read_outside or result in graph.edge_tensors
        ):
            return True
        tensors = graph.subgraph.tensors
        return len(graph.readers[source]) > 1 and tensors[source].shape != tensors[result].shape


def _reordered(steps: Sequence[_Step], graph: ModelGraph) -> list[_Step]:
    """The CPU's steps go first if they can, last if nothing reads them, and else up to their reader."""
    written = {tensor for step in steps for tensor in step.outputs}
    read = {tensor for step in steps for tensor in step.inputs}
    early, middle, late = [], [], []
    for step in steps:
        if not step.on_npu and written.isdisjoint(step.inputs):
            written.difference_update(step.outputs)
            early.append(step)
        elif (
            not step.on_npu and read.isdisjoint(step.outputs) and graph.edge_tensors.issuperset(step.outputs)
        ):
            late.append(step)
        else:
            middle.append(step)
    for start in reversed(range(len(middle))):
        step, end = middle[start], start + 1
        if not step.on_npu:
            while (
                end < len(middle) and middle[end].on_npu and set(step.outputs).isdisjoint(middle[end].inputs)
            ):
                end += 1
            middle[start:end] = [*middle[start + 1 : end], step]
    return early + middle + late


def _settled(
    graph: ModelGraph, taken: Sequence[bool], kinds: list[bool], wanted: dict[int, int]
) -> list[Partition[bool]]:
    """Give each operator the run that it wants, or the first of its kind after what it waits for.

    Operators that Vela has removed want none. A run on the NPU that only copies into a later join has no
    operator of its own, and is a partition all the same.
    """
    members: list[list[int]] = [[] for _ in kinds]
    positions = {kind: [at for at, each in enumerate(kinds) if each == kind] for kind in (False, True)}
    position_of: list[int] = []
    for index, kind in enumerate(taken):
        earliest = max([wanted.get(index, 0), *(position_of[other] for other in graph.waits_for[index])])
        found = bisect_left(positions[kind], earliest)
        if found == len(positions[kind]):
            positions[kind].append(len(kinds))
            kinds.append(kind)
            members.append([])
        position_of.append(positions[kind][found])
        members[position_of[-1]].append(index)
    return [Partition(kind, tuple(each)) for kind, each in zip(kinds, members, strict=True) if each or kind]
