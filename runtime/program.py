"""A graph planned for its backends, and that plan bound to memory as a flat list of steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import groupby
from typing import Any

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.errors import InputError, MissingDependency, Unsupported
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Backend, Step
from tfemu.runtime.in_place import plan_in_place
from tfemu.runtime.kernels.backend import NumpyBackend
from tfemu.runtime.memory import Memory, MemoryPlan, lay_out
from tfemu.runtime.settings import Settings
from tfemu.runtime.subtensors import SubTensor, plan_sub_tensors
from tfemu.runtime.weights import WeightStore

BACKENDS = ("jit", "numpy")


def check_backends(names: Sequence[str]) -> tuple[str, ...]:
    if not names or not set(names) <= set(BACKENDS):
        raise InputError(f"backends must be some of {', '.join(BACKENDS)}, not {list(names)}")
    return tuple(names)


def open_backends(settings: Settings, weights: WeightStore | None = None) -> list[Backend]:
    """Return the backends in order. Where llvmlite is missing, jit is left out."""
    backends: list[Backend] = []
    for name in settings.backends:
        if name == "numpy":
            backends.append(NumpyBackend(settings.threads, partial(_link_nested, settings, weights)))
        elif find_spec("llvmlite"):
            from tfemu.runtime.jit.backend import JitBackend

            backends.append(JitBackend(settings, weights or WeightStore()))
    if not backends:
        raise MissingDependency("the jit backend needs llvmlite: pip install llvmlite")
    return backends


@dataclass(frozen=True)
class Blueprint:
    """All of a program but its memory and addresses. It can be pickled, for the same settings and CPU."""

    graph: Graph
    """With the backends' fusions."""
    backend_names: Mapping[Node, str]
    sub_tensors: Mapping[Value, SubTensor]
    memory: MemoryPlan
    schedules: Mapping[str, Sequence[Any]]
    """By backend, what it has planned for each of its runs of consecutive nodes."""

    @classmethod
    def of(cls, graph: Graph, settings: Settings, weights: WeightStore | None = None) -> "Blueprint":
        backends = open_backends(settings, weights)
        for backend in backends:
            graph = backend.fuse(graph, {node for node in graph.nodes if _choose(backends, node) is backend})
        chosen = {node: _choose(backends, node) for node in graph.nodes}
        places: dict[Value, SubTensor] = {}
        if "sub_tensors" not in settings.disabled_passes:
            places = plan_in_place(graph, plan_sub_tensors(graph, lambda n: chosen[n].takes_windows(n)))
        memory = lay_out(graph, places, {}, apart=settings.allocator is not None)
        runs = [(backend, list(run)) for backend, run in groupby(graph.nodes, chosen.get)]
        # A backend gets all its runs at once, so that they can share its scratch space.
        schedules = {
            backend.name: backend.schedule([run for owner, run in runs if owner is backend], memory.views)
            for backend in backends
        }
        return cls(graph, {node: backend.name for node, backend in chosen.items()}, places, memory, schedules)


def _choose(backends: Sequence[Backend], node: Node) -> Backend:
    for backend in backends:
        if backend.accepts(node):
            return backend
    names = " or ".join(backend.name for backend in backends)
    raise Unsupported(
        f"operator {min(node.origins)} needs a {node.layer.label} layer that the {names} backend "
        "does not run; add numpy to the backends"
    )


class Program:
    """Write the arrays in `inputs`, call `run`, and read those in `outputs`."""

    def __init__(
        self,
        source: Graph | Blueprint,
        settings: Settings,
        given: Mapping[Value, Array] | None = None,
        weights: WeightStore | None = None,
    ) -> None:
        """`given` holds dense arrays to use for some of the graph's inputs."""
        weights = weights or WeightStore()
        blueprint = source if isinstance(source, Blueprint) else Blueprint.of(source, settings, weights)
        self.graph, self.sub_tensors = blueprint.graph, blueprint.sub_tensors
        self._backends = {backend.name: backend for backend in open_backends(settings, weights)}
        self.backend_of = {node: self._backends[name] for node, name in blueprint.backend_names.items()}
        self.memory = Memory(blueprint.memory, given or {}, settings.allocator)
        self.inputs = [self.memory.arrays[value] for value in self.graph.inputs]
        self.outputs = [self.memory.arrays[value] for value in self.graph.outputs]
        self._steps = self._link(
            blueprint.schedules, [name for name, _ in groupby(blueprint.backend_names.values())]
        )

    def run(self) -> None:
        for step in self._steps:
            step()

    @property
    def scratch_bytes(self) -> int:
        return sum(backend.scratch_bytes for backend in self._backends.values())

    def separate_steps(self) -> list[tuple[Node, Step]]:
        """Prepare each node again as a step of its own, for a profiler to run in order."""
        schedules = {
            name: backend.schedule(
                [[n] for n in self.graph.nodes if self.backend_of[n] is backend], self.memory.views
            )
            for name, backend in self._backends.items()
        }
        steps = self._link(schedules, [self.backend_of[node].name for node in self.graph.nodes])
        return list(zip(self.graph.nodes, steps, strict=True))

    def _link(self, schedules: Mapping[str, Sequence[Any]], order: Sequence[str]) -> list[Step]:
        steps = {name: iter(self._backends[name].link(mine, self.memory)) for name, mine in schedules.items()}
        return [next(steps[name]) for name in order]


def _link_nested(
    settings: Settings, weights: WeightStore | None, graph: Graph, inputs: Sequence[Array]
) -> Program:
    return Program(graph, settings, dict(zip(graph.inputs, inputs, strict=True)), weights)
