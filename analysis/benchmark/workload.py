"""A model with its inputs, and the engines that are timed on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tfemu.errors import InputError
from tfemu.limits import Limit
from tfemu.parsers.content import stored_content
from tfemu.parsers.model import Array
from tfemu.parsers.reader import read_model
from tfemu.runtime.api.interpreter import Interpreter
from tfemu.runtime.fallback.litert import Kernels, open_litert
from tfemu.runtime.fallback.litert_model import FallbackJob, LiteRTModel

Backends: TypeAlias = tuple[str, ...]
Engine: TypeAlias = Backends | Kernels
"""tfemu with an order of backends, or a peer: LiteRT with one of its kernel sets."""
Inference: TypeAlias = Callable[[], None]


def engine_name(engine: Engine) -> str:
    return engine.label if isinstance(engine, Kernels) else ",".join(engine)


@dataclass(frozen=True)
class Workload:
    path: Path
    inputs: tuple[Array, ...]
    threads: int = 1
    target: str | None = None
    fallback: str = "auto"

    def start(self, engine: Engine) -> Inference:
        """Load the model and run it once. Return a call that sets inputs, invokes and gets outputs."""
        interpreter = self._litert(engine) if isinstance(engine, Kernels) else self._tfemu(engine)
        feeds = []
        for details, array in zip(interpreter.get_input_details(), self.inputs, strict=True):
            feeds.append((details["index"], array))
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
        interpreter.allocate_tensors()
        fetches = [details["index"] for details in interpreter.get_output_details()]

        def inference() -> None:
            for index, array in feeds:
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            for index in fetches:
                interpreter.get_tensor(index)

        inference()
        return inference

    def batched(self, size: int) -> "Workload":
        """Return the workload with each input that has axes repeated along the first."""
        if not any(array.ndim for array in self.inputs):
            raise InputError("no input has an axis to make a batch along")
        for array in self.inputs:
            Limit.TENSOR_BYTES.check(array.nbytes * size, f"a batch of {size}")
        inputs = tuple(np.repeat(array, size, axis=0) if array.ndim else array for array in self.inputs)
        return replace(self, inputs=inputs)

    def _tfemu(self, backends: Backends) -> Interpreter:
        return Interpreter(
            self.path, num_threads=self.threads, target=self.target, backends=backends, fallback=self.fallback
        )

    def _litert(self, kernels: Kernels) -> Any:
        """LiteRT aborts on some valid models, so it runs each in a child process first."""
        model = read_model(self.path)
        content, main = bytes(stored_content(model)), model.subgraphs[0]
        job = FallbackJob(0, dict(zip(main.inputs, self.inputs, strict=True)), main.outputs)
        LiteRTModel(content, kernels).prove(job, invoke=True)
        return open_litert(content, kernels, num_threads=self.threads)
