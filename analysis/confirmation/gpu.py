"""The GPU accelerator in the installed LiteRT. It needs a driver, and a software one will do."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from tfemu.analysis.confirmation.answer import Answer
from tfemu.analysis.confirmation.child import Attempt, Child
from tfemu.analysis.confirmation.values import content_of, how_wrong, run_litert, seeded_inputs
from tfemu.delegate.targets import Target
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Array, Model, Operator, Subgraph, Tensor
from tfemu.runtime.fallback.litert import Kernels

Judge = Callable[[Model, Sequence[Array], Sequence[Array]], str | None]

_LOADED = "The model is loaded."
_STARTED = "Initializing WebGPU-based API"
# The accelerator tells of these only in its log. After a bad shader it goes on, and leaves zeros.
_COUNTS = re.compile(r"(\d+|No) operations will run on the GPU, and (?:the remaining|all) (\d+) operations")
_BAD_SHADER = re.compile(r"Validation error: (.*)")
_CAUSE = re.compile(
    r"(?:DelegateKernelLiteRt: |^F0000 .*?\] |^ERROR: (?=Node number))([^;\n]*)", re.MULTILINE
)


class _Call(NamedTuple):
    """One call of the main subgraph. Names are its signature's, and None without one."""

    signature: str | None
    inputs: list[tuple[str | None, Array]]
    outputs: list[tuple[str | None, int, str]]
    """With each one's size and type."""


def _import_litert() -> Any:
    return import_module("ai_edge_litert.compiled_model")


_CHILD = Child(_import_litert)


@cache
def missing() -> str | None:
    tensors = tuple(Tensor(name, (1,), TensorType.FLOAT32) for name in "xy")
    smallest = Model((Subgraph(tensors, (Operator("NEG", (0,), (1,)),), (0,), (1,)),))
    if _STARTED in _CHILD.attempt(_run, content_of(smallest), "fp32", None).log:
        return None
    return "LiteRT's GPU accelerator did not start; it needs ai-edge-litert 2.4 and a GPU or Vulkan driver"


def ask(model: Model, target: Target) -> Answer | None:
    return ask_with(model, target.precision, seeded_inputs(model), how_wrong, _CHILD)


def ask_with(
    model: Model, precision: str, inputs: Sequence[Array], judge: Judge, child: Child
) -> Answer | None:
    content = content_of(model)
    expected = child.attempt(run_litert, content, Kernels.OPTIMIZED, inputs).result
    call = None if expected is None else _call(model, inputs, expected)
    attempt = child.attempt(_run, content, precision, call)
    is_loaded = _LOADED in attempt.log
    # The GPU is not to blame for what the same interface cannot do on the CPU, such as take some types.
    if attempt.failure and not child.attempt(_run, content, None, call if is_loaded else None).failure:
        return Answer(failure=_cause(model, attempt))
    if not is_loaded:
        return None
    if bad_shader := _BAD_SHADER.search(attempt.log):
        return Answer(failure=f"a shader does not compile: {bad_shader[1]}")
    count = _count_on_cpu(model, attempt.log)
    if attempt.result is None or expected is None:
        return Answer(count_on_cpu=count)
    # Even on the CPU, this interface does not fill an output that is an input, or that is listed twice.
    main = model.subgraphs[0]
    is_filled = [index not in main.inputs and main.outputs.count(index) == 1 for index in main.outputs]
    got = [
        ours if filled else cpu for ours, cpu, filled in zip(attempt.result, expected, is_filled, strict=True)
    ]
    return Answer(wrong=judge(model, got, expected), computed=True, count_on_cpu=count)


def _call(model: Model, inputs: Sequence[Array], expected: Sequence[Array]) -> _Call | None:
    main = model.subgraphs[0]
    signature = next((each for each in model.signatures if each.subgraph == 0), None)
    if model.signatures and not signature:
        return None
    reads, writes = ({}, {}) if signature is None else (signature.inputs, signature.outputs)
    input_names, output_names = ({index: name for name, index in side.items()} for side in (reads, writes))
    return _Call(
        signature.key if signature else None,
        [(input_names.get(index), array) for index, array in zip(main.inputs, inputs, strict=True)],
        [(output_names.get(i), y.size, y.dtype.name) for i, y in zip(main.outputs, expected, strict=True)],
    )


@cache
def _environment() -> Any:
    return import_module("ai_edge_litert.environment").Environment.create()


def _run(content: bytes, precision: str | None, call: _Call | None) -> list[Array] | None:
    """Load the model, and make the call if there is one. With no precision, it runs on the CPU alone."""
    litert = _import_litert()
    devices, options = litert.HardwareAccelerator, import_module("ai_edge_litert.options")
    chosen = options.Options(
        hardware_accelerators=devices.GPU | devices.CPU if precision else devices.CPU,
        gpu_options=import_module("ai_edge_litert.gpu_options").GpuOptions(enforce_f32=precision == "fp32"),
    )
    compiled = litert.CompiledModel.from_buffer(content, environment=_environment(), options=chosen)
    sys.stderr.write(f"{_LOADED}\n")
    sys.stderr.flush()
    if call is None:
        if not precision:  # The CPU's kernels are prepared only when they first run.
            compiled.run_by_index(0, compiled.create_input_buffers(0), compiled.create_output_buffers(0))
        return None
    if call.signature is None:
        inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    else:
        inputs = [compiled.create_input_buffer_by_name(call.signature, name) for name, _ in call.inputs]
        outputs = [compiled.create_output_buffer_by_name(call.signature, name) for name, *_ in call.outputs]
    for buffer, (_, array) in zip(inputs, call.inputs, strict=True):
        buffer.write(np.ravel(array))
    if call.signature is None:
        compiled.run_by_index(0, inputs, outputs)
    else:
        sides = zip(call.inputs, inputs, strict=True), zip(call.outputs, outputs, strict=True)
        compiled.run_by_name(call.signature, *({port[0]: buffer for port, buffer in side} for side in sides))
    pairs = zip(outputs, call.outputs, strict=True)
    return [np.array(buffer.read(size, np.dtype(kind).type)) for buffer, (_, size, kind) in pairs]


def _has_composites(model: Model) -> bool:
    return any(each.code == "STABLEHLO_COMPOSITE" for graph in model.subgraphs for each in graph.operators)


def _cause(model: Model, attempt: Attempt[Any]) -> str:
    if logged := _CAUSE.search(attempt.log):
        return logged[1].strip()
    note = " (this wheel crashes on every composite that it takes)" * _has_composites(model)
    return f"{str(attempt.failure).splitlines()[-1].lstrip('└ ')}{note}"


def _count_on_cpu(model: Model, log: str) -> int | None:
    """Each subgraph that is not taken whole logs its counts, with nothing but their sum to tell it by."""
    sizes = [len(subgraph.operators) for subgraph in model.subgraphs]
    counts = [(0 if gpu == "No" else int(gpu), int(cpu)) for gpu, cpu in _COUNTS.findall(log)]
    left = [cpu for gpu, cpu in counts if gpu + cpu == sizes[0]]
    if _has_composites(model) or 0 < len(left) < sizes.count(sizes[0]):
        return None
    return left[0] if left else 0
