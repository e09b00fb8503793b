"""`kernels=cmsis-nn`. The package has no such build, so the right answers come from its source."""

import numpy as np
import pytest

import tfemu
from tests.delegate.arithmetic.cases import with_stored_shapes
from tests.delegate.arithmetic.oracle import emulated, seeded_runs
from tests.delegate.targets.micro.probes import connected, depthwise, grouped, of_rank, transposed
from tests.delegate.targets.probe import data, ints, probe, scaled, stored
from tests.operators.test_lstm import lstm
from tfemu.delegate.placement import assess
from tfemu.errors import InputError
from tfemu.parsers import options
from tfemu.parsers.enums import ActivationFunctionType
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

CMSIS_NN = "tflite-micro:kernels=cmsis-nn"
MATRIX = data((2, 3), "int8")


def connected_in_3d():
    weights = scaled(stored(data((2, 4), "int8")), 0.5)
    settings = options.FullyConnectedOptions(keep_num_dims=True)
    return probe("FULLY_CONNECTED", [data((1, 3, 4), "int8"), weights], data((1, 3, 2), "int8"), settings)


CASES = [
    (of_rank("BATCH_MATMUL", 5), "refused", "at most 4"),
    (connected("int64", [0.01, 0.02]), "refused", "number of scales"),
    (connected("int32"), "wrong", "reads the bias as int64"),
    (grouped("int16"), "wrong", "takes the groups for one"),
    (of_rank("TRANSPOSE", 5), "wrong", "writes nothing"),
    (probe("TRANSPOSE", [MATRIX, ints([0, 1])], MATRIX), "wrong", "swaps the axes"),
    *((of_rank(code, 5), "wrong", "sees only four axes") for code in ("PAD", "MAXIMUM", "MINIMUM")),
    (transposed("int64", ActivationFunctionType.RELU), "wrong", "activation is left out"),
    (transposed(None), "wrong", "null pointer"),
    (connected_in_3d(), "asserts", "a build with assertions aborts"),
]
SOUND = [
    *(of_rank(code, 4) for code in ("BATCH_MATMUL", "TRANSPOSE", "PAD", "MAXIMUM")),
    *(of_rank(code, 5, "int16") for code in ("TRANSPOSE", "PAD", "MAXIMUM")),
    connected("int64"),
    depthwise("int64"),
    grouped("int8"),
    transposed("int64"),
]


def verdict(model, target):
    return tfemu.report(write_model(model), target).targets[0].verdicts[0]


@pytest.mark.parametrize(("case", "outcome", "words"), CASES, ids=[case.label for case, *_ in CASES])
def test_what_only_cmsis_nn_fails_on(case, outcome, words):
    found = verdict(case.model, CMSIS_NN)
    (message,) = found.reasons if outcome == "refused" else found.warnings
    assert words in message
    assert outcome == "refused" or found.arithmetic["modelled"] == (outcome == "asserts")
    reference = verdict(case.model, "tflite-micro")
    assert reference.reasons == reference.warnings == []


@pytest.mark.parametrize("case", SOUND, ids=lambda case: case.label)
def test_their_sound_relatives_pass(case):
    found = verdict(case.model, CMSIS_NN)
    assert (found.reasons, found.warnings, found.arithmetic["name"]) == ([], [], "cmsis-nn")


@pytest.mark.parametrize("backend", ["numpy", "jit"])
def test_an_integer_lstm_starts_afresh_on_every_invoke(backend):
    content, _ = with_stored_shapes(lstm("clip", "integer", steps=5))
    runs = seeded_runs(content, 1) * 2
    first, second = emulated("tflite-micro", content, runs, backend)
    assert not np.array_equal(first, second)
    for result in emulated(CMSIS_NN, content, runs, backend):
        np.testing.assert_array_equal(result, first)
    assert (
        "zero state on every invoke" in assess(read_model(content), CMSIS_NN).operators[0].warnings[0].message
    )


def test_an_lstm_without_a_clip_loses_its_cell():
    content, _ = with_stored_shapes(lstm("plain", "integer", steps=5))
    assert "cell-clip" in [each.rule for each in assess(read_model(content), CMSIS_NN).operators[0].warnings]


@pytest.mark.parametrize(("option", "expected"), [("", [1, -1]), (":single-rounding=true", [0, 0])])
def test_single_rounding(option, expected):
    """Rounded twice, 7/16 passes through 4/8 to 1, and -1/2 goes away from zero."""
    weights = scaled(stored(data((1, 1), "int8")), 1 / 16)
    settings = options.FullyConnectedOptions()
    case = probe("FULLY_CONNECTED", [data((2, 1), "int8", 1), weights], data((2, 1), "int8", 1), settings)
    (result,) = emulated(CMSIS_NN + option, write_model(case.model), [[np.int8([[7], [-8]])]])
    assert result.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("options", "words"), [("core=m5", "unknown core"), ("single-rounding=1", "needs kernels=cmsis-nn")]
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        assess(of_rank("PAD", 2).model, f"tflite-micro:{options}")
