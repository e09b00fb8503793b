"""LiteRT's `CompiledModel` interface over an interpreter."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Self

import numpy as np

from tfemu.delegate.placement import assess
from tfemu.delegate.targets import TargetLike
from tfemu.errors import InputError, RunError, Unsupported
from tfemu.limits import within_memory
from tfemu.parsers.model import Model, Signature
from tfemu.parsers.reader import read_model
from tfemu.runtime.api.compiled_options import Environment, HardwareAccelerator, Options
from tfemu.runtime.api.interpreter import Interpreter
from tfemu.runtime.api.runner import Runner
from tfemu.runtime.api.tensor_buffer import TensorBuffer
from tfemu.runtime.inference import infer_shapes

_UNNAMED_SIGNATURE = "<placeholder signature>"
_HOST_MEMORY = 1
_XNNPACK_FORCE_FP16 = 4


class CompiledModel:
    """Make one with `from_file` or `from_buffer`. Their `target` takes the place of the accelerator."""

    def __init__(
        self,
        model: Model,
        hardware_accel: HardwareAccelerator | None,
        environment: Environment | None,
        options: Options | None,
        target: TargetLike | None,
    ) -> None:
        if options is not None and hardware_accel is not None:
            raise InputError("pass either options or hardware_accel, not both")
        options = options or Options(hardware_accel or HardwareAccelerator.CPU)
        target = target or _target_for(options)
        placed = assess(infer_shapes(model), target).operators if target else []
        left = [each for each in placed if each.partition is None and each.subgraph in _entries(model)]
        if left and not options.hardware_accelerators & HardwareAccelerator.CPU:
            names = ", ".join(dict.fromkeys(each.name for each in left))
            raise Unsupported(f"some operators are not accelerated ({names}); add HardwareAccelerator.CPU")
        self._is_fully_accelerated = not left
        self._signatures = _signatures(model)
        self.environment = environment or Environment.create()
        threads = max(options.cpu_options.num_threads, 1)
        self._interpreter: Interpreter | None = Interpreter(
            model_content=model, num_threads=threads, target=target
        )

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        *,
        target: TargetLike | None = None,
    ) -> Self:
        return cls(read_model(model_path), hardware_accel, environment, options, target)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        *,
        target: TargetLike | None = None,
    ) -> Self:
        return cls(read_model(model_data), hardware_accel, environment, options, target)

    def close(self) -> None:
        self._interpreter = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def is_fully_accelerated(self) -> bool:
        return self._is_fully_accelerated

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_index(self, key: str) -> int:
        return next((index for index, each in enumerate(self._signatures) if each.key == key), -1)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {each.key: _names(each) for each in self._signatures}

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        return {"key": self._signature(index).key, **_names(self._signature(index))}

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        signature = self._signature(signature_key)
        return {name: self._details(signature, index) for name, index in signature.inputs.items()}

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        signature = self._signature(signature_key)
        return {name: self._details(signature, index) for name, index in signature.outputs.items()}

    def get_input_buffer_requirements(self, input_index: int, signature_index: int = 0) -> dict[str, Any]:
        signature = self._signature(signature_index)
        return _requirements(self._details(signature, _tensor(signature.inputs, input_index, "input")))

    def get_output_buffer_requirements(self, output_index: int, signature_index: int = 0) -> dict[str, Any]:
        signature = self._signature(signature_index)
        return _requirements(self._details(signature, _tensor(signature.outputs, output_index, "output")))

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        signature = self._signature(signature_key)
        return self._buffer(signature, _tensor(signature.inputs, input_name, "input"))

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        signature = self._signature(signature_key)
        return self._buffer(signature, _tensor(signature.outputs, output_name, "output"))

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        signature = self._signature(signature_index)
        return [self._buffer(signature, index) for index in signature.inputs.values()]

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        signature = self._signature(signature_index)
        return [self._buffer(signature, index) for index in signature.outputs.values()]

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        self._resize(self._signature(signature_index), input_index, dims, strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        self._resize(self._signature(signature_key), input_name, dims, strict)

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        signature = self._signature(signature_index)
        given, taken = (
            (len(input_buffers), len(output_buffers)),
            (len(signature.inputs), len(signature.outputs)),
        )
        if given != taken:
            raise RunError("the signature has {} inputs and {} outputs, not {} and {}".format(*taken, *given))
        inputs = dict(zip(signature.inputs, input_buffers, strict=True))
        self._run(signature, inputs, dict(zip(signature.outputs, output_buffers, strict=True)))

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        signature = self._signature(signature_key)
        if input_map.keys() != signature.inputs.keys():
            raise RunError(f"the signature takes the inputs {list(signature.inputs)}, not {list(input_map)}")
        self._run(signature, input_map, output_map)

    def _run(
        self, signature: Signature, inputs: Mapping[str, TensorBuffer], outputs: Mapping[str, TensorBuffer]
    ) -> None:
        runner = self._runner(signature)
        for name, index in signature.inputs.items():
            # As in LiteRT, a buffer of another shape resizes its input. A flat one only fills it.
            shape = inputs[name]._live().shape
            if len(shape) == len(runner.shape(index)) and shape != runner.shape(index):
                runner.resize(index, shape, strict=True)
        runner.allocate()
        for name, index in signature.inputs.items():
            shape, dtype = runner.shape(index), runner.subgraph.tensors[index].dtype
            runner.set(index, inputs[name]._start(prod(shape), dtype).reshape(shape))
        with within_memory():
            runner.run()
        for name, buffer in outputs.items():
            buffer.write(np.asarray(runner.get(_tensor(signature.outputs, name, "output"))))

    def _resize(self, signature: Signature, chosen: int | str, dims: Sequence[int], strict: bool) -> None:
        index = _tensor(signature.inputs, chosen, "input")
        self._runner(signature).resize(index, tuple(map(int, dims)), strict)

    def _signature(self, chosen: int | str) -> Signature:
        index = self.get_signature_index(chosen) if isinstance(chosen, str) else chosen
        if not 0 <= index < len(self._signatures):
            raise RunError(
                f"there is no signature {chosen!r}: the model has {list(self.get_signature_list())}"
            )
        return self._signatures[index]

    def _runner(self, signature: Signature) -> Runner:
        if self._interpreter is None:
            raise RunError("this CompiledModel has been closed")
        return self._interpreter._runner(signature.subgraph)

    def _details(self, signature: Signature, index: int) -> dict[str, Any]:
        runner = self._runner(signature)
        if index not in signature.inputs.values():
            runner.allocate()  # Only then does an output have the shape that follows from a resize.
        tensor = runner.subgraph.tensors[index]
        return {
            "name": tensor.name,
            "index": index,
            "dtype": tensor.dtype.name,
            "shape": list(runner.shape(index)),
        }

    def _buffer(self, signature: Signature, index: int) -> TensorBuffer:
        details = self._details(signature, index)
        return TensorBuffer(np.zeros(details["shape"], details["dtype"]))


def _target_for(options: Options) -> str | None:
    wanted = options.hardware_accelerators
    if wanted & HardwareAccelerator.NPU:
        advice = "name the NPU with target=, as in target='qualcomm'"
        if wanted == HardwareAccelerator.NPU:
            raise Unsupported(f"tfemu cannot tell which NPU is meant; {advice}")
        warnings.warn(f"HardwareAccelerator.NPU is ignored; {advice}", stacklevel=4)
    if wanted & HardwareAccelerator.GPU:
        return "gpu:precision=fp32" if options.gpu_options.enforce_f32 else "gpu"
    return (
        "xnnpack:precision=fp16" if (options.cpu_options.xnnpack_flags or 0) & _XNNPACK_FORCE_FP16 else None
    )


def _entries(model: Model) -> set[int]:
    return {signature.subgraph for signature in model.signatures} or {0}


def _signatures(model: Model) -> list[Signature]:
    """Unlike the Interpreter, this interface lists inputs and outputs in the subgraph's own order."""

    def in_order(tensors: Mapping[str, int], order: Sequence[int]) -> dict[str, int]:
        places = {index: place for place, index in reversed(list(enumerate(order)))}
        return dict(sorted(tensors.items(), key=lambda item: places.get(item[1], len(order))))

    def by_name(indices: Sequence[int]) -> dict[str, int]:
        named: dict[str, int] = {}
        for index in indices:
            name = main.tensors[index].name
            named[f"{name}:{len(named)}" if name in named else name] = index
        return named

    main = model.subgraphs[0]
    return [
        replace(
            each,
            inputs=in_order(each.inputs, model.subgraphs[each.subgraph].inputs),
            outputs=in_order(each.outputs, model.subgraphs[each.subgraph].outputs),
        )
        for each in model.signatures
    ] or [Signature(_UNNAMED_SIGNATURE, 0, by_name(main.inputs), by_name(main.outputs))]


def _names(signature: Signature) -> dict[str, list[str]]:
    return {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}


def _tensor(tensors: Mapping[str, int], chosen: int | str, side: str) -> int:
    choices: dict[int | str, int] = {**tensors} | dict(enumerate(tensors.values()))
    if chosen not in choices:
        raise RunError(f"there is no {side} {chosen!r}: the signature has {list(tensors)}")
    return choices[chosen]


def _requirements(details: Mapping[str, Any]) -> dict[str, Any]:
    size = prod(details["shape"]) * np.dtype(details["dtype"]).itemsize
    return {"buffer_size": size, "supported_types": [_HOST_MEMORY]}
