"""A graph bound to backends and memory: a flat list of prepared steps."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import groupby

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.errors import InputError, MissingDependency, Unsupported
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Backend, Step
from tfemu.runtime.kernels.backend import NumpyBackend
from tfemu.runtime.memory import plan_memory
from tfemu.runtime.settings import Settings
from tfemu.runtime.subtensors import plan_sub_tensors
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
            backends.append(NumpyBackend(settings.threads))
        elif find_spec("llvmlite"):
            from tfemu.runtime.jit.backend import JitBackend

            backends.append(JitBackend(settings, weights or WeightStore()))
    if not backends:
        raise MissingDependency("the jit backend needs llvmlite: pip install llvmlite")
    return backends


class Program:
    """Write the arrays in `inputs`, call `run`, and read those in `outputs`."""

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        given: Mapping[Value, Array] | None = None,
        weights: WeightStore | None = None,
    ) -> None:
        """`given` holds arrays to use for some of the graph's inputs."""
        self._backends = open_backends(settings, weights)
        for backend in self._backends:
            graph = backend.fuse(graph, {node for node in graph.nodes if self._choose(node) is backend})
        self.graph = graph
        self.backend_of = {node: self._choose(node) for node in graph.nodes}
        self.sub_tensors = {}
        if "sub_tensors" not in settings.disabled_passes:
            self.sub_tensors = plan_sub_tensors(graph, lambda node: self.backend_of[node].takes_windows(node))
        self.memory = plan_memory(graph, self.sub_tensors, given or {}, settings.allocator)
        self.inputs = [self.memory.arrays[value] for value in graph.inputs]
        self.outputs = [self.memory.arrays[value] for value in graph.outputs]
        self._steps = self._prepare([list(run) for _, run in groupby(graph.nodes, self.backend_of.get)])

    def run(self) -> None:
        for step in self._steps:
            step()

    @property
    def scratch_bytes(self) -> int:
        return sum(backend.scratch_bytes for backend in self._backends)

    def separate_steps(self) -> list[tuple[Node, Step]]:
        """Prepare each node again as a step of its own, for a profiler to run in order."""
        return list(zip(self.graph.nodes, self._prepare([[node] for node in self.graph.nodes]), strict=True))

    def _choose(self, node: Node) -> Backend:
        for backend in self._backends:
            if backend.accepts(node):
                return backend
        names = " or ".join(backend.name for backend in self._backends)
        raise Unsupported(
            f"operator {min(node.origins)} needs a {node.layer.label} layer that the {names} backend "
            "does not run; add numpy to the backends"
        )

    def _prepare(self, runs: Sequence[Sequence[Node]]) -> list[Step]:
        # A backend gets all its runs at once, so that it can compile them together.
        steps = {}
        for backend in self._backends:
            mine = [run for run in runs if self.backend_of[run[0]] is backend]
            steps[backend] = iter(backend.prepare(mine, self.memory))
        return [next(steps[self.backend_of[run[0]]]) for run in runs]
