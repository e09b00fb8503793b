import numpy as np
import pytest

import tfemu
from tests.analysis.comparison.faults import GUILTY, network, save_model, suspects
from tests.runtime import models
from tests.support.cli import run_cli
from tests.support.corpus import corpus_model
from tests.support.models import ModelBuilder
from tfemu.errors import InputError
from tfemu.parsers import options
from tfemu.parsers.reader import read_model

MODEL = network()
PICTURE, PADDED = [1, 4, 4, 2], [1, 6, 6, 2]
RNG = np.random.default_rng(0)


class Twin(ModelBuilder):
    """Builds a network in int8 or in float32 from the same calls."""

    def __init__(self, quantized):
        super().__init__()
        self.quantized, self.dtype = quantized, np.int8 if quantized else np.float32

    def data(self, shape, scale, zero_point=0, name=None):
        return self.input(shape, self.dtype, scale if self.quantized else None, zero_point, name=name)

    def layer(self, code, inputs, shape, scale, zero_point=0, options=None, name=None):
        y = self.tensor(shape, self.dtype, scale if self.quantized else None, zero_point, name=name)
        self.op(code, inputs, [y], options)
        return y

    def rescaled(self, x, scale, zero_point):
        return self.layer("QUANTIZE", [x], self.tensors[x].shape, scale, zero_point) if self.quantized else x

    def values(self, real, scale, zero_point=0):
        if not self.quantized:
            return self.constant(np.float32(real))
        return self.constant(
            np.int8(np.clip(np.rint(real / scale) + zero_point, -128, 127)), scale, zero_point
        )

    def dense(self, x, weights, scale=0.03, **others):
        inputs = [x, self.values(weights, 0.004), None]
        return self.layer("FULLY_CONNECTED", inputs, [8, len(weights)], scale, **others)


def compared(tmp_path, build, inputs=None):
    twin = save_model(tmp_path, build(Twin(False)), "float.tflite")
    return tfemu.compare(build(Twin(True)), inputs, side="numpy", against=twin, backends=["numpy"])


def padded_pool(filler, scale, zero_point):
    def build(b):
        x = b.rescaled(b.data(PICTURE, 4 / 255, -128), scale, zero_point)
        amounts = b.constant(np.int32([[0, 0], [1, 1], [1, 1], [0, 0]]))
        padded = b.layer(
            "PADV2", [x, amounts, b.values(filler, scale, zero_point)], PADDED, scale, zero_point
        )
        pool = options.Pool2DOptions(1, 2, 2, 3, 3)
        return b.build([b.layer("MAX_POOL_2D", [padded], [1, 2, 2, 2], scale, zero_point, pool)])

    return build


def head(scale):
    def build(b):
        boxes, logits = b.data([1, 4, 8], scale, -128, "boxes"), b.data([1, 1, 8], 0.05, name="logits")
        scores = b.rescaled(b.layer("LOGISTIC", [logits], [1, 1, 8], 1 / 256, -128), scale, -128)
        joining = options.ConcatenationOptions(1)
        return b.build([b.layer("CONCATENATION", [boxes, scores], [1, 5, 8], scale, -128, joining)])

    return build


RUINOUS_PADDING = padded_pool(-3.4e38, 3.4e38 / 255, 127)


def test_padding_with_the_lowest_float_destroys_the_tensor(tmp_path):
    comparison = compared(tmp_path, RUINOUS_PADDING, RNG.uniform(2.9, 3.9, PICTURE))
    assert [row.op for row in comparison.suspects] == ["PADV2"]
    assert "scale of 1.33e+36" in comparison.summary
    (output,) = comparison.outputs
    assert (output.verdict, output.error.sqnr_db) == ("suspect", 0)
    assert 3.5 < output.error.max_abs < 3.95


@pytest.mark.parametrize("filler", [-np.inf, -3.4e38])
def test_the_lowest_code_will_do_for_padding_that_is_infinite_in_the_twin(tmp_path, filler):
    comparison = compared(tmp_path, padded_pool(filler, 4 / 255, -128))
    assert comparison.passed
    assert comparison.operators[1].verdict == "exact"


@pytest.mark.parametrize(("scale", "blamed"), [(1.3, ["CONCATENATION"]), (1 / 200, [])])
def test_scores_that_share_a_scale_with_boxes(tmp_path, scale, blamed):
    assert [row.op for row in compared(tmp_path, head(scale)).suspects] == blamed


def vanished_mask(b):
    branches = [b.values(np.array(value), 4e-12) for value in (0, -np.inf)]
    return b.build([b.layer("SELECT_V2", [b.input([8], bool), *branches], [8], 4e-12)])


def test_the_lowest_code_of_an_empty_range_is_no_mask(tmp_path):
    comparison = compared(tmp_path, vanished_mask, np.arange(8) < 4)
    assert (suspects(comparison), comparison.outputs[0].error.differing) == ([0], 0.5)


def masked_scores(b):
    scores, mask = b.data([8, 8], 0.1), b.data([8, 8], 1e9 / 255, 127)
    return b.build([b.layer("ADD", [scores, mask], [8, 8], 1e9 / 255, 127)])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (RUINOUS_PADDING, "(PADV2) destroys its data: its scale of 1.33e+36 leaves one value"),
        (head(1.3), "(CONCATENATION) destroys its data: its scale of 1.3 leaves 2 values"),
        (vanished_mask, "(SELECT_V2) destroys its data: its scale of 4e-12 shrinks the mask"),
        (masked_scores, "a mask has probably set the scale"),
    ],
)
@pytest.mark.parametrize("command", ["inspect", "run", "compare"])
def test_a_destroying_scale_is_named_without_the_twin(tmp_path, build, words, command):
    flags = [] if command == "inspect" else ["--backends", "numpy"]
    (warning,) = run_cli(command, save_model(tmp_path, build(Twin(True))), "--json", *flags).json["warnings"]
    assert words in warning


def test_an_output_that_vanishes_within_one_step(tmp_path):
    def build(b):
        return b.build([b.dense(b.data([8, 8], 0.01), np.eye(8) / 2, scale=3)])

    assert "its scale of 3 leaves a signal-to-noise ratio of 0.0 dB" in compared(tmp_path, build).summary


def test_a_range_that_calibration_left_too_narrow(tmp_path):
    def build(b):
        return b.build([b.dense(b.data([8, 8], 0.01), np.eye(8) / 2, scale=1e-11)])

    assert "e-09 and clips" in compared(tmp_path, build).summary


def test_scores_that_are_rightly_near_zero(tmp_path):
    def build(b):
        return b.build([b.layer("LOGISTIC", [b.data([8], 0.1)], [8], 1 / 256, -128)])

    assert compared(tmp_path, build, np.full(8, -9.0)).passed


def test_an_output_is_ruined_though_no_operator_is(tmp_path):
    def build(b):
        x = b.data([8, 8], 0.01)
        nearly_x = b.layer("MUL", [x, b.values(np.array(1.02), 0.01)], [8, 8], 0.1)
        return b.build([b.layer("SUB", [nearly_x, x], [8, 8], 0.001)])

    comparison = compared(tmp_path, build)
    assert (comparison.suspects, comparison.passed, comparison.outputs[0].verdict) == ([], False, "suspect")
    assert "most error is added by operator 0 (MUL)" in comparison.summary


def test_numbered_names_that_collide_do_not_pair_the_wrong_layers(tmp_path):
    def build(b):
        first, pool = 0 if b.quantized else 1, options.Pool2DOptions(0, 1, 1, 2, 2)
        x = b.layer("AVERAGE_POOL_2D", [b.data(PICTURE, 0.008)], PICTURE, 0.008, 0, pool, f"tmp_{first}")
        x = b.layer("MAX_POOL_2D", [x], PICTURE, 0.008, 0, pool, f"tmp_{first + 1}")
        return b.build([b.layer("RESHAPE", [x, b.constant(np.int32([32]))], [32], 0.008)])

    assert [row.verdict for row in compared(tmp_path, build).operators] == ["rounding", "exact", "exact"]


WEIGHTS = RNG.uniform(-0.5, 0.5, (3, 8, 8))


def test_like_branches_in_another_order_are_told_apart_by_their_weights(tmp_path):
    def build(b):
        x = b.data([8, 8], 0.01)
        branches = {n: b.dense(x, WEIGHTS[n]) for n in ((0, 1, 2) if b.quantized else (2, 0, 1))}
        difference = b.layer("SUB", [branches[0], branches[1]], [8, 8], 0.04)
        return b.build([b.layer("MUL", [difference, branches[2]], [8, 8], 0.04)])

    assert all(row.local.sqnr_db > 25 for row in compared(tmp_path, build).operators)


def test_pairing_goes_on_after_operators_that_only_one_twin_has(tmp_path):
    def build(b):
        x = b.dense(b.data([8, 8], 0.01), WEIGHTS[0])
        for _ in range(2 * b.quantized):
            x = b.layer("TRANSPOSE", [x, b.constant(np.int32([1, 0]))], [8, 8], 0.03)
        return b.build([b.dense(b.dense(x, WEIGHTS[1]), WEIGHTS[2])])

    rows = compared(tmp_path, build).operators
    assert [row.verdict for row in rows] == ["rounding", "unchecked", "unchecked", "rounding", "rounding"]
    assert rows[3].covers == (1, 2, 3)


@pytest.mark.parametrize("rotation_first", [True, False])
def test_a_hadamard_rotation_is_judged_with_the_weights_that_undo_it(tmp_path, rotation_first):
    signs = np.kron(np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]]), [[1, 1], [1, -1]])
    rotation, weights = signs / np.sqrt(8), WEIGHTS[0] / 2
    rotated = [rotation, weights @ rotation] if rotation_first else [rotation @ weights, rotation]

    def build(b):
        x = b.data([8, 8], 0.01)
        for each in rotated if b.quantized else [weights]:
            x = b.dense(x, each)
        return b.build([b.dense(x, WEIGHTS[1])])

    comparison = compared(tmp_path, build)
    assert (comparison.passed, comparison.operators[1].covers) == (True, (0, 1))


def test_wrong_weights_are_blamed_on_their_own_layer(tmp_path):
    def build(b):
        x = b.dense(b.dense(b.data([8, 8], 0.01), WEIGHTS[0]), WEIGHTS[1].T if b.quantized else WEIGHTS[1])
        return b.build([b.dense(b.layer("ABS", [x], [8, 8], 0.03), WEIGHTS[2])])

    assert [(row.index, row.covers) for row in compared(tmp_path, build).suspects] == [(1, ())]


@pytest.mark.parametrize("fused_in_int8", [True, False])
def test_an_activation_that_only_one_twin_fuses(tmp_path, fused_in_int8):
    def build(b):
        fuses = b.quantized == fused_in_int8
        x = b.dense(b.data([8, 8], 0.01), WEIGHTS[0], options=options.FullyConnectedOptions(int(fuses)))
        return b.build([b.dense(x if fuses else b.layer("RELU", [x], [8, 8], 0.03), WEIGHTS[1])])

    assert all(row.local.sqnr_db > 20 for row in compared(tmp_path, build).operators[-2:])


def test_twins_are_ranked_by_the_error_that_each_layer_adds(tmp_path):
    twin = save_model(tmp_path, network(quantized=False))
    comparison = tfemu.compare(network(coarse=GUILTY), side="numpy", against=twin, backends=["numpy"])
    assert comparison.to_dict()["ranking"][0]["index"] == GUILTY
    later = comparison.operators[GUILTY + 1]
    assert later.local.sqnr_db > later.accumulated.sqnr_db + 10
    assert suspects(comparison) == []


@pytest.mark.parametrize(
    ("ours", "twin"),
    [("detector_int8", "detector_f32"), ("mlperf_tiny_resnet8_int8", "mlperf_tiny_resnet8_float")],
)
def test_real_twins_are_matched(ours, twin):
    comparison = tfemu.compare(
        corpus_model(ours), side="litert", against=corpus_model(twin), backends=["numpy"]
    )
    convolutions = [row for row in comparison.operators if "CONV" in row.op]
    assert convolutions
    assert all(row.local.sqnr_db > 15 for row in convolutions)


def test_a_model_that_is_no_twin(tmp_path):
    with pytest.raises(InputError, match=r"is no twin of the model: its inputs are 'x' \(int8"):
        tfemu.compare(MODEL, against=save_model(tmp_path, read_model(models.dense())))
