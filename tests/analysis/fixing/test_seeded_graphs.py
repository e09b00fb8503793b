"""The whole command on graphs that no rewrite was written from, with LiteRT as the judge."""

import pytest

from tests.delegate.targets.seeded_graphs import seeded_graph
from tests.support.oracle import assert_same, run_litert
from tfemu import fix

SEED = 15
TARGETS = ("gpu", "armnn@23.08", "ethos-u55", "xnnpack", "gpu", "ethos-u85", "tflite-micro")


def check(index):
    """Return whether the graph was changed."""
    graph, target = seeded_graph(SEED, index), TARGETS[index % len(TARGETS)]
    result, context = fix(graph.content, target), f"{graph.label} on {target}"
    assert result.passed, f"{context}: {result.proof.failure}"
    if result.changes:
        assert_same(
            run_litert(result.content, graph.inputs), run_litert(graph.content, graph.inputs), context=context
        )
        assert fix(result.content, target).changes == [], context
    return bool(result.changes)


def test_exact_fixes_keep_every_bit_and_are_final():
    assert sum(map(check, range(14))) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("start", range(100, 600, 50))
def test_the_same_on_many_more_graphs(start):
    assert sum(map(check, range(start, start + 50))) >= 5
