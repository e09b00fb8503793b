"""Attention, normalisation and rotary embeddings as converters spell them, and near misses."""

import numpy as np
import pytest

from tests.support.graphs import Sketch, after, constant, labels, layers_of
from tests.support.models import ModelBuilder
from tests.support.oracle import EXACT, SUMS, assert_matches_litert
from tfemu.delegate.layers.convolution import BatchMatMul
from tfemu.delegate.layers.elementwise import Binary, BinaryOp
from tfemu.delegate.layers.softmax import Softmax
from tfemu.delegate.quantization import Bounds
from tfemu.parsers import options


class Floats:
    """Builds a float32 model from expressions, and draws its inputs."""

    def __init__(self):
        self.model, self.inputs, self._rng = ModelBuilder(), [], np.random.default_rng(0)

    def input(self, *shape, values=None):
        self.inputs.append(self._rng.normal(0.5, 1, shape).astype(np.float32) if values is None else values)
        return self.model.input(self.inputs[-1].shape, self.inputs[-1].dtype)

    def op(self, code, *operands, settings=None):
        """An int is a tensor, a float a scalar constant, and a list an int32 constant."""
        indices = [
            x
            if isinstance(x, int)
            else self.model.constant(np.int32(x) if isinstance(x, list) else np.float32(x))
            for x in operands
        ]
        self.model.op(code, indices, [result := self.model.tensor([], np.float32)], settings)
        return result

    def mean(self, x, axes, keep_dims=True):
        return self.op("MEAN", x, axes, settings=options.ReducerOptions(keep_dims))

    def join(self, *parts):
        return self.op("CONCATENATION", *parts, settings=options.ConcatenationOptions(axis=-1))

    def product(self, x, y, transposed=False):
        return self.op("BATCH_MATMUL", x, y, settings=options.BatchMatMulOptions(adj_y=transposed))

    def softmax(self, x, beta=1.0):
        return self.op("SOFTMAX", x, settings=options.SoftmaxOptions(beta))

    def check(self, *outputs, tolerance=SUMS):
        """Return the layers that are left, having held the results to LiteRT's."""
        content = self.model.build(outputs)
        assert_matches_litert(content, self.inputs, tolerance=tolerance)
        return layers_of(content)


def test_layer_normalisation_from_litert_torch():
    f = Floats()
    x, column = f.input(1, 5, 40), [1, 5, 1]
    mean = f.mean(x, [0, 2], keep_dims=False)
    variance = f.mean(f.op("SQUARED_DIFFERENCE", x, f.op("RESHAPE", mean, column)), [0, 2], keep_dims=False)
    gain = f.op("RSQRT", f.op("ADD", variance, 1e-5))
    shift = f.op("RESHAPE", f.op("SUB", 0.0, f.op("MUL", gain, mean)), column)
    y = f.op("ADD", f.op("MUL", x, f.op("RESHAPE", gain, column)), shift)
    assert f.check(y) == ["Normalize", "Clamp"]


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(
    ("axes", "keep_dims", "is_fused"),
    [([1], True, True), ([0], True, False), ([0, 1], True, False), ([1], False, False)],
)
def test_only_rows_are_normalised(centred, axes, keep_dims, is_fused):
    f = Floats()
    x = f.input(6, 6)
    x = f.op("SUB", x, f.mean(x, axes, keep_dims)) if centred else x
    gain = f.op("RSQRT", f.op("ADD", f.mean(f.op("MUL", x, x), axes, keep_dims), 1e-3))
    assert (f.check(f.op("MUL", gain, x)) == ["Normalize", "Clamp"]) == is_fused


def halves(f, x, starts=(0, 4)):
    return [f.op("SLICE", x, [0, 0, start], [3, 5, 4]) for start in starts]


@pytest.mark.parametrize(
    ("starts", "sign", "is_fused"), [((0, 4), -1.0, True), ((4, 0), -1.0, False), ((0, 4), 1.0, False)]
)
def test_rotation_of_the_whole(starts, sign, is_fused):
    f = Floats()
    x, cosines, sines = f.input(3, 5, 8), f.input(5, 8), f.input(5, 8)
    first, second = halves(f, x, starts)
    turned = f.join(f.op("MUL", second, sign), first)
    y = f.op("ADD", f.op("MUL", x, cosines), f.op("MUL", turned, sines))
    assert (f.check(y, tolerance=EXACT) == ["Rotary", "Clamp"]) == is_fused


@pytest.mark.parametrize("is_fused", [True, False])
def test_rotation_by_halves(is_fused):
    f = Floats()
    (first, second), cosines, sines = halves(f, f.input(3, 5, 8)), f.input(5, 4), f.input(5, 4)
    lower = f.op("SUB", f.op("MUL", first, cosines), f.op("MUL", second, sines))
    upper = f.op("ADD", f.op("MUL", second, cosines), f.op("MUL", first, sines if is_fused else cosines))
    assert (f.check(f.join(lower, upper), tolerance=EXACT) == ["Rotary"]) == is_fused


def test_an_encoders_attention_moves_no_data():
    f = Floats()

    def heads(order, shape):
        split = f.op("RESHAPE", f.input(1, 9, 24), [1, 9, 3, 8])
        return f.op("RESHAPE", f.op("TRANSPOSE", split, order), shape)

    queries, keys = heads([0, 2, 1, 3], [3, 9, 8]), heads([0, 2, 3, 1], [3, 8, 9])
    mask = np.triu(np.full((1, 1, 9, 9), -np.inf, np.float32))  # The first query sees no key at all.
    scores = f.op("ADD", f.op("DIV", f.product(queries, keys), 3.0), f.input(values=mask))
    weighted = f.product(f.op("RESHAPE", f.softmax(scores), [3, 9, 9]), heads([0, 2, 1, 3], [3, 9, 8]))
    y = f.op("RESHAPE", f.op("TRANSPOSE", f.op("RESHAPE", weighted, [1, 3, 9, 8]), [0, 2, 1, 3]), [9, 24])
    assert f.check(y) == ["Attention"]


def test_a_decoders_heads_may_share_keys_and_a_bool_mask():
    f = Floats()
    scores = f.product(f.input(2, 3, 1, 8), f.input(2, 1, 20, 8), transposed=True)
    masked = f.op("SELECT_V2", f.input(values=np.arange(20) < 13), scores, -1e4)
    assert f.check(f.product(f.softmax(masked), f.input(2, 1, 8, 20), transposed=True)) == ["Attention"]


@pytest.mark.parametrize("flaw", ["beta", "scores_are_read", "mask_adds_heads", "values_add_heads"])
def test_what_is_not_quite_attention_stays(flaw):
    f = Floats()
    scores = f.product(f.input(1, 5, 8), f.input(1, 8, 6))
    masked = f.op("ADD", scores, f.input(2 if flaw == "mask_adds_heads" else 1, 5, 6))
    weights = f.softmax(masked, 0.5 if flaw == "beta" else 1.0)
    y = f.product(weights, f.input(2 if flaw == "values_add_heads" else 1, 6, 4))
    assert "Attention" not in f.check(y, *[scores] * (flaw == "scores_are_read"))


def test_a_mask_that_is_added_without_a_clamp_stays():
    s, product = Sketch(), BatchMatMul(stage=Bounds())
    scores = s.add(product, s.input((5, 8)), s.input((8, 6)))
    weights = s.add(Softmax(1.0), s.add(Binary(BinaryOp.ADD), scores, constant([-np.inf] * 6)))
    assert "Attention" not in labels(
        after("fuse_attention", s.graph(s.add(product, weights, s.input((6, 4)))))
    )


def test_projections_quantise_their_input_once():
    f = Floats()
    x, weights = f.input(1, 5, 16), f.model.constant(np.arange(-32, 32, dtype=np.int8).reshape(4, 16), 0.1)
    variants = [{}, {"keep_num_dims": True}, {"asymmetric_quantize_inputs": True}]
    ys = [f.op("FULLY_CONNECTED", x, weights, settings=options.FullyConnectedOptions(**v)) for v in variants]
    assert f.check(*ys, tolerance=EXACT).count("QuantizeRows") == 2
