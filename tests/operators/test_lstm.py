import numpy as np
import pytest

from tests.operators.cases import Case, Const, In, Out, State, each_case
from tests.operators.test_recurrent import DEPTH, WEIGHT_FORMS, assert_states_match_litert, sequence, weights
from tests.support.oracle import EXACT, SUMS, assert_same, run_litert, run_tfemu
from tfemu.errors import ModelError, Unsupported
from tfemu.parsers.enums import ActivationFunctionType as Act
from tfemu.parsers.enums import LSTMKernelType
from tfemu.parsers.options import (
    BidirectionalSequenceLSTMOptions,
    LSTMOptions,
    UnidirectionalSequenceLSTMOptions,
)

FEATURES = ["plain", "cifg", "peephole", "projection", "norm", "clip", "cifg peephole projection norm clip"]


def per_gate(features, operand):
    """Return an operand for each gate that there is."""
    return [None if gate == 0 and "cifg" in features else operand(gate) for gate in range(4)]


def operands(features, dtype=np.float32, integer=False, batches=3, cells=6):
    """Return a full LSTM's 17 weights, its 2 states and its 4 normalisation weights."""
    outputs = cells - 2 if "projection" in features else cells

    def matrices(columns):
        return per_gate(
            features, lambda gate: weights(cells, columns, dtype=dtype, scale=0.003 + gate / 1700)
        )

    def vectors(feature, integer_scale, real_type):
        def vector(gate):
            return (
                Const((cells,), np.int16, integer_scale * (1 + gate / 7))
                if integer
                else weights(cells, dtype=real_type)
            )

        return per_gate(features, vector) if feature in features else [None] * 4

    def bias(size):
        return Const((size,), np.int32, 1e-4, between=(-5000, 5000)) if integer else weights(size)

    recurrent = per_gate(features, lambda _: weights(cells)) if "diagonal" in features else matrices(outputs)
    peepholes = vectors("peephole", 2e-5, dtype)
    projection = [weights(outputs, cells, dtype=dtype), None if "unbiased" in features else bias(outputs)]
    states = [State((batches, outputs)), State((batches, cells))]
    if integer:
        states = [State((batches, outputs), np.int8, 0.007, 3), State((batches, cells), np.int16, 2.0**-11)]
    gates = [
        *matrices(DEPTH),
        *recurrent,
        *peepholes[:2],
        peepholes[3],
        *per_gate(features, lambda _: bias(cells)),
    ]
    return (
        gates + (projection if "projection" in features else [None] * 2),
        states,
        vectors("norm", 3e-5, np.float32),
    )


def lstm(features, form="float", steps=None, activation=Act.TANH, cell_exponent=-11):
    """Return an LSTM, or with `steps` a sequence LSTM."""
    integer, time_major = form == "integer", "time_major" in features
    dtype, asymmetric = (np.int8, False) if integer else WEIGHT_FORMS[form]
    matrices, states, norms = operands(features, dtype, integer, cells=22 if integer else 6)
    clips = (0.4, 0.2) if "clip" in features else (0, 0)
    if steps is None:
        op, x, options = (
            "LSTM",
            In((3, DEPTH)),
            LSTMOptions(activation, *clips, LSTMKernelType.FULL, asymmetric),
        )
    else:
        op, x = "UNIDIRECTIONAL_SEQUENCE_LSTM", sequence(time_major, steps)
        options = UnidirectionalSequenceLSTMOptions(
            activation, *clips, time_major, asymmetric, "diagonal" in features
        )
    inputs = [x, *matrices, *states, *([] if "20_inputs" in features else norms)]
    case = Case(op, inputs, Out(), options, name=f"{form}_{features.replace(' ', '_')}", tolerance=SUMS)
    if integer:
        inputs[0], states[1].scale = In(x.shape, np.int8, 0.03, -11), 2.0**cell_exponent
        totals = [Out(np.int16, 2e-4 + gate / 30000, shape=(0,)) for gate in range(4)]
        case.outputs, case.intermediates = Out(np.int8, 0.007, 3), [*totals, Out(np.int8, 0.005, -20, (0,))]
    return case


def bidirectional(features, form="float", batches=3):
    dtype, asymmetric = WEIGHT_FORMS[form]
    time_major, merge = "time_major" in features, "merged" in features
    halves = [operands(features, dtype, batches=batches) for _ in range(2)]
    x, extras = sequence(time_major, batches=batches), [None] * 8
    if "auxiliary" in features:
        extras = 2 * per_gate(features, lambda _: weights(6, DEPTH, dtype=dtype))
    second = x if "auxiliary" in features or "stacked" in features else None
    inputs = [x, *halves[0][0], *halves[1][0], *halves[0][1], *halves[1][1], second, *extras]
    options = BidirectionalSequenceLSTMOptions(Act.TANH, 0.8, 0.3, merge, time_major, asymmetric)
    outputs, name = [Out()] * (1 if merge else 2), f"{form}_{features.replace(' ', '_')}"
    return Case("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, options, name=name, tolerance=SUMS)


def basic(state, integer, batches=3, cells=16):
    output, cell = ((np.uint8, 2.0**-7, 128), (np.int16, 2.0**-11)) if integer else ((), ())
    matrix, bias = weights(4 * cells, DEPTH + cells), weights(4 * cells)
    if integer:
        matrix, bias = Const(matrix.shape, np.uint8, 0.01, 120), Const(bias.shape, np.int32, 0.01 / 128)
    inputs = [
        In((batches, DEPTH), *output),
        state((batches, cells), *output),
        matrix,
        bias,
        state((batches, cells), *cell),
    ]
    outputs = [Out(*output), Out(*cell), Out(*output), Out(np.int16, 2.0**-12) if integer else Out()]
    options = LSTMOptions(Act.TANH, kernel_type=LSTMKernelType.BASIC)
    name = f"basic_{state.__name__}_{batches}"
    return Case("LSTM", inputs, outputs, options, name=name, tolerance=EXACT if integer else SUMS, version=2)


CASES = [
    *(lstm(features, form, 5) for form in ("float", "hybrid", "integer") for features in FEATURES),
    *(lstm(features, form) for form in (*WEIGHT_FORMS, "integer") for features in ("plain", FEATURES[-1])),
    *(
        lstm("time_major peephole projection unbiased", form, 5)
        for form in ("float", "asymmetric", "integer")
    ),
    *(lstm(f"cell_{-exponent}", "integer", 9, cell_exponent=exponent) for exponent in (-15, -12, -9)),
    *(lstm(features, form, 4) for form in ("float", "hybrid") for features in ("diagonal", "diagonal cifg")),
    lstm("one_step", "integer", 1),
    lstm("20_inputs"),
    lstm("relu", steps=3, activation=Act.RELU),
    *(bidirectional("plain", form) for form in WEIGHT_FORMS),
    bidirectional("cifg peephole projection"),
    bidirectional("merged time_major"),
    bidirectional("merged", batches=1),
    bidirectional("auxiliary"),
    bidirectional("auxiliary cifg time_major", "hybrid"),
    bidirectional("stacked time_major"),
    *(basic(state, integer) for state in (In, State) for integer in (False, True)),
    basic(State, integer=True, batches=1),
]


@each_case(CASES)
def test_matches_litert(case):
    case.check()


def test_an_integer_lstm_has_litert_s_cell():
    assert_states_match_litert(lstm("plain", "integer", 2, cell_exponent=-14), runs=200)


def test_merged_batch_major_outputs_are_the_two_directions_side_by_side():
    # LiteRT steps through the states by the merged width here, and so reads past them.
    merged, apart = bidirectional("merged"), bidirectional("plain")
    merged.name = apart.name
    content, runs = apart.build()
    halves = run_litert(content, *runs)
    expected = [np.concatenate(halves[run : run + 2], axis=2) for run in (0, 2)]
    assert_same(run_tfemu(merged.build()[0], *runs), expected, SUMS)


def test_with_no_options_a_sequence_is_batch_major_and_not_activated():
    case = bidirectional("plain")
    case.options = BidirectionalSequenceLSTMOptions(time_major=False)
    content, runs = case.build()
    case.options = None
    assert_same(run_tfemu(case.build()[0], *runs), run_tfemu(content, *runs))


def test_no_activation_is_the_identity():
    # LiteRT leaves the cell gate unwritten. On positive values, RELU is the identity too.
    cases = [lstm("plain", steps=3, activation=activation) for activation in (Act.NONE, Act.RELU)]
    for case in cases:
        for operand in filter(None, case.inputs):
            operand.between = (0, 0.3)
    (plain, runs), (rectified, _) = (case.build() for case in cases)
    assert_same(run_tfemu(plain, *runs), run_litert(rectified, *runs), SUMS)


def test_8_bit_gates_are_left_to_litert():
    case = lstm(FEATURES[-1], "integer")
    case.intermediates = [Out(np.int8, 0.01, shape=(0,))] * 12
    content, runs = case.build()
    with pytest.raises(Unsupported, match="8-bit gates"):
        run_tfemu(content, *runs)


@pytest.mark.parametrize(
    ("case", "position", "operand", "message"),
    [
        (lstm("plain"), 5, None, "no input gate's recurrent weights"),
        (lstm("peephole"), 10, None, "no forget gate's peephole weights"),
        (lstm("plain"), 13, weights(2), r"forget gate's bias must be float32\[6\], not float32\[2\]"),
        (lstm("projection unbiased"), 16, None, "needs a projection to make 4 outputs of 6 cells"),
        (lstm("plain", steps=2), 19, State((2, 6)), "cell state must hold 3 x 6"),
        (lstm("plain", "integer"), 19, State((3, 22), np.int16, 0.001), "no power of two"),
        (lstm("plain", "integer"), 19, State((3, 22), np.int16, 0.5), r"2\^-1 is not from"),
        (basic(In, False), 2, weights(3, 3), "weights must be"),
    ],
)
def test_operands_that_do_not_fit_are_named(case, position, operand, message):
    case.inputs[position] = operand
    content, runs = case.build()
    with pytest.raises(ModelError, match=message):
        run_tfemu(content, *runs)
