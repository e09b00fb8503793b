"""Whole models under each target, against that target's real tool."""

from dataclasses import replace

import numpy as np
import pytest

from tests.delegate.arithmetic.oracle import emulated, largest_gap, python_for, real_outputs, seeded_runs
from tests.support.corpus import corpus_model, corpus_models
from tfemu.delegate.arithmetic import Operation
from tfemu.delegate.placement import assess
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

pytestmark = pytest.mark.filterwarnings("ignore:as in Arm NN")

# Float operators that round in the same way everywhere.
_EXACT_IN_FLOAT = {"QUANTIZE", "DEQUANTIZE", "CAST", "ADD", "SUB", "MUL", "RESHAPE", "CONCATENATION", "PACK"}


def gap(target, content, backend="jit", runs=3):
    """Return the largest difference in any output, or None if the tool cannot run the model."""
    job = content, seeded_runs(content, runs)
    (expected,) = real_outputs(target, [job], python_for(target))
    return expected and largest_gap(emulated(target, *job, backend, fallback=True), expected)


def integer_part(path, also_exact=()):
    """Return a quantised model without its detection post-processing, or None if it sums floats."""
    model = read_model(path)
    main = model.subgraphs[0]
    if main.operators[-1].name == "TFLite_Detection_PostProcess":
        main = replace(main, operators=main.operators[:-1], outputs=main.operators[-1].inputs[:2])
        model = replace(model, subgraphs=(main,), signatures=())
    operations = [Operation(main, index) for index in range(len(main.operators))]
    rounds = any(
        each.has(np.float32) and each.name not in {*_EXACT_IN_FLOAT, *also_exact} for each in operations
    )
    if rounds or not any(each.is_quantized for each in operations):
        return None
    return write_model(model)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("xnnpack", "movenet_single_pose_lightning_ptq"),
        ("xnnpack", "mobilenet_v2_1.0_224_quant"),
        ("xnnpack", "tf2_mobilenet_v2_1.0_224_ptq"),
        ("xnnpack", "mlperf_tiny_resnet8_int8"),
        ("tflite-micro", "dtln_lstm_int8"),
        ("tflite-micro", "keyword_scrambled_svdf_int8"),
        ("tflite-micro", "ds_cnn_small_kws_int16x8"),
        ("tflite-micro", "mlperf_tiny_ad01_int8"),
    ],
)
def test_a_real_model_is_equal_to_the_bit(target, name):
    assert gap(target, corpus_model(name).read_bytes(), "numpy", runs=2) == 0


@pytest.mark.parametrize("backend", ["numpy", "jit"])
def test_a_model_that_litert_refuses_gives_micros_result_by_default(backend):
    content = corpus_model("person_detect_int8").read_bytes()
    runs = seeded_runs(content, 4)
    (expected,) = real_outputs("tflite-micro", [(content, runs)], python_for("tflite-micro"))
    assert largest_gap(emulated(None, content, runs, backend), expected) == 0
    assert len({result.tobytes() for result in expected}) > 1


@pytest.mark.slow
@pytest.mark.parametrize("path", corpus_models("models", "converted"))
@pytest.mark.parametrize("target", ["xnnpack", "tflite-micro", "tflite-runtime", "armnn@20.08"])
def test_every_integer_model_is_equal_to_the_bit(target, path):
    if not (content := integer_part(path)):
        pytest.skip("it is not an integer model")
    if not assess(read_model(content), target).runs:
        pytest.skip("the target refuses it")
    if (target, path.stem) == ("tflite-runtime", "text_transformer_int8"):
        pytest.skip("that release's FULLY_CONNECTED is wrong for a rank of 3 with a scale for each channel")
    if (found := gap(target, content, runs=1 if "armnn" in target else 3)) is None:
        pytest.skip("the tool cannot run it")
    assert found == 0


@pytest.mark.slow
def test_armnn_loses_the_same_detections():
    content = corpus_model("ssd_mobilenet_v1_coco_uint8_postprocess").read_bytes()
    assert gap("armnn@20.08", content, runs=1) < 1e-6
