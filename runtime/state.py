"""What a model remembers from one run to the next."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfemu.delegate.graph import Spec
from tfemu.delegate.module import BufferKind, BufferName
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Array, Model
from tfemu.runtime.memory import new_array

_FLAGS = (BufferKind.ASSIGNED, BufferKind.CALLED)


@dataclass
class State:
    buffers: dict[BufferName, Array] = field(default_factory=dict)
    """Programs hold their addresses, so they are written in place."""
    objects: dict[Any, Any] = field(default_factory=dict)
    """What eager kernels keep, such as hash tables and random generators."""

    def buffer(self, name: BufferName, spec: Spec) -> Array:
        if name not in self.buffers:
            self.buffers[name] = new_array(spec)
        return self.buffers[name]

    def flag(self, kind: BufferKind, key: int) -> Array:
        return self.buffer(BufferName(kind, (key,)), Spec((), np.dtype(np.bool_)))

    def variable_tensors(self, model: Model, number: int) -> dict[int, Array]:
        return {
            i: self.buffer(BufferName(BufferKind.TENSOR, (number, i)), Spec(tensor.shape, tensor.dtype))
            for i, tensor in enumerate(model.subgraphs[number].tensors)
            if tensor.is_variable
        }

    def reset_variable_tensors(self, model: Model, number: int | None) -> None:
        """As in TFLite, int8 ones take their zero point, and all others zero."""
        for name, array in self.buffers.items():
            if name.kind is BufferKind.TENSOR and number in (None, name.key[0]):
                tensor = model.subgraphs[name.key[0]].tensors[name.key[1]]
                quantization = tensor.quantization if tensor.type == TensorType.INT8 else None
                zero_point = quantization.zero_point if quantization else 0
                array[...] = b"" if array.dtype.hasobject else np.int64(zero_point).astype(array.dtype)

    def forget_resources(self) -> None:
        self.objects.clear()
        for name, array in self.buffers.items():
            if name.kind in _FLAGS:
                array[...] = False
