"""The rules of 2024 against MediaPipe's OpenGL delegate: placement, loading and values."""

from functools import partial

import pytest

from tests.delegate.targets.gpu.probes import pattern_probes as webgpu_patterns
from tests.delegate.targets.gpu_classic import real
from tests.delegate.targets.gpu_classic.cases import batch_1_graphs, mixed_graphs, operator_probes
from tests.delegate.targets.gpu_classic.patterns import pattern_probes
from tests.delegate.targets.recordings import assert_recording_is_true, differing, recorded
from tfemu.delegate.placement import assess

TARGET = real.mediapipe_target()
# No rule was written from these seeds. When one is, move on to another seed and record again.
RECORDINGS = {
    "gpu-classic-graphs": partial(mixed_graphs, 4101, 200),
    "gpu-classic-batch-1": partial(batch_1_graphs, 4102, 150),
    "gpu-classic-patterns": lambda: pattern_probes() + webgpu_patterns(),
    "gpu-classic-operators": operator_probes,
}
KNOWN = {
    # The logarithm of negative values is undefined, and NEG on 8-bit data depends on wrapping.
    "gpu-classic-operators": [
        "LOG int8[1x10x6x10] -> int8[1x10x6x10]: false pass",
        "NEG int8[1x8x4x8] -> int8[1x8x4x8]: false pass",
    ]
}


def on_cpu(case):
    return sum(each.partition is None for each in assess(case.model, TARGET).subgraphs[0].operators)


def tells_of_loading(case, answer):
    """A partition that the delegate places otherwise once it is cut out cannot be run."""
    operators = case.model.subgraphs[0].operators
    return answer and (answer.failure or answer.computed or answer.count_on_cpu == len(operators))


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_disagreements_are_exactly_the_known_ones(name):
    cases = RECORDINGS[name]()
    pairs = list(zip(cases, recorded(name, cases), strict=True))
    loaded = [answer if tells_of_loading(case, answer) else None for case, answer in pairs]
    assert sum(answer is not None for answer in loaded) > 0.7 * len(cases)
    misplaced = [
        f"{case.label}: misplaced"
        for case, answer in pairs
        if answer and answer.count_on_cpu not in (None, on_cpu(case))
    ]
    assert sorted({*differing(TARGET, cases, loaded), *misplaced}) == KNOWN.get(name, [])


@pytest.mark.slow
@pytest.mark.skipif(not real.PYTHON, reason="TFEMU_MEDIAPIPE_PYTHON is not set")
@pytest.mark.parametrize("name", RECORDINGS)
def test_the_recording_and_the_names_of_the_refused_operators(name):
    cases = RECORDINGS[name]()
    answers, refused = zip(*real.answers(cases), strict=True)
    assert_recording_is_true(name, cases, answers)
    for case, names in zip(cases, refused, strict=True):
        operators = assess(case.model, TARGET).subgraphs[0].operators
        assert names in (None, {each.name for each in operators if each.failed}), case.label
