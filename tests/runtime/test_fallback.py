import platform

import numpy as np
import pytest

import tfemu
from tests.runtime import models
from tests.runtime.calls import exercise, needs_current_litert, reference_results
from tests.runtime.models import apply
from tests.support.corpus import corpus_model
from tests.support.models import ModelBuilder
from tests.support.oracle import assert_same
from tfemu.delegate.lowering.registry import lowers
from tfemu.errors import LimitError, ModelError, RunError, Unsupported
from tfemu.models import DIGITS_MODEL
from tfemu.parsers import options
from tfemu.parsers.enums import TensorType
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback import litert_model
from tfemu.runtime.fallback.blockers import must_stay
from tfemu.runtime.fallback.litert import Kernels


def interpreter(content, **arguments):
    return tfemu.Interpreter(model_content=content, backends=["numpy"], **arguments)


def on_litert(ours):
    return [(row["subgraph"], row["index"]) for row in ours.execution_plan() if row["engine"] == "litert"]


def assert_any_operator_can_fall_back(content):
    expected = reference_results(content)
    for number, subgraph in enumerate(read_model(content).subgraphs):
        for index, operator in enumerate(subgraph.operators):
            ours = interpreter(content, force_cpu=f"{number}:{index}")
            assert_same(exercise(ours), expected, context=f"{number}:{index}")
            assert on_litert(ours) == ([] if must_stay(subgraph, operator) else [(number, index)])


@pytest.mark.parametrize("name", models.SAMPLES)
def test_each_operator_falls_back_in_turn(name):
    assert_any_operator_can_fall_back(models.SAMPLES[name]())


def test_each_operator_of_the_demo_model_falls_back_in_turn():
    assert_any_operator_can_fall_back(DIGITS_MODEL.read_bytes())


@pytest.mark.parametrize(
    "name", ["mlperf_tiny_kws_int8", "keyword_scrambled_svdf_int8", "keras_lstm_mnist_ptq"]
)
def test_each_operator_of_real_models_falls_back_in_turn(name):
    assert_any_operator_can_fall_back(corpus_model(name).read_bytes())


def test_empty_tensors_cross_both_ways():
    ours = interpreter(models.data_dependent(), force_cpu="WHERE,NEG")
    ours.allocate_tensors()
    for x in np.float32([[-1, -2, -3, -4, -5], [1, -2, 3, -4, -5], [0, 0, 0, 0, 0]]):
        ours.set_tensor(0, x)
        ours.invoke()
        assert_same([ours.get_tensor(ours.get_output_details()[0]["index"])], [-x[x > 0]])


def kernels_of(ours):
    return [row["reason"].split()[-2] for row in ours.execution_plan()]


def test_only_the_operator_that_a_kernel_set_lacks_moves_to_the_next(monkeypatch):
    def prove(self, job, invoke):
        codes = [operator.code for operator in read_model(self._content).subgraphs[0].operators]
        if "CEIL" in codes and self.kernels is Kernels.REFERENCE:
            raise litert_model.Rejected("has no such kernel")

    # As in tflite-runtime 2.14. LiteRT's reference set has every builtin that its optimised one has.
    monkeypatch.setattr(litert_model.LiteRTModel, "prove", prove)
    b = ModelBuilder()
    x = apply(b, "NEG", [b.input([2], np.float32)], [2])
    content = b.build([apply(b, "NEG", [apply(b, "CEIL", [x], [2])], [2])])
    ours = interpreter(content, force_cpu=range(3))
    assert_same(exercise(ours), exercise(interpreter(content)))
    assert kernels_of(ours) == ["reference", "optimised", "reference"]


@needs_current_litert
def test_xnnpack_is_the_last_resort_and_logs_nothing(capfd):
    b = ModelBuilder()
    x, weights = b.input([1, 1, 1, 1], np.float32), np.float32([1, 2, 3, 4]).reshape(1, 2, 2, 1)
    y = b.tensor([1, 2, 2, 1], np.float32)
    widened = apply(b, "DEQUANTIZE", [b.constant(weights.astype(np.float16))], weights.shape)
    operands = [x, widened, b.constant(np.float32([10]))]
    b.op("Convolution2DTransposeBias", operands, [y], custom_options=np.int32([1, 2, 2]).tobytes())
    ours = interpreter(b.build([y]), force_cpu=[0, 1])
    ours.allocate_tensors()
    ours.set_tensor(x, np.float32([[[[2]]]]))
    ours.invoke()
    assert_same([ours.get_tensor(y)], [weights * 2 + 10])
    assert kernels_of(ours) == ["reference", "XNNPACK"]
    assert capfd.readouterr().err == ""


def test_an_operator_without_a_lowering_falls_back(private_registry):
    del private_registry["ADD"]
    ours = interpreter(models.dense())
    assert_same(exercise(ours), reference_results(models.dense()))
    assert "no lowering" in ours.execution_plan()[1]["reason"]


def test_an_operator_refused_only_on_its_true_shapes_falls_back(private_registry):
    def short_only(graph, x):
        if x.size > 1:
            raise Unsupported("it is too long")
        return original.function(graph, x)

    original = private_registry["NEG"]
    lowers("NEG")(short_only)
    ours = interpreter(models.data_dependent())
    assert_same(exercise(ours, rounds=1), reference_results(models.data_dependent(), rounds=1))
    assert "too long" in ours.execution_plan()[-1]["reason"]


def test_a_resource_that_we_cannot_lower_sends_the_whole_model(private_registry):
    del private_registry["ASSIGN_VARIABLE"]
    content = models.accumulator()
    ours = interpreter(content)
    assert_same(exercise(ours), reference_results(content))
    plan = ours.execution_plan()
    assert {(row["subgraph"], row["engine"]) for row in plan} == {(n, "litert") for n in range(3)}
    assert all("(ASSIGN_VARIABLE), whose resource cannot pass" in row["reason"] for row in plan)
    with pytest.raises(Unsupported, match=r"fallback is off.*\n.*ASSIGN_VARIABLE"):
        interpreter(content, fallback="none").allocate_tensors()


def test_all_blockers_are_named_at_once():
    b = ModelBuilder()
    x = apply(b, "IF", [b.input([1], bool), b.input([2], np.float32)], [2], chosen=options.IfOptions(1, 2))
    y = apply(b, "ethos-u", [apply(b, "edgetpu-custom-op", [x], [2])], [2])
    content = b.build([y], models.unary_subgraph("FlexErf"), models.unary_subgraph("Mystery"))
    with pytest.raises(Unsupported) as caught:
        interpreter(content).allocate_tensors()
    _, edge, vela, flex, custom = str(caught.value).splitlines()
    assert "Edge TPU" in edge and "Vela" in vela
    assert "(FlexErf) of subgraph 1" in flex and "SELECT_TF_OPS" in flex
    assert "(Mystery) of subgraph 2" in custom and "register_custom_operator" in custom


def test_without_fallback_all_that_needs_it_is_named():
    with pytest.raises(Unsupported, match=r"(?s)fallback is off.*\(NEG\).*\(LESS\) of subgraph 1"):
        interpreter(models.loop(), force_cpu="NEG,LESS", fallback="none").allocate_tensors()


def test_a_failure_in_litert_names_the_operator():
    b = ModelBuilder()
    x, indices = b.input([3], np.float32), b.input([1], np.int32)
    y = apply(b, "GATHER", [apply(b, "NEG", [x], [3]), indices], [1], chosen=options.GatherOptions())
    ours = interpreter(b.build([y]), force_cpu=[0, 1])
    ours.allocate_tensors()
    ours.set_tensor(indices, np.int32([3]))
    with pytest.raises(RunError, match=r"^operator 1 \(GATHER\): LiteRT failed to run it"):
        ours.invoke()
    ours.set_tensor(indices, np.int32([2]))
    ours.invoke()


@pytest.mark.parametrize("force_cpu", [[1], [0, 1]])
def test_an_invalid_operator_never_reaches_litert(monkeypatch, force_cpu):
    monkeypatch.setattr(litert_model.LiteRTModel, "prove", None)
    b = ModelBuilder()
    x = apply(b, "NEG", [b.input([1, 4, 4, 1], np.float32)], [1, 4, 4, 1])
    no_stride = options.Pool2DOptions(filter_width=2, filter_height=2)
    content = b.build([apply(b, "MAX_POOL_2D", [x], [1, 2, 2, 1], chosen=no_stride)])
    with pytest.raises(ModelError, match=r"operator 1 \(MAX_POOL_2D\).*stride"):
        interpreter(content, force_cpu=force_cpu).allocate_tensors()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on this division")
@pytest.mark.parametrize("has_lowering", [False, True])
def test_an_operator_that_would_crash_litert_fails_its_trial(private_registry, has_lowering):
    if not has_lowering:
        del private_registry["FLOOR_MOD"]
    b = ModelBuilder()
    operands = [b.constant(np.int32([-(2**31)])), b.constant(np.int32([-1]))]
    content = b.build([apply(b, "FLOOR_MOD", operands, [1], np.int32)])
    with pytest.raises(RunError, match=r"\(FLOOR_MOD\): LiteRT crashed with signal"):
        exercise(interpreter(content, force_cpu=[0] * has_lowering))


def test_a_huge_result_in_litert_meets_the_limit(private_registry):
    del private_registry["TILE"]
    b = ModelBuilder()
    content = b.build([apply(b, "TILE", [b.input([2], np.float32), b.constant(np.int32([2**30 - 1]))], [2])])
    with pytest.raises(LimitError, match=r"\(TILE\).*TFEMU_MAX_TENSOR_BYTES"):
        interpreter(content).allocate_tensors()


def test_a_type_that_litert_cannot_return_is_an_error():
    b = ModelBuilder()
    content = b.build([apply(b, "CAST", [b.input([2], np.float32)], [2], TensorType.BFLOAT16)])
    with pytest.raises(tfemu.Error, match=r"\(CAST\): LiteRT"):
        exercise(interpreter(content))


def test_control_flow_that_we_cannot_lower_does_not_fall_back_alone():
    b = ModelBuilder()
    operands = [b.input([1], bool), b.input([2], np.float32)]
    y = apply(b, "IF", operands, [2], TensorType.BFLOAT16, options.IfOptions(1, 1))
    with pytest.raises(Unsupported, match=r"\(IF\): control flow cannot fall back alone.*bfloat16"):
        interpreter(b.build([y], models.unary_subgraph("NEG"))).allocate_tensors()


def test_a_shape_that_litert_learns_only_in_a_run_is_inferred():
    model = ModelBuilder()
    x = model.input((1, 3, 4), np.float32, shape_signature=(-1, 3, 4))
    shape, signs, sizes = (model.tensor((3,), np.int32) for _ in range(3))
    turned, y = (model.tensor((1, 1, 1), np.float32) for _ in range(2))
    model.op("SHAPE", [x], [shape], options.ShapeOptions(out_type=TensorType.INT32))
    model.op("NEG", [shape], [signs])
    model.op("NEG", [signs], [sizes])
    model.op("RESHAPE", [x, sizes], [turned])
    model.op("CONCATENATION", [turned, x], [y], options.ConcatenationOptions(axis=0))
    ours = interpreter(model.build([y]), force_cpu=["SHAPE", "NEG", "RESHAPE"])
    ours.allocate_tensors()
    values = np.arange(12, dtype=np.float32).reshape(1, 3, 4)
    ours.set_tensor(x, values)
    ours.invoke()
    np.testing.assert_array_equal(ours.get_tensor(y), np.concatenate([values, values]))
