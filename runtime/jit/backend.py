"""The jit backend: plans each node as tasks, compiles their routines, and runs them in one native call."""

from collections.abc import Collection, Mapping, Sequence

from tfemu.delegate.counting import round_up
from tfemu.delegate.graph import Graph, Node, Spec, Value
from tfemu.limits import Limit
from tfemu.runtime.backend import Step, in_order
from tfemu.runtime.jit.linking import Linker, NativeStep
from tfemu.runtime.jit.machine import host_machine
from tfemu.runtime.jit.planning import GraphPlanner
from tfemu.runtime.jit.schedule import Schedule, Work, make_schedule
from tfemu.runtime.jit.vector import UINT8
from tfemu.runtime.memory import ALIGNMENT, Memory
from tfemu.runtime.settings import Settings
from tfemu.runtime.views import Allocation, View
from tfemu.runtime.weights import WeightStore

_MOST_THREADS = 64


class JitBackend:
    name = "jit"

    def __init__(self, settings: Settings, weights: WeightStore) -> None:
        self._settings, self._weights = settings, weights
        self.machine = host_machine(settings.instruction_set)
        self._planner = GraphPlanner(
            self.machine.isa, min(settings.threads, _MOST_THREADS), settings, weights
        )
        self.scratch_bytes = 0

    def accepts(self, node: Node) -> bool:
        return self._planner.accepts(node)

    def fuse(self, graph: Graph, mine: Collection[Node]) -> Graph:
        return self._planner.fuse(graph, mine)

    def takes_windows(self, node: Node) -> bool:
        return self._planner.takes_windows(node)

    def schedule(self, runs: Sequence[Sequence[Node]], views: Mapping[Value, View]) -> list[Schedule]:
        planner = self._planner
        listings = [planner.plan(run, views) for run in runs]
        tasks = (each.task for listing in listings for each in listing if isinstance(each, Work))
        size = round_up(max((task.scratch_bytes for task in tasks), default=0), ALIGNMENT)
        scratch = View.new(Spec((planner.threads, size), UINT8))
        return [make_schedule(listing, scratch) for listing in listings]

    def link(self, schedules: Sequence[Schedule], memory: Memory) -> list[Step]:
        if not any(schedule.pieces for schedule in schedules):
            return [in_order([]) for _ in schedules]
        buffers = {word.buffer for each in schedules for word in each.words if isinstance(word, View)}
        own = (buffer for buffer in buffers if isinstance(buffer, Allocation) and not memory.holds(buffer))
        self.scratch_bytes = sum(buffer.spec.nbytes for buffer in own)
        Limit.ARENA_BYTES.check(self.scratch_bytes, "the model's scratch space")
        linker = Linker(schedules, self.machine, memory, self._weights, self._settings.allocator)
        return [NativeStep(schedule, linker) for schedule in schedules]
