import numpy as np
import pytest

from tests.operators.cases import Case, In, Out, each_case
from tests.support.oracle import TRANSCENDENTAL, assert_same, run_litert, run_tfemu
from tfemu.delegate.targets.catalog import ARITHMETICS
from tfemu.errors import ModelError
from tfemu.parsers.options import L2NormOptions, LocalResponseNormalizationOptions
from tfemu.runtime.fallback.litert import Kernels


def l2(x, name, output_scale=1 / 128):
    out = Out() if x.scale is None else Out(x.dtype, output_scale, 128 if x.dtype is np.uint8 else 0)
    return Case("L2_NORMALIZATION", [x], out, L2NormOptions(), name=name)


CASES = [
    *(l2(In(shape), f"{shape}") for shape in [(1, 128), (2, 3, 5, 33), (7,)]),
    l2(In((2, 4), between=(-1e-8, 1e-8)), "tiny"),
    *(
        l2(In(shape, dtype, 0.1, zero_point, between=between), f"{shape}")
        for dtype, zero_point in [(np.int8, -9), (np.uint8, 100)]
        for shape, between in [
            ((40, 3, 70), None),
            ((500, 2), None),
            ((99, 3), (zero_point - 1, zero_point + 1)),
        ]
    ),
    *(
        Case(
            "LOCAL_RESPONSE_NORMALIZATION",
            [In((2, 3, 2, 9))],
            Out(),
            LocalResponseNormalizationOptions(radius, bias=1.5, alpha=0.3, beta=beta),
            name=f"radius{radius}",
            tolerance=TRANSCENDENTAL,
        )
        for radius, beta in [(0, 0.5), (2, 0.75), (20, 1)]
    ),
]


@each_case(CASES)
def test_matches_litert(case):
    case.check()


def test_quantized_output_scale_is_fixed():
    content, runs = l2(In((2, 3), np.int8, 0.1), "scale", output_scale=0.5).build()
    with pytest.raises(ModelError, match=r"not \(0.5, 0\)"):
        run_tfemu(content, *runs)


def test_a_device_has_the_symmetric_response_window():
    options = LocalResponseNormalizationOptions(radius=2, bias=1, alpha=0.3, beta=0.5)
    content, runs = Case("LOCAL_RESPONSE_NORMALIZATION", [In((1, 2, 2, 9))], Out(), options).build()
    results = run_tfemu(content, *runs, arithmetic=ARITHMETICS["armnn"])
    assert_same(results, run_litert(content, *runs, kernels=Kernels.OPTIMIZED), TRANSCENDENTAL)
