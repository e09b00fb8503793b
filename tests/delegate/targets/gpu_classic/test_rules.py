"""Each rule names its own fault, and the options choose the right rules."""

import numpy as np
import pytest

import tfemu
from tests.delegate.targets.gpu.expressions import const, f32, i8, op, pattern
from tests.delegate.targets.gpu.patterns import depthwise, floats
from tests.delegate.targets.gpu_classic.patterns import image, rows
from tests.delegate.targets.gpu_classic.real import mediapipe_target
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target
from tfemu.delegate.targets.precision import arithmetic_for
from tfemu.errors import InputError
from tfemu.parsers.writer import write_model


def broken_rules(model, target):
    placement = assess(model, target)
    findings = [finding for each in placement.operators for finding in each.failed + each.warnings]
    return {each.rule for each in (*findings, *(failure.finding for failure in placement.failures))}


def test_each_pattern_breaks_its_own_rules_and_no_others():
    target = mediapipe_target()
    found = [(probe.label, rules, broken_rules(probe.model, target)) for rules, probe in rows()]
    assert [each for each in found if each[1] != each[2]] == []


@pytest.mark.parametrize(
    ("output", "on_opencl", "on_opengl"),
    [
        (op("SPLIT", 3, image(), to=[f32(), f32()], num_splits=2)[0], "", "needs-opencl"),
        (op("TRANSPOSE", image(), [0, 2, 1, 3]), "", "shader"),
        (op("NEG", f32(2, 4)), "", "batch"),
        (op("FLOOR", image()), "kernel", ""),
        (op("ADD", f32(1, 4, 4, 1), image()), "add-broadcast", "broadcast"),
        (op("ADD", f32(1, 4, 4, 1), f32(1, 4, 4, 1)), "", ""),
        (op("MEAN", f32(1, 4, 4, 4), [3]), "output-layout", "output-layout mean-axes"),
        (op("ADD", f32(3, 4), const(f32(3, 4))), "broadcast-layout", "broadcast-layout batch"),
    ],
)
def test_the_apis_differ(output, on_opencl, on_opengl):
    model = pattern(output).model
    found = [broken_rules(model, f"gpu-classic:api={api}") for api in ("opencl", "metal", "opengl")]
    assert found == [set(names.split()) for names in (on_opencl, on_opencl, on_opengl)]


@pytest.mark.parametrize(
    "output",
    [
        op("MUL", f32(1, 1, 4, 1), f32(1, 1, 1, 4)),
        op("RELU_0_TO_1", image()),
        depthwise(image(), floats(1, 3, 3, 8), 2),
    ],
)
def test_later_versions_take_more(output):
    model = pattern(output).model
    assert broken_rules(model, "gpu-classic@2024.09")
    assert not broken_rules(model, "gpu-classic")


@pytest.mark.parametrize(
    ("options", "precision", "evidence"),
    [
        ("", "fp16:accumulator=fp16:overflow=inf", "source"),
        (":precision=Mixed", "fp16:accumulator=fp32:overflow=inf", "source"),
        (":api=Metal", "fp32", "source"),
        (":api=opengl:precision=fp32", "fp32", "source"),
        ("@2024.09:precision=fp32", "fp32", "source"),
        ("@2024.09:api=opengl:precision=fp32", "fp32", "checked"),
    ],
)
def test_precision_and_evidence_follow_the_options(options, precision, evidence):
    target = find_target(f"gpu-classic{options}")
    arithmetic = arithmetic_for(target).to_dict()
    assert (arithmetic["precision"], arithmetic["modelled"]) == (precision, False)
    assert target.evidence.value == evidence


def test_opengl_has_no_mixed_precision():
    with pytest.raises(InputError, match="no mixed precision on OpenGL"):
        find_target("gpu-classic:api=opengl:precision=mixed")


def test_a_quantised_operator_is_computed_on_floats():
    content = write_model(pattern(op("MUL", i8(1, 4), i8(1, 4))).model)
    interpreter = tfemu.Interpreter(model_content=content, target="gpu-classic:precision=fp32")
    interpreter.allocate_tensors()
    for detail, codes in zip(
        interpreter.get_input_details(), ([64, 10, -100, 127], [7, 20, 50, 127]), strict=True
    ):
        interpreter.set_tensor(detail["index"], np.int8([codes]))
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist() == [[7, 3, -78, 127]]
