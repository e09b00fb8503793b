"""The rules against the recorded answers of Arm NN 23.08's real delegate."""

import pytest

from tests.delegate.targets.armnn.suites import SUITES
from tests.delegate.targets.recordings import differing, recorded
from tfemu.delegate.targets import find_target

# In these, Arm NN gives the value that the scales define, and it is LiteRT's kernel that strays.
_IGNORED_ZERO_POINT = (
    "DEPTHWISE_CONV_2D int8[1x12x12x4] const:int8[1x3x3x8] const:int32[8] -> int8[1x12x12x8] "
    "stride_w=1,stride_h=1,depth_multiplier=2 asymmetric: false pass"
)
_LITERT_STRAYS = [
    "EXP int16[1x10x4x4] -> int16[1x10x4x4]: false pass",
    "LOG int16[1x6x6x4] -> int16[1x6x6x4]: false pass",
    "RSQRT int16[1x8x10x4] -> int16[1x8x10x4]: false pass",
    "PRELU int16[1x10x4x4] int16[1x10x4x4] -> int16[1x10x4x4]: false pass",
    _IGNORED_ZERO_POINT,
    "DIV const:int8[] int8[3] -> int8[3]: false pass",
]

KNOWN = {
    "armnn-cpuref-probes": _LITERT_STRAYS,
    "armnn-cpuref-inferring": [
        "SQUEEZE float32[1x3x1] -> float32[3] squeeze_dims=(0, -1) "
        "then RELU float32[3] -> float32[3]: false alarm"
    ],
    "armnn-cpuref-graphs": [
        "2308/430 float: RESHAPE PAD CONCATENATION MINIMUM MEAN MUL HARD_SWISH: false alarm"
    ],
    "armnn-cpuacc-probes": [_IGNORED_ZERO_POINT],
    "armnn-cpuacc-graphs": [
        "2308/142 hybrid: TRANSPOSE TRANSPOSE SPLIT CONCATENATION RESHAPE EXPAND_DIMS: false pass"
    ],
}


@pytest.mark.parametrize("name", SUITES)
def test_the_disagreements_are_exactly_the_known_ones(name):
    suite = SUITES[name]
    answers = recorded(name, suite.cases())
    assert any(answer and answer.failure for answer in answers)
    assert differing(find_target(suite.target), suite.cases(), answers) == KNOWN[name]
