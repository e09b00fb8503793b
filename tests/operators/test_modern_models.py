"""Whole transformers and language models from litert-torch, every signature, with fallback off."""

import numpy as np
import pytest

import tfemu
from tests.operators.cases import In
from tests.support.corpus import corpus_models
from tests.support.oracle import BACKEND_ORDERS
from tfemu.runtime.fallback.litert import Kernels, open_litert

pytestmark = pytest.mark.filterwarnings("ignore:.*a scale should be positive")

_IN_EVERY_RUN = ("llama_hf_int4b32", "llama_hf_mixedprec_f16", "minilm_f32", "dinov2_dyn8")


def results(interpreter):
    rng, outputs = np.random.default_rng(0), []
    for key in sorted(interpreter.get_signature_list()):
        runner = interpreter.get_signature_runner(key)
        inputs = {
            name: In(tuple(detail["shape"]), detail["dtype"], between=_range(detail["dtype"])).draw(rng)
            for name, detail in sorted(runner.get_input_details().items())
        }
        outputs += [np.array(output, np.float64) for _, output in sorted(runner(**inputs).items())]
    return outputs


def _range(dtype):
    """Wide integers are tokens and positions."""
    dtype = np.dtype(dtype)
    return (-1, 1) if dtype.kind == "f" else (1, 3) if dtype.itemsize > 2 else None


def oracle(name):
    """Return the kernels that define the model's results, and the share of the peak that ours may be off."""
    if "mixedprec" in name:
        # Only XNNPACK runs it, and its float16 softmax and cosine are a few roundings from the true ones.
        return Kernels.XNNPACK, 1e-2
    if "int4" in name or "dyn8" in name:
        # A difference in the last place can flip a code of the next layer's input.
        return Kernels.OPTIMIZED if "int4b32" in name else Kernels.REFERENCE, 3e-2
    return Kernels.REFERENCE, 1e-4


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(*model.values, id=model.id, marks=[] if model.id in _IN_EVERY_RUN else pytest.mark.slow)
        for model in corpus_models("../modern")
    ],
)
def test_matches_litert(path):
    kernels, share = oracle(path.stem)
    expected = results(open_litert(path.read_bytes(), kernels))
    assert expected
    for backends in BACKEND_ORDERS.values():
        ours = results(tfemu.Interpreter(model_path=str(path), backends=backends, fallback="none"))
        for got, want in zip(ours, expected, strict=True):
            np.testing.assert_allclose(got, want, 0, share * np.abs(want).max())
