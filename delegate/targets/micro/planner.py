"""TFLite Micro's memory planner: when each buffer is in use, and where in the arena's head it goes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfemu.delegate.targets.micro.requests import tensor_bytes
from tfemu.parsers.calls import called_subgraphs
from tfemu.parsers.model import Model

Site = tuple[int, int]
"""A subgraph's number, and the index of an operator or a tensor in it."""

ALIGNMENT = 16
OFFLINE_PLAN = "OfflineMemoryAllocation"
"""The metadata that pins offsets: a version, a subgraph, a count, and a word for each tensor."""
UNPINNED = -1
NEVER = -1
"""The step of buffers that no operator uses. Micro takes them all to be in use together."""


@dataclass
class Buffer:
    size: int
    subgraph: int
    tensor: int | None = None
    operator: int | None = None
    """Whose scratch memory it is, if it is no tensor."""
    first: int = NEVER
    last: int = NEVER
    pinned: int = UNPINNED


@dataclass(frozen=True)
class Lifetimes:
    buffers: Sequence[Buffer]
    """In the order in which the planner receives them, which breaks ties."""
    steps: Mapping[Site, int]
    """When each operator starts."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def pinned_offsets(model: Model) -> list[int] | None:
    """Return the offline plan's offset for each tensor of each subgraph, or None if it does not fit."""
    count = sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    if OFFLINE_PLAN not in model.metadata:
        return [UNPINNED] * count
    stored = model.metadata[OFFLINE_PLAN]
    words: list[int] = np.frombuffer(stored, "<i4", len(stored) // 4).tolist()
    return words[3 : 3 + count] if words[2:3] == [count] and len(words) >= 3 + count else None


def without_offline_plan(model: Model) -> Model:
    """A plan holds only for the tensors, the outputs and the order of operators that it was made for."""
    metadata = {name: data for name, data in model.metadata.items() if name != OFFLINE_PLAN}
    return replace(model, metadata=metadata)


def lifetimes(model: Model, scratch: Mapping[Site, Sequence[int]]) -> Lifetimes:
    """Return the buffers to plan, given the sizes of each operator's scratch memory."""
    walk = _Walk(model, scratch)
    walk.visit(0)
    held = (each for group in walk.scratch.values() for each in group)
    return Lifetimes([*walk.tensors.values(), *held], walk.steps)


def greedy_offsets(buffers: Sequence[Buffer]) -> list[int]:
    """Place the largest first, and of equals the one that came last."""
    return first_fit(buffers, sorted(range(len(buffers)), key=lambda at: (-buffers[at].size, -at)))


def first_fit(buffers: Sequence[Buffer], order: Iterable[int]) -> list[int]:
    """Put each buffer that is not pinned in the lowest gap that is free for its lifetime."""
    offsets = [each.pinned for each in buffers]
    firsts, lasts = (np.array(ends) for ends in ([b.first for b in buffers], [b.last for b in buffers]))
    placed = np.array([offset != UNPINNED for offset in offsets])
    for at in order:
        if placed[at]:
            continue
        wanted, offset = buffers[at], 0
        rivals = np.flatnonzero(placed & (firsts <= wanted.last) & (lasts >= wanted.first)).tolist()
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offsets[rival] - offset >= wanted.size:
                break
            offset = max(offset, offsets[rival] + buffers[rival].size)
        offsets[at], placed[at] = offset, True
    return offsets


def extent(buffers: Sequence[Buffer], offsets: Sequence[int]) -> int:
    return max((offset + each.size for each, offset in zip(buffers, offsets, strict=True)), default=0)


class _Walk:
    """Counts steps through the main subgraph, and through each callee where it is called."""

    def __init__(self, model: Model, scratch: Mapping[Site, Sequence[int]]) -> None:
        self.model = model
        self.tensors = _planned_tensors(model)
        self.scratch = {
            site: [Buffer(aligned(size), site[0], operator=site[1]) for size in sizes]
            for site, sizes in scratch.items()
        }
        self.steps: dict[Site, int] = {}
        self._step = 0
        self._used_by: dict[int, dict[int, Buffer]] = {}

    def visit(self, number: int) -> dict[int, Buffer]:
        """Mark the lifetimes within one call, and return its buffers by identity."""
        if number in self._used_by:
            # What two calls share is in use from the one to the other, so the order within is of no account.
            self._use(self._used_by[number].values())
            return self._used_by[number]
        subgraph, used = self.model.subgraphs[number], self._used_by.setdefault(number, {})

        def use(tensors: Iterable[int], others: Iterable[Buffer] = ()) -> None:
            found = [self.tensors[number, at] for at in tensors if (number, at) in self.tensors]
            used.update((id(each), each) for each in self._use([*found, *others]))

        use(subgraph.inputs)
        for index, operator in enumerate(subgraph.operators):
            self._step += 1
            self.steps[number, index] = self._step
            use(operator.outputs, self.scratch.get((number, index), ()))
            for callee in called_subgraphs(operator):
                self._step += 1
                used.update(self.visit(callee))
            use((*operator.inputs, *operator.outputs))
        use(subgraph.outputs)
        return used

    def _use(self, buffers: Iterable[Buffer]) -> Iterable[Buffer]:
        for each in buffers:
            each.first, each.last = self._step if each.first == NEVER else each.first, self._step
        return buffers


def _planned_tensors(model: Model) -> dict[Site, Buffer]:
    """Constants stay in the file. A variable goes to the tail unless it is pinned, as does a handle."""
    pins = iter(pinned_offsets(model) or ())
    planned = {}
    for number, subgraph in enumerate(model.subgraphs):
        handles = {at for each in subgraph.operators if each.code == "VAR_HANDLE" for at in each.outputs}
        for index, tensor in enumerate(subgraph.tensors):
            pin, size = max(next(pins, UNPINNED), UNPINNED), tensor_bytes(tensor)
            is_planned = pin != UNPINNED if tensor.is_variable else not tensor.data and index not in handles
            if is_planned and size:
                planned[number, index] = Buffer(aligned(size), number, index, pinned=pin)
    return planned
