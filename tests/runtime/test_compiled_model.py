"""One script, run on LiteRT's CompiledModel and on ours."""

import inspect

import numpy as np
import pytest

from tests.support.corpus import CORPUS, needs_corpus
from tests.support.models import ModelBuilder
from tfemu import compiled_model as ours
from tfemu.compiled_model import CompiledModel, GpuOptions, HardwareAccelerator, Options, TensorBuffer
from tfemu.parsers.model import Signature

theirs = pytest.importorskip("ai_edge_litert.compiled_model")

GPU_AND_CPU = HardwareAccelerator.GPU | HardwareAccelerator.CPU


def two_ways(is_named=True):
    b = ModelBuilder()
    x, codes = b.input([1, 2], np.float32, shape_signature=[-1, 2]), b.input([1, 2], np.int8, 0.5, 3)
    y, z = b.tensor([1, 2], np.float32), b.tensor([1, 2], np.float32)
    b.op("NEG", [x], [y])
    b.op("DEQUANTIZE", [codes], [z])
    named = [Signature("main", 0, {"a": codes, "b": x}, {"p": z, "q": y})]
    return b.build([y, z], signatures=named * is_named)


def unary(name):
    b = ModelBuilder()
    x, y = b.input([1, 2], np.float32), b.tensor([1, 2], np.float32)
    b.op(name, [x], [y])
    return b.build([y])


def contents(buffers):
    details = [buffer.get_tensor_details() for buffer in buffers]
    return [
        (d, b.read(int(np.prod(d["shape"])), d["dtype"]).tolist())
        for b, d in zip(buffers, details, strict=True)
    ]


def script(module, content):
    with module.Environment.create() as environment:
        options = module.Options(cpu_options=module.CpuOptions(num_threads=1))
        model = module.CompiledModel.from_buffer(content, environment=environment, options=options)
        signature = model.get_signature_by_index(0)
        key = signature["key"]
        yield signature, model.get_signature_list(), model.get_num_signatures()
        yield model.get_signature_index(key), model.get_signature_index("absent")
        yield model.get_input_tensor_details(key), model.get_output_tensor_details(key)
        yield model.get_input_buffer_requirements(0), model.get_output_buffer_requirements(1)

        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        inputs[0].write(np.array([1, 2], np.float32))
        inputs[1].write(np.array([[7, -7]], np.int8))
        model.run_by_index(0, inputs, outputs)
        yield contents(outputs)

        small = list(inputs)
        model.resize_input_tensor_by_name(key, signature["inputs"][0], [3, 2])
        inputs[0] = model.create_input_buffer_by_name(key, signature["inputs"][0])
        inputs[0].write(np.arange(6, dtype=np.float32))
        named = {name: model.create_output_buffer_by_name(key, name) for name in signature["outputs"]}
        model.run_by_name(key, dict(zip(signature["inputs"], inputs, strict=True)), named)
        yield contents(named.values())

        model.run_by_index(0, small, outputs)
        yield contents(outputs)


@pytest.mark.parametrize("is_named", [True, False])
def test_a_script_needs_only_its_import_changed(is_named):
    assert list(script(ours, two_ways(is_named))) == list(script(theirs, two_ways(is_named)))


@pytest.mark.parametrize("name", ["CompiledModel", "TensorBuffer", "Options", "CpuOptions", "GpuOptions"])
def test_every_method_and_argument_is_there(name):
    for method, function in inspect.getmembers(getattr(theirs, name), inspect.isroutine):
        if not method.startswith("_") or (method == "__init__" and name.endswith("Options")):
            wanted = list(inspect.signature(function).parameters)
            offered = list(inspect.signature(getattr(getattr(ours, name), method)).parameters)
            assert offered[: len(wanted)] == wanted, method


@needs_corpus
def test_the_signatures_of_a_language_model():
    path = str(CORPUS.parent / "modern" / "llama_hf_f32.tflite")
    lists = [module.CompiledModel.from_file(path).get_signature_list() for module in (ours, theirs)]
    assert lists[0] == lists[1]


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ({}, 2049),
        ({"hardware_accel": HardwareAccelerator.GPU}, 2048),
        ({"options": Options(GPU_AND_CPU, gpu_options=GpuOptions(enforce_f32=True))}, 2049),
        ({"target": "xnnpack:precision=fp16"}, 2048),
    ],
)
def test_asking_for_the_gpu_gives_its_arithmetic(choices, expected):
    model = CompiledModel.from_buffer(unary("ABS"), **choices)
    result = np.zeros(2, np.float32)
    buffers = [[TensorBuffer.create_from_host_memory(each)] for each in (np.float32([-2049, 1]), result)]
    model.run_by_index(0, *buffers)
    assert result.tolist() == [expected, 1]
    assert model.is_fully_accelerated()


def test_what_the_gpu_refuses_needs_the_cpu():
    assert not CompiledModel.from_buffer(unary("ZEROS_LIKE"), GPU_AND_CPU).is_fully_accelerated()
    with pytest.raises(RuntimeError, match=r"not accelerated \(ZEROS_LIKE\)"):
        CompiledModel.from_buffer(unary("ZEROS_LIKE"), HardwareAccelerator.GPU)
    with pytest.raises(RuntimeError, match="which NPU"):
        CompiledModel.from_buffer(unary("ABS"), HardwareAccelerator.NPU)


def test_mistakes_are_named():
    model = CompiledModel.from_buffer(two_ways())
    buffer = model.create_input_buffer_by_name("main", "b")
    for error, words, mistake in [
        (ValueError, "holds float32, not float64", lambda: buffer.write(np.ones(2))),
        (RuntimeError, "holds 2 elements, not 3", lambda: buffer.read(3, np.float32)),
        (RuntimeError, "no input 'c'", lambda: model.create_input_buffer_by_name("main", "c")),
        (RuntimeError, "no signature 3", lambda: model.create_input_buffers(3)),
        (RuntimeError, "2 inputs and 2 outputs, not 1 and 0", lambda: model.run_by_index(0, [buffer], [])),
        (RuntimeError, "closed", lambda: (model.close(), model.create_input_buffers(0))),
    ]:
        with pytest.raises(error, match=words):
            mistake()
