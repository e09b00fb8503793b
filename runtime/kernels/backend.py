"""The numpy backend, which has a kernel for every layer, and constant folding on it."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.attention import Attention
from tfemu.delegate.layers.control import ControlFlow, Require
from tfemu.delegate.layers.convolution import Contraction
from tfemu.delegate.layers.product import PackedProduct
from tfemu.errors import LimitError, ModelError, RunError
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Linker, Step
from tfemu.runtime.kernels.blas import with_blas_threads
from tfemu.runtime.kernels.registry import find_kernel
from tfemu.runtime.kernels.scratch import ScratchPool
from tfemu.runtime.memory import Memory, new_array
from tfemu.runtime.views import View


class NumpyBackend:
    name = "numpy"

    def __init__(self, threads: int = 1, link: Linker | None = None) -> None:
        self._threads, self._link = threads, link
        self._pool = ScratchPool()

    @property
    def scratch_bytes(self) -> int:
        return self._pool.nbytes

    def accepts(self, node: Node) -> bool:
        return find_kernel(node.layer) is not None

    def fuse(self, graph: Graph, mine: Collection[Node]) -> Graph:
        return graph

    def takes_windows(self, node: Node) -> bool:
        found = find_kernel(node.layer)
        return found is not None and found.takes_windows

    def schedule(
        self, runs: Sequence[Sequence[Node]], views: Mapping[Value, View]
    ) -> Sequence[Sequence[Node]]:
        return runs

    def link(self, schedules: Sequence[Sequence[Node]], memory: Memory) -> list[Step]:
        return [self._prepare_run(run, memory.arrays) for run in schedules]

    def prepare_node(self, node: Node, operands: Sequence[Array]) -> Step:
        found = find_kernel(node.layer)
        assert found, f"{node.layer.label} has no kernel"
        if not (node.layer.has_effects or any(value.size for value in node.outputs)):
            return lambda: None
        if isinstance(node.layer, ControlFlow):
            return found.prepare(node.layer, self._link, *operands)
        with self._pool.lent(), np.errstate(all="ignore"):
            return found.prepare(node.layer, *operands)

    def _prepare_run(self, nodes: Sequence[Node], arrays: Mapping[Value, Array]) -> Step:
        steps = []
        for node in nodes:
            try:
                steps.append((node, self.prepare_node(node, [arrays[v] for v in node.inputs + node.outputs])))
            except LimitError as error:
                raise LimitError(f"{node.description}: {error}") from error

        def run() -> None:
            with np.errstate(all="ignore"):
                for node, step in steps:
                    try:
                        step()
                    except (ModelError, RunError) as error:
                        if isinstance(node.layer, Require):
                            raise
                        raise type(error)(f"{node.description}: {error}") from error

        uses_blas = any(isinstance(node.layer, Contraction | PackedProduct | Attention) for node in nodes)
        return with_blas_threads(self._threads, run) if uses_blas else run


def evaluate(node: Node) -> list[Array]:
    """Compute a node whose inputs are all constant."""
    inputs = [value.constant for value in node.inputs if value.constant is not None]
    outputs = [new_array(value.spec) for value in node.outputs]
    with np.errstate(all="ignore"):
        NumpyBackend().prepare_node(node, inputs + outputs)()
    return outputs
