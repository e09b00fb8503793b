"""Loops, branches and state as jumps and copies of the driver, so that they never return to Python."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol, TypeAlias

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.graph import Graph, Node, Spec
from tfemu.delegate.layers.control import If, Load, Require, Store, While
from tfemu.delegate.layers.indexing import UpdateSlice
from tfemu.delegate.layers.recurrent import Scan
from tfemu.runtime.copies import Copy
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.routines.counting import plan_count, plan_spend, plan_test
from tfemu.runtime.jit.routines.displaced import plan_displaced_copy
from tfemu.runtime.jit.routines.sweep import plan_copy
from tfemu.runtime.jit.schedule import Branch, Goto, Instruction, Label, Work
from tfemu.runtime.jit.steering import steering_of
from tfemu.runtime.jit.task import Complaint
from tfemu.runtime.jit.vector import INT64
from tfemu.runtime.views import View


class InnerPlanner(Protocol):
    isa: InstructionSet

    def plan_inner(self, graph: Graph, inputs: Iterable[View]) -> tuple[list[Instruction], list[View]]: ...


ControlPlanner: TypeAlias = Callable[[InnerPlanner, Node, list[View], list[View]], list[Instruction]]
"""It takes the views of the node's inputs and of its outputs."""

# A loop looks ahead for its end after so much work, or after so many iterations if that is sooner.
_WORK_BEFORE_LOOKING, _ITERATIONS_BEFORE_LOOKING = 10**9, 4096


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


def _plan_while(
    planner: InnerPlanner, node: Node, inputs: list[View], outputs: list[View]
) -> list[Instruction]:
    layer, isa = node.layer, planner.isa
    assert isinstance(layer, While)
    # The graphs read the carried values from our outputs, so after the last iteration they are in place.
    given = [inputs[0], *outputs, *inputs[1 + len(outputs) :]]
    start, look_ahead = _copies(outputs, inputs[1:], isa), []
    if steering := steering_of(layer):
        # Run alone on copies, the cheap part that decides the end shows at once whether there is one.
        count, later = View.new(Spec((1,), INT64)), Label()
        copied = [View.new(view.spec) if at in steering.changed else view for at, view in enumerate(given)]
        patience = min(ceil_div(_WORK_BEFORE_LOOKING, max(layer.work, 1)), _ITERATIONS_BEFORE_LOOKING)
        start += _copies([count], [View.of([0], INT64)], isa)
        look_ahead = [
            Branch(plan_count(count, patience), later),
            *_copies(copied, given, isa),
            *_loop(planner, steering.loop, copied, []),
            later,
        ]
    return _within(node, start + _loop(planner, layer, given, look_ahead))


def _loop(
    planner: InnerPlanner, layer: While, given: list[View], after: list[Instruction]
) -> list[Instruction]:
    test, (holds,) = planner.plan_inner(layer.condition, given)
    body, made = planner.plan_inner(layer.body, given)
    again, end = Label(), Label()
    return [
        again,
        *test,
        Branch(plan_test(holds), end),
        Work.of(plan_spend(given[0], layer.work)),
        *body,
        *_copies(given[1:], made, planner.isa),
        *after,
        Goto(again),
        end,
    ]


def _plan_if(planner: InnerPlanner, node: Node, inputs: list[View], outputs: list[View]) -> list[Instruction]:
    then, otherwise = (
        [*body, *_copies(outputs, made, planner.isa)]
        for body, made in (planner.plan_inner(graph, inputs[1:]) for graph in node.layer.graphs)
    )
    second, end = Label(), Label()
    return _within(node, [Branch(plan_test(inputs[0]), second), *then, Goto(end), second, *otherwise, end])


def _within(node: Node, instructions: list[Instruction]) -> list[Instruction]:
    """Have the messages of these instructions start with the node that holds them."""
    return [
        each._replace(subject=": ".join(filter(None, [node.description, each.subject])))
        if isinstance(each, Work)
        else each
        for each in instructions
    ]


def _plan_require(planner: InnerPlanner, node: Node, inputs: list[View], _: list[View]) -> list[Instruction]:
    assert isinstance(node.layer, Require)
    holds, *numbers = inputs
    return [Work.of(replace(plan_test(holds), complaint=Complaint(node.layer.failure, tuple(numbers))))]


def _plan_transfer(
    planner: InnerPlanner, _: Node, inputs: list[View], outputs: list[View]
) -> list[Instruction]:
    source, target = inputs + outputs
    return _copies([target], [source], planner.isa)


def _plan_update(
    planner: InnerPlanner, _: Node, inputs: list[View], outputs: list[View]
) -> list[Instruction]:
    (x, update, starts), (out,) = inputs, outputs
    writes = [plan_displaced_copy(Copy(out, update), starts, planner.isa, writes=True)] if update.size else []
    return [*_copies([out], [x], planner.isa), *map(Work.of, writes)]


_CONTROLS: dict[type, ControlPlanner] = {
    Scan: _plan_scan,
    While: _plan_while,
    If: _plan_if,
    Require: _plan_require,
    Load: _plan_transfer,
    Store: _plan_transfer,
    UpdateSlice: _plan_update,
}


def find_control(node: Node) -> ControlPlanner | None:
    return _CONTROLS.get(type(node.layer))
