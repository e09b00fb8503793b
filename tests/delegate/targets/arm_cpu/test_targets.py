"""Which arithmetic computes what a target refuses."""

import numpy as np
import pytest

import tfemu
from tests.delegate.targets.arm_cpu.oracle import emulated
from tests.operators.cases import Case, In, Out
from tests.support.cli import run_cli
from tests.support.oracle import run_tfemu
from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.errors import InputError, Unsupported
from tfemu.models import FOLDER
from tfemu.parsers.options import MulOptions, SoftmaxOptions
from tfemu.parsers.reader import read_model

SOFTMAX = Case(
    "SOFTMAX", [In((300, 9), np.int8, 0.04)], Out(np.int8, 1 / 256, -128, (300, 9)), SoftmaxOptions(1)
)
CONTENT, RUNS = SOFTMAX.build(1)


def forced(target, **options):
    interpreter = tfemu.Interpreter(model_content=CONTENT, target=target, force_cpu=0, **options)
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("gpu", "arm-cpu"),
        ("armnn", "arm-cpu"),
        ("xnnpack:cpu=ARM", "arm-cpu"),
        ("ethos-u55", "tflite-micro"),
        ("xnnpack", "litert"),
        ("gpu:cpu=host", "litert"),
    ],
)
def test_a_run_and_a_report_name_the_cpus_arithmetic(target, name):
    (row,) = forced(target).execution_plan()
    assert (row["arithmetic"]["name"], row["arithmetic"]["precision"]) == (name, "fp32")
    assert (row["engine"] == "litert") == (name == "litert")
    assert row["reason"].startswith("it is forced to the CPU")
    (reported,) = tfemu.report(CONTENT, targets=[target], force_cpu=0).to_dict()["targets"]
    assert reported["operators"][0]["arithmetic"] == row["arithmetic"]


def test_a_phone_computes_as_arm_does():
    interpreter = forced("gpu")
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], RUNS[0][0])
    interpreter.invoke()
    result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    assert np.array_equal(result, emulated(CONTENT, RUNS, "numpy")[0])
    assert not np.array_equal(result, run_tfemu(CONTENT, *RUNS)[0])


def test_without_fallback_a_refusal_is_an_error():
    with pytest.raises(Unsupported, match="forced to the CPU"):
        forced("gpu", fallback="none")


def test_an_unknown_cpu_is_refused():
    with pytest.raises(InputError, match="arm, host"):
        forced("xnnpack:cpu=mips")


def test_the_command_line_says_what_is_on_the_cpu():
    arguments = "--input", FOLDER / "digit.png", "--target", "gpu", "--force-cpu", "SOFTMAX"
    shown = run_cli("run", FOLDER / "digits.tflite", *arguments).stdout
    assert "Left to the target's CPU" in shown
    assert "arm-cpu" in shown


def arithmetic_of(case):
    return ARM_CPU.for_operator(read_model(case.build()[0]).subgraphs[0], 0)


@pytest.mark.parametrize(("scale", "is_warned_of"), [(1.0, True), (2.0, False)])
def test_a_product_that_can_wrap_is_warned_of(scale, is_warned_of):
    case = Case("MUL", [In((32,), np.int8, 1.0, 100)] * 2, Out(np.int8, scale, 5), MulOptions())
    assert bool(arithmetic_of(case).caution) == is_warned_of


def test_an_operator_that_litert_lacks_has_no_model():
    assert not arithmetic_of(
        Case("MaxPool3D", [In((1, 2, 2, 2, 1), np.int8, 1.0)], Out(np.int8, 1.0))
    ).is_modelled
