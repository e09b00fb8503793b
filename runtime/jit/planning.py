"""From nodes to instructions for the driver. It works on views, and touches no memory of a run."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.movement import Movement
from tfemu.runtime.in_place import plan_in_place
from tfemu.runtime.jit.control import find_control
from tfemu.runtime.jit.elementwise import has_formula
from tfemu.runtime.jit.fusion import Fused, fuse
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.planners import find_planner
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.sweep import can_move, plan_elementwise, plan_movement
from tfemu.runtime.jit.schedule import Instruction, Work
from tfemu.runtime.jit.task import Complaint, Task
from tfemu.runtime.memory import lay_out
from tfemu.runtime.settings import Settings
from tfemu.runtime.subtensors import plan_sub_tensors
from tfemu.runtime.views import Allocation, View
from tfemu.runtime.weights import WeightStore


@dataclass
class GraphPlanner:
    isa: InstructionSet
    threads: int
    settings: Settings
    weights: WeightStore
    workspace: Allocation = field(default_factory=lambda: Allocation.of_bytes(0))

    def accepts(self, node: Node) -> bool:
        if isinstance(node.layer, Movement):
            return can_move(node.output.dtype)
        if find_control(node):
            movable = all(can_move(value.dtype) for value in node.inputs + node.outputs)
            return movable and all(
                self.accepts(inner) for graph in node.layer.graphs for inner in graph.nodes
            )
        return isinstance(node.layer, Fused) or self._is_elementwise(node) or find_planner(node) is not None

    def fuse(self, graph: Graph, mine: Collection[Node]) -> Graph:
        if "jit_fusion" in self.settings.disabled_passes:
            return graph
        return fuse(
            graph, lambda n: n in mine and self._is_elementwise(n), lambda n: n in mine and _is_head(n)
        )

    def takes_windows(self, node: Node) -> bool:
        return _is_head(node) if find_planner(node) else find_control(node) is None

    def plan(self, nodes: Iterable[Node], views: Mapping[Value, View]) -> list[Instruction]:
        return [instruction for node in nodes for instruction in self._plan_node(node, views)]

    def plan_inner(self, graph: Graph, inputs: Iterable[View]) -> tuple[list[Instruction], list[View]]:
        """Return the instructions of a graph that a layer holds, and where its outputs lie."""
        graph = self.fuse(graph, set(graph.nodes))
        given = dict(zip(graph.inputs, inputs, strict=True))
        places = plan_in_place(graph, plan_sub_tensors(graph, self.takes_windows))
        views = lay_out(graph, places, given, apart=self.settings.allocator is not None).views
        return self.plan(graph.nodes, views), [views[value] for value in graph.outputs]

    def _plan_node(self, node: Node, views: Mapping[Value, View]) -> list[Instruction]:
        if not (node.layer.has_effects or any(value.size for value in node.outputs)):
            return []
        inputs, outputs = ([views[value] for value in values] for values in (node.inputs, node.outputs))
        if control := find_control(node):
            return control(self, node, inputs, outputs)
        if isinstance(node.layer, Movement):
            return [Work.of(task) for task in plan_movement(node.layer, inputs + outputs, self.isa)]
        return [Work.of(task, node.description) for task in self._tasks(node, views)]

    def _tasks(self, node: Node, views: Mapping[Value, View]) -> list[Task]:
        group = node.layer
        if not isinstance(group, Fused):
            group = Fused(None, (node,)) if self._is_elementwise(node) else Fused(node, ())
        head = group.head
        request = Request(head, group.tail, views, self.isa, self.threads, self.weights, self.workspace)
        planner = head and find_planner(head)
        planned = planner.plan(request, head.layer) if planner and head else plan_elementwise(request)
        tasks = [planned] if isinstance(planned, Task) else list(planned)
        if faults := " or ".join(dict.fromkeys(request.sketch.faults)):
            tasks = [replace(task, complaint=task.complaint or Complaint(str, (faults,))) for task in tasks]
        return tasks

    def _is_elementwise(self, node: Node) -> bool:
        return len(node.outputs) == 1 and has_formula(node, self.isa)


def _is_head(node: Node) -> bool:
    planner = find_planner(node)
    return planner is not None and planner.ends_in_formula
