"""Arm NN 20.08's parser, which takes all of a model or nothing, against Debian's build."""

import pytest

from tests.delegate.targets.agreement import all_probes, contents, python_with
from tests.delegate.targets.oracle import ask
from tests.delegate.targets.recordings import assert_recording_is_true, differing, recorded
from tfemu.analysis.confirmation.answer import Answer

# Its optimiser deletes a transpose that moves nothing, before looking at the type.
KNOWN = [
    "TRANSPOSE int32[1x2x1x3x2] const:int32[5] -> int32[1x2x1x3x2] order=[0, 1, 2, 3, 4]: false alarm",
    "TRANSPOSE int32[1x1x1] const:int32[3] -> int32[1x1x1] order=[2, 0, 1]: false alarm",
    "TRANSPOSE int32[1x1] const:int32[2] -> int32[1x1] order=[1, 0]: false alarm",
]


def runnable_probes():
    """XNNPACK's recording has no answer where LiteRT's own kernels cannot run a probe."""
    cases = all_probes()
    return [case for case, answer in zip(cases, recorded("xnnpack", cases), strict=True) if answer]


def test_every_probe_as_recorded():
    cases = runnable_probes()
    assert differing("armnn@20.08", cases, recorded("armnn-parser", cases)) == KNOWN


@pytest.mark.slow
def test_the_recording():
    cases = runnable_probes()
    loaded = ask("armnn", contents(cases), python=python_with("armnn@20.08"))
    answers = [Answer(failure=None if each.value else "it does not load") for each in loaded]
    assert_recording_is_true("armnn-parser", cases, answers)
