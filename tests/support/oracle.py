"""Running one model on LiteRT and on tfemu, and holding the results together."""

from dataclasses import dataclass

import numpy as np

from tests.support.builds import as_on_x86_linux
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.litert import Kernels, open_litert
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings

BACKEND_ORDERS = {"numpy": ("numpy",), "jit": ("jit", "numpy")}


@dataclass(frozen=True)
class Tolerance:
    """How far a float may be from LiteRT's: a share of its own size, plus a share of the largest."""

    of_value: float = 0
    of_peak: float = 0


# docs/numerics.md states this table. Integers are always exact.
EXACT = Tolerance()
TRANSCENDENTAL = Tolerance(of_value=2e-6, of_peak=2e-7)
SUMS = Tolerance(of_peak=1e-5)
HALF = Tolerance(of_value=1e-3, of_peak=1e-3)


def run_litert(content, *runs, kernels=Kernels.REFERENCE):
    """Invoke once for each list of inputs, and return all the outputs in one list."""
    litert = open_litert(content, kernels)
    results, shapes = [], None
    for inputs in runs:
        indices = [detail["index"] for detail in litert.get_input_details()]
        if shapes != (shapes := [array.shape for array in inputs]):
            for index, shape in zip(indices, shapes, strict=True):
                if shape:  # LiteRT for AArch64 crashes if it is given a scalar's shape.
                    litert.resize_tensor_input(index, shape)
            litert.allocate_tensors()
        for index, array in zip(indices, inputs, strict=True):
            if array.size:
                litert.set_tensor(index, array.astype("S") if array.dtype.hasobject else array)
        litert.invoke()
        for detail in litert.get_output_details():
            # LiteRT cannot return an empty tensor.
            empty = 0 in detail["shape"]
            result = (
                np.zeros(detail["shape"], detail["dtype"]) if empty else litert.get_tensor(detail["index"])
            )
            results.append(np.asarray(result, object if detail["dtype"] is np.bytes_ else None))
    return results


def run_tfemu(content, *runs, **settings):
    """As `run_litert`, with fallback off unless the settings say otherwise."""
    session = Session(read_model(content), Settings(**{"fallback": False, **settings}))
    return [result for inputs in runs for result in session.call(0, inputs)]


def assert_same(results, expected, tolerance=EXACT, context=""):
    assert len(results) == len(expected), context
    for position, (got, want) in enumerate(zip(results, expected, strict=True)):
        where = f"{context} result {position}"
        assert (got.dtype, got.shape) == (want.dtype, want.shape), where
        if want.dtype.kind in "fc" and tolerance != EXACT:
            peak = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, tolerance.of_value, tolerance.of_peak * peak, err_msg=where)
        else:
            np.testing.assert_array_equal(got, want, err_msg=where)


def assert_matches_litert(content, *runs, tolerance=EXACT, kernels=Kernels.REFERENCE, **settings):
    """Check that every backend gives LiteRT's results, with fallback off."""
    expected = as_on_x86_linux(lambda: run_litert(content, *runs, kernels=kernels), content, runs)
    for name, backends in BACKEND_ORDERS.items():
        assert_same(run_tfemu(content, *runs, backends=backends, **settings), expected, tolerance, name)
