"""Running prepared inputs through an interpreter, ours or LiteRT's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfemu.parsers.inputs.ports import input_ports, output_ports
from tfemu.parsers.model import Array, Model


class Runner:
    """Takes arrays in the order of the inputs, and returns arrays in the order of the outputs."""

    def __init__(self, interpreter: Any, model: Model, signature: str | None = None) -> None:
        self._interpreter = interpreter
        self._signature = interpreter.get_signature_runner(signature) if signature else None
        self._shapes: list[tuple[int, ...]] | None = None
        self.inputs = input_ports(model, signature)
        self.outputs = output_ports(model, signature)

    def __call__(self, arrays: Sequence[Array], keeps_state: bool = False) -> list[Array]:
        interpreter = self._interpreter
        if self._shapes is not None and not keeps_state:
            # An LSTM would otherwise carry its state from one sample into the next.
            interpreter.reset_all_variables()
        previous, self._shapes = self._shapes, [array.shape for array in arrays]
        pairs = list(zip(self.inputs, arrays, strict=True))
        if self._signature is not None:
            named = self._signature(**{port.name: array for port, array in pairs})
            self.outputs = [port for port in self.outputs if port.name in named]
            return [np.asarray(named[port.name]) for port in self.outputs]
        if previous != self._shapes:
            self._allocate(previous or [port.tensor.shape for port in self.inputs], self._shapes)
        for port, array in pairs:
            interpreter.set_tensor(port.index, array)
        interpreter.invoke()
        return [np.asarray(interpreter.get_tensor(port.index)) for port in self.outputs]

    def _allocate(self, current: list[tuple[int, ...]], wanted: list[tuple[int, ...]]) -> None:
        for port, old, new in zip(self.inputs, current, wanted, strict=True):
            if old != new:
                self._interpreter.resize_tensor_input(port.index, list(new))
        self._interpreter.allocate_tensors()
