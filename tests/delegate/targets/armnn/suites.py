"""The sets of models on which the real delegate's answers are recorded."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tests.delegate.targets.agreement import all_probes
from tests.delegate.targets.armnn.probes import own_probes
from tests.delegate.targets.seeded_graphs import seeded_graphs

FRESH_SEED = 2308
"""No rule was written from this seed's graphs. Choose another after mending a rule by one of them."""


@cache
def probes():
    return all_probes() + _own_probes()


_own_probes = cache(own_probes)


@cache
def graphs():
    return list(seeded_graphs(FRESH_SEED, 500))


class Suite(NamedTuple):
    cases: Callable
    backend: str
    infers_shapes: bool = False

    @property
    def target(self):
        return f"armnn@23.08:backends={self.backend}:infer-output-shape={int(self.infers_shapes)}"


SUITES = {
    "armnn-cpuref-probes": Suite(probes, "CpuRef"),
    "armnn-cpuref-inferring": Suite(_own_probes, "CpuRef", infers_shapes=True),
    "armnn-cpuref-graphs": Suite(graphs, "CpuRef"),
    "armnn-cpuacc-probes": Suite(probes, "CpuAcc"),
    "armnn-cpuacc-graphs": Suite(graphs, "CpuAcc"),
}
