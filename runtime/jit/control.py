"""Layers that hold graphs, as jumps of the driver, so that they never return to Python."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from tfemu.delegate.graph import Graph, Node, Spec
from tfemu.delegate.layers.recurrent import Scan
from tfemu.runtime.copies import Copy
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.routines.counting import plan_count
from tfemu.runtime.jit.routines.displaced import plan_displaced_copy
from tfemu.runtime.jit.routines.sweep import plan_copy
from tfemu.runtime.jit.schedule import Branch, Instruction, Label, Work
from tfemu.runtime.jit.vector import INT64
from tfemu.runtime.views import View


class InnerPlanner(Protocol):
    isa: InstructionSet

    def plan_inner(self, graph: Graph, inputs: Iterable[View]) -> tuple[list[Instruction], list[View]]: ...


class Control(NamedTuple):
    graphs: Callable[[Any], Sequence[Graph]]
    plan: Callable[[InnerPlanner, Node, list[View], list[View]], list[Instruction]]


def _copies(targets: Sequence[View], sources: Sequence[View], isa: InstructionSet) -> list[Instruction]:
    """Copy as if all at once: a source that an earlier copy could overwrite is set aside first."""
    copies = [copy for copy in map(Copy, targets, sources) if copy.is_needed]
    early = []
    for number, (target, source) in enumerate(copies):
        if any(source.overlaps(other.target) for other in copies[: number + 1]):
            early.append(Copy(aside := View.new(source.spec), source))
            copies[number] = Copy(target, aside)
    return [Work.of(plan_copy(copy, isa)) for copy in early + copies]


def _plan_scan(
    planner: InnerPlanner, node: Node, inputs: list[View], outputs: list[View]
) -> list[Instruction]:
    layer, isa = node.layer, planner.isa
    assert isinstance(layer, Scan)
    (sequence, *others), (result, *states) = inputs, outputs
    order = slice(None, None, -1 if layer.backwards else 1)
    sources, targets = (view.swapaxes(0, layer.time_axis)[order] for view in (sequence, result))
    start = _copies(states, others, isa)
    if not sources.shape[0]:
        return start
    row, time, again = View.new(layer.body.inputs[0].spec), View.new(Spec((1,), INT64)), Label()
    # The body reads its states from our outputs, so after the last step they are already in place.
    step, made = planner.plan_inner(layer.body, [row, *states, *others[len(states) :]])
    fetch = [plan_displaced_copy(Copy(row[None], sources), time, isa)] if row.size else []
    keep = (
        [plan_displaced_copy(Copy(targets, states[0][None]), time, isa, writes=True)] if result.size else []
    )
    return [
        *start,
        *_copies([time], [View.of([0], INT64)], isa),
        again,
        *map(Work.of, fetch),
        *step,
        *_copies(states, made, isa),
        *map(Work.of, keep),
        Branch(plan_count(time, sources.shape[0]), again),
    ]


_CONTROLS: dict[type, Control] = {Scan: Control(lambda layer: [layer.body], _plan_scan)}


def find_control(node: Node) -> Control | None:
    return _CONTROLS.get(type(node.layer))
