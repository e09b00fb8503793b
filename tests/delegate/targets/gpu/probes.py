"""The sets of models on which the real accelerator's answers are recorded."""

from functools import cache

from tests.delegate.targets.agreement import all_probes
from tests.delegate.targets.gpu.patterns import rows
from tests.delegate.targets.probe import at_version
from tests.delegate.targets.seeded_graphs import seeded_graphs
from tfemu.delegate.targets import find_target
from tfemu.delegate.targets.node import ModelGraph


def version_probes(probes):
    """Return a probe of each operator that the GPU takes at other versions, whether or not they exist."""
    (backend,) = find_target("gpu").backends
    firsts = {}
    for each in probes:
        (node,) = ModelGraph(each.model, 0).nodes
        if node.name not in firsts and not backend.refusals(node):
            firsts[node.name] = each
    return [at_version(each, version) for each in firsts.values() for version in range(2, 10)]


@cache
def operator_probes():
    probes = all_probes()
    return probes + version_probes(probes)


@cache
def pattern_probes():
    return [probe for _, probe in rows()]


@cache
def unseen_graphs(precision):
    """No rule was written from these seeds. When one is, move on to another seed and record again."""
    return list(seeded_graphs({"fp32": 7001, "fp16": 2}[precision], 500))
