from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.operators import contractions as schemes
from tests.operators.cases import Const, In, Out, each_case
from tests.operators.contractions import (
    COMMON,
    FLOAT,
    HYBRID,
    HYBRID_PER_CHANNEL,
    INT8,
    PER_CHANNEL,
    UINT8,
    Scheme,
    with_operand,
)
from tests.support.models import ModelBuilder
from tests.support.oracle import EXACT, SUMS, assert_matches_litert, run_tfemu
from tfemu.errors import ModelError, Unsupported
from tfemu.parsers.enums import ActivationFunctionType as Activation
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import SparseLevel, Sparsity
from tfemu.parsers.options import BatchMatMulOptions, FullyConnectedOptions

INT2 = replace(schemes.INT4, name="int2", packed=TensorType.INT2)
INT16_WEIGHTS = Scheme("int16_weights", np.int16, np.int16, np.int64)
INT16 = Scheme("per_tensor", np.int16, np.int8, np.int64)
SKEWED = replace(INT8, name="weight_zero_point", zero_points=(9, -14, 3))
RARE = [schemes.INT16_NARROW, schemes.INT4, schemes.INT16_INT4, schemes.HYBRID_INT4, schemes.HYBRID_UINT8]


def connected(scheme, shape=(3, 20), filters=(7, 20), name="", *, biased=True, constant=True, **fields):
    operands = [
        scheme.input(shape),
        scheme.filters(filters, 0, constant),
        scheme.biases(filters[0]) if biased else None,
    ]
    options = FullyConnectedOptions(quantized_bias_type=scheme.bias_type, **fields)
    return scheme.case("FULLY_CONNECTED", operands, filters[1], options, name, version=9)


def matmul(scheme, left=(2, 3, 10), right=(2, 10, 5), name="", *, constant=False, **fields):
    operands = [scheme.input(left), scheme.filters(right, len(right) - 1, constant)]
    return scheme.case("BATCH_MATMUL", operands, 10, BatchMatMulOptions(**fields), name)


MULTIPLIED = [FLOAT, SKEWED, INT16, INT16_WEIGHTS, HYBRID]
ROWS = In((4, 4), values=[[0, 0, 0, 0], [-1, 1, 0.5, 0.1], [-3, -2, -1, -0.5], [1e-20, 0, 3e-20, 0]])

CASES = [
    *(connected(scheme) for scheme in [*COMMON, *RARE, HYBRID, INT2, INT16, INT16_WEIGHTS, SKEWED]),
    *(connected(s, (2, 3, 20), name="kept", keep_num_dims=True, biased=False) for s in COMMON),
    *(connected(s, (1, 2, 5, 2), name="flat", fused_activation_function=Activation.RELU6) for s in COMMON),
    *(connected(s, name="variable_weights", constant=False) for s in (FLOAT, INT8, UINT8, HYBRID)),
    *(connected(s, name="asymmetric", asymmetric_quantize_inputs=True) for s in (HYBRID, HYBRID_PER_CHANNEL)),
    *(
        with_operand(
            connected(
                HYBRID,
                filters=(7, 4),
                name=f"edge_rows_{flag}",
                biased=False,
                asymmetric_quantize_inputs=flag,
            ),
            0,
            ROWS,
        )
        for flag in (False, True)
    ),
    *(
        replace(connected(HYBRID, name=kind.name, fused_activation_function=kind), tolerance=SUMS)
        for kind in (Activation.TANH, Activation.SIGN_BIT)
    ),
    *(connected(s, (2, 6000), (5, 6000), "deep") for s in (PER_CHANNEL, UINT8, INT16, HYBRID)),
    *(connected(s, (1500, 8), (50, 8), "several_bands") for s in (FLOAT, PER_CHANNEL)),
    connected(HYBRID_PER_CHANNEL, (301, 2100), (70, 2100), "several_bands", asymmetric_quantize_inputs=True),
    replace(connected(UINT8, name="int16_output"), outputs=Out(np.int16, 0.001)),
    *(
        replace(
            connected(UINT8, (rows, 32), (8, 32), f"shuffled_{rows}", weights_format=1),
            outputs=[Out(np.int16, 0.001), Out(np.uint8, shape=(rows, 32))],
        )
        for rows in (1, 4)
    ),
    *(connected(s, (0, 20), name="no_rows") for s in (FLOAT, HYBRID)),
    *(connected(s, (20,), name="vector", keep_num_dims=True) for s in (FLOAT, HYBRID)),
    connected(FLOAT, (3, 0), (7, 0), "no_depth"),
    *(matmul(scheme) for scheme in MULTIPLIED),
    *(matmul(s, (2, 10, 3), (5, 10), "adjoints", adj_x=True, adj_y=True, constant=True) for s in MULTIPLIED),
    *(matmul(s, (2, 1, 3, 10), (4, 10, 5), "broadcast") for s in MULTIPLIED),
    matmul(
        HYBRID_PER_CHANNEL, right=(10, 5), name="asymmetric", constant=True, asymmetric_quantize_inputs=True
    ),
    *(matmul(s, right=(10, 5), constant=True) for s in (PER_CHANNEL, schemes.INT16)),
    *(matmul(s, (0, 3, 10), (1, 10, 5), "no_batches") for s in (FLOAT, SKEWED, HYBRID)),
    replace(matmul(SKEWED, name="int32_output"), outputs=Out(np.int32)),
]


@each_case(CASES)
def test_matches_litert(case):
    case.check()


@given(
    st.sampled_from([*COMMON, HYBRID]),
    st.integers(1, 9),
    st.integers(1, 70),
    st.integers(2, 40),
    st.booleans(),
)
def test_any_fully_connected(scheme, rows, depth, outputs, asymmetric):
    connected(scheme, (rows, depth), (outputs, depth), asymmetric_quantize_inputs=asymmetric).check()


@given(st.sampled_from(MULTIPLIED), st.tuples(*[st.integers(1, 19)] * 3), st.tuples(*[st.booleans()] * 3))
def test_any_batch_matmul(scheme, sizes, flags):
    (rows, depth, columns), (adj_x, adj_y, constant) = sizes, flags
    left, right = (depth, rows) if adj_x else (rows, depth), (columns, depth) if adj_y else (depth, columns)
    matmul(scheme, (2, 1, *left), (3, *right), adj_x=adj_x, adj_y=adj_y, constant=constant).check()


@pytest.mark.parametrize(("scheme", "block"), [(FLOAT, 4), (INT8, 16), (PER_CHANNEL, 16), (HYBRID, 16)])
def test_sparse_weights(scheme, block):
    rng, model = np.random.default_rng(1), ModelBuilder()
    x, blocks, y = scheme.input((400, 4 * block)), scheme.filters((3, 2 * block)), scheme.output(2 * block)
    weights = model.constant(blocks.draw(rng), blocks.scale)
    columns = SparseLevel(0, np.array([0, 2, 3, 6], np.int32), np.array([0, 3, 1, 0, 1, 2], np.int32))
    sparsity = Sparsity((0, 1, 2), (1,), (SparseLevel(3), columns, SparseLevel(block)))
    model.tensors[weights] = replace(model.tensors[weights], shape=(3, 4 * block), sparsity=sparsity)
    bias, output = scheme.biases(3), model.tensor([], y.dtype, y.scale, y.zero_point)
    operands = [
        model.input(x.shape, x.dtype, x.scale, x.zero_point),
        weights,
        model.constant(bias.draw(rng), bias.scale),
    ]
    model.op("FULLY_CONNECTED", operands, [output], FullyConnectedOptions(), version=8)
    assert_matches_litert(model.build([output]), [x.draw(rng)], tolerance=SUMS if scheme.is_float else EXACT)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("scheme", [FLOAT, INT8, HYBRID])
def test_a_product_of_no_depth_is_zero(scheme, constant):
    content, runs = matmul(scheme, (2, 3, 0), (2, 0, 5), constant=constant).build(runs=1)
    np.testing.assert_array_equal(run_tfemu(content, *runs)[0], np.full((2, 3, 5), scheme.zero_points[2]))


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (connected(FLOAT, (3, 19)), ModelError, "do not fit the input"),
        (connected(FLOAT, (2, 10), keep_num_dims=True), ModelError, "do not fit the input"),
        (connected(FLOAT, filters=(7, 20, 1)), ModelError, "must have rank 2"),
        (connected(UINT8, weights_format=1), ModelError, "needs two outputs"),
        (with_operand(connected(FLOAT), 1, Const((7, 20), np.int32)), Unsupported, "type int32"),
        (matmul(FLOAT, right=(2, 9, 5)), ModelError, "cannot be multiplied"),
        (matmul(FLOAT, right=(3, 10, 5)), ModelError, "do not broadcast"),
        (matmul(FLOAT, right=(10,)), ModelError, "are not matrices"),
    ],
)
def test_an_invalid_operator_is_named(case, error, message):
    content, runs = case.build()
    with pytest.raises(error, match=message):
        run_tfemu(content, *runs)
