"""Weights that stay as the file has them: their results, and that nothing expands them."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import tfemu
from tests.operators.cases import In
from tests.support.models import ModelBuilder
from tests.support.oracle import (
    BACKEND_ORDERS,
    EXACT,
    SUMS,
    Tolerance,
    assert_matches_litert,
    assert_same,
    run_litert,
    run_tfemu,
)
from tfemu.errors import Unsupported
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import ABSENT, BlockQuantization
from tfemu.parsers.options import BatchMatMulOptions, FullyConnectedOptions, GatherOptions
from tfemu.runtime.fallback.litert import Kernels

INT4 = TensorType.INT4


def floats(*shape, between=(-3, 4)):
    return In(shape, between=between).draw(np.random.default_rng(1))


def codes(shape, peak=7):
    return np.random.default_rng(2).integers(-peak - 1, peak + 1, shape, np.int8)


def in_blocks(model, shape):
    weights = model.constant(codes(shape), type=INT4)
    scales = floats(shape[0], shape[1] // 32, between=(0.01, 0.1)).astype(np.float16)
    blocks = BlockQuantization(model.constant(scales), ABSENT, 32)
    model.tensors[weights] = replace(model.tensors[weights], block_quantization=blocks)
    return weights


def by_channel(model, shape, type=INT4, zero_point=0):
    scales = np.linspace(0.01, 0.1, shape[0])
    return model.constant(codes(shape, 7 if type == INT4 else 127), scales, zero_point, type=type)


def dequantized(model, stored):
    real = model.tensor(model.tensors[stored].shape, np.float32)
    model.op("DEQUANTIZE", [stored], [real])
    return real


WEIGHTS = {
    "blocks": in_blocks,
    "int4": by_channel,
    "int4_only": lambda model, shape: dequantized(model, by_channel(model, shape)),
    "int8_only": lambda model, shape: dequantized(model, by_channel(model, shape, np.int8)),
    "asymmetric": lambda model, shape: dequantized(model, by_channel(model, shape, np.int8, -21)),
    "float16": lambda model, shape: dequantized(model, model.constant(floats(*shape).astype(np.float16))),
}


def connect(model, weights, rows):
    outputs, depth = model.tensors[weights].shape
    x, y = model.input([1, rows, depth], np.float32), model.tensor([], np.float32)
    options = FullyConnectedOptions(keep_num_dims=True)
    model.op("FULLY_CONNECTED", [x, weights, model.constant(floats(outputs))], [y], options)
    return y


def look_up(model, table, operator="EMBEDDING_LOOKUP"):
    ids, y = model.input([3], np.int32), model.tensor([], np.float32)
    operands, options = ([table, ids], GatherOptions()) if operator == "GATHER" else ([ids, table], None)
    model.op(operator, operands, [y], options)
    return y


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_a_product_matches_litert(kind, rows):
    model = ModelBuilder()
    y = connect(model, WEIGHTS[kind](model, (21, 1120)), rows)
    # Of LiteRT's own kernels, only the optimised one reads the blocks' scales.
    kernels = Kernels.OPTIMIZED if kind == "blocks" else Kernels.REFERENCE
    assert_matches_litert(model.build([y]), [floats(1, rows, 1120)], tolerance=SUMS, kernels=kernels)


def test_unsigned_weights_keep_their_digits():
    model = ModelBuilder()
    stored = model.constant(codes((5, 8192), 3).view(np.uint8) ^ 128, 0.1, 128)
    y = connect(model, dequantized(model, stored), 1)
    assert_matches_litert(model.build([y]), [floats(1, 1, 8192, between=(0, 4))], tolerance=SUMS)


@pytest.mark.parametrize(
    ("kind", "operator"),
    [*((kind, "EMBEDDING_LOOKUP") for kind in WEIGHTS), ("asymmetric", "GATHER"), ("int4_only", "GATHER")],
)
def test_a_look_up_matches_litert(kind, operator):
    model = ModelBuilder()
    y = look_up(model, WEIGHTS[kind](model, (7, 64)), operator)
    assert_matches_litert(model.build([y]), [np.int32([6, 0, 3])], tolerance=EXACT)


@pytest.mark.parametrize("kind", ["int4_only", "asymmetric", "float16"])
def test_any_other_reader_gets_the_expanded_weights(kind):
    model = ModelBuilder()
    weights, y = WEIGHTS[kind](model, (3, 8)), model.tensor([], np.float32)
    model.op("MUL", [model.input([3, 8], np.float32), weights], [y])
    assert_matches_litert(model.build([y, weights]), [floats(3, 8)])


@pytest.mark.parametrize("kind", WEIGHTS)
def test_nothing_expands_them(kind):
    def model_of(shape):
        model = ModelBuilder()
        weights = WEIGHTS[kind](model, shape)
        return model.build([connect(model, weights, 1), look_up(model, weights)])

    def use(content):
        tfemu.report(content, "xnnpack")
        for backends in ("jit", "numpy"), ("numpy",):
            run_tfemu(content, [floats(1, 1, 2048), np.int32([6, 0, 3])], backends=backends)

    use(model_of((16, 2048)))  # Imports would count too.
    content = model_of((4096, 2048))
    tracemalloc.start()
    try:
        use(content)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4096 * 2048 * 0.75


def test_blocks_with_zero_points_are_refused():
    model = ModelBuilder()
    weights = in_blocks(model, (4, 64))
    blocks = replace(model.tensors[weights].block_quantization, zero_points=model.constant(codes((4, 2))))
    model.tensors[weights] = replace(model.tensors[weights], block_quantization=blocks)
    with pytest.raises(Unsupported, match="no zero points"):
        run_tfemu(model.build([connect(model, weights, 1)]), [floats(1, 1, 64)])


def test_large_float_weights_match_litert():
    model = ModelBuilder()
    y = connect(model, model.constant(floats(300, 450)), 7)
    assert_matches_litert(model.build([y]), [floats(1, 7, 450)], tolerance=SUMS)


@pytest.mark.parametrize("operator", ["FULLY_CONNECTED", "BATCH_MATMUL"])
def test_float16_products_are_float32_ones_rounded_once(operator):
    """LiteRT's own kernels refuse float16, and what XNNPACK sums it in depends on the CPU."""
    x, weights, bias = (floats(*shape).astype(np.float16) for shape in ((5, 70), (9, 70), (9,)))

    def model_of(dtype):
        model = ModelBuilder()
        operands = [model.input(x.shape, dtype), *(model.constant(a.astype(dtype)) for a in (weights, bias))]
        y = model.tensor([], dtype)
        if operator == "BATCH_MATMUL":
            model.op(operator, operands[:2], [y], BatchMatMulOptions(adj_y=True))
        else:
            model.op(operator, operands, [y], FullyConnectedOptions())
        return model.build([y])

    (expected,) = run_litert(model_of(np.float32), [x.astype(np.float32)])
    for backends in BACKEND_ORDERS.values():
        results = run_tfemu(model_of(np.float16), [x], backends=backends)
        assert_same(results, [expected.astype(np.float16)], Tolerance(of_value=1e-3))
