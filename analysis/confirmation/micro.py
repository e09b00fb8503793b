"""Asks the real TFLite Micro, through its Python package, to load and run a model."""

import importlib
import importlib.util
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfemu.analysis.confirmation import values
from tfemu.analysis.confirmation.answer import Answer
from tfemu.analysis.confirmation.child import Attempt, Child
from tfemu.delegate.targets import Target
from tfemu.delegate.targets.micro.firmware import HOST, Firmware
from tfemu.delegate.targets.micro.memory import MicroMemory
from tfemu.errors import RunError
from tfemu.parsers.compiled import compiled_operators
from tfemu.parsers.model import Array, Model
from tfemu.parsers.shapes import with_stored_shapes
from tfemu.runtime.fallback.litert import Kernels

# Room for custom operators, and for kernels that write past a shape that is stored too small.
_SPARE_BYTES = 4 << 20
_MOST_LINES = 4


class MicroFailure(RunError):
    """The message is Micro's own explanation."""


def runtime() -> Any:
    return importlib.import_module("tflite_micro").runtime


MICRO = Child(runtime)
_LASTING = Child()


def missing() -> str | None:
    return (
        None
        if importlib.util.find_spec("tflite_micro")
        else "TFLite Micro is not installed: pip install 'tfemu[micro]'"
    )


def ask(model: Model, target: Target) -> Answer | None:
    """The package has only the reference kernels, and no driver for an NPU."""
    if target.options.get("kernels", "reference") != "reference" or compiled_operators(model):
        return None
    model = with_stored_shapes(model)
    inputs = values.seeded_inputs(model)
    attempt = run_once(model, inputs)
    # Micro's kernels descend from the reference ones. LiteRT's optimised kernels overflow in other places.
    expected = values.LITERT.attempt(
        values.run_litert, values.content_of(model), Kernels.REFERENCE, inputs
    ).result
    if attempt.result is None:
        # Random inputs may be invalid, as indices often are. Then LiteRT refuses them too.
        is_the_inputs = (
            expected is None and "failed to invoke" in attempt.log and "not supported" not in attempt.log
        )
        return None if is_the_inputs else Answer(explanation(attempt))
    if expected is None:
        return Answer()
    return Answer(wrong=values.how_wrong(model, attempt.result, expected), computed=True)


def run_once(model: Model, inputs: Sequence[Array]) -> Attempt[list[Array]]:
    outputs = len(model.subgraphs[0].outputs)
    return MICRO.attempt(_run_once, values.content_of(model), _arena_bytes(model), inputs, outputs)


def explanation(attempt: Attempt[Any]) -> str:
    """Micro prints the cause, and then raises an exception that says only that it failed."""
    lines = list(dict.fromkeys(filter(None, (line.strip().rstrip(".") for line in attempt.log.splitlines()))))
    return "; ".join(lines[-_MOST_LINES:]) or str(attempt.failure)


class MicroInterpreter:
    """A loaded model that keeps its state from run to run, in a child that it shares with the others."""

    _keys = itertools.count()
    _closed: list[int] = []  # noqa: RUF012 (shared on purpose: the next load frees them in the child)

    def __init__(self, model: Model) -> None:
        self._key, self._outputs = next(self._keys), len(model.subgraphs[0].outputs)
        closed, self._closed[:] = self._closed[:], []
        _result(_LASTING.attempt(_load, self._key, values.content_of(model), _arena_bytes(model), closed))
        weakref.finalize(self, self._closed.append, self._key)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        outputs: list[Array] = _result(_LASTING.attempt(_run_loaded, self._key, inputs, self._outputs))
        return outputs


def _result(attempt: Attempt[Any]) -> Any:
    if attempt.failure:
        raise MicroFailure(explanation(attempt))
    return attempt.result


def _arena_bytes(model: Model) -> int:
    return 2 * (MicroMemory(Firmware(core=HOST))(model).arena_bytes or 0) + _SPARE_BYTES


# What follows runs in the child.
_LOADED: dict[int, Any] = {}


def _load(key: int, content: bytes, arena_bytes: int, closed: Sequence[int]) -> None:
    for each in closed:
        _LOADED.pop(each, None)
    _LOADED[key] = runtime().Interpreter.from_bytes(content, arena_size=arena_bytes)


def _run_loaded(key: int, inputs: Sequence[Array], outputs: int) -> list[Array]:
    if key not in _LOADED:
        raise RuntimeError("it crashed earlier")
    interpreter = _LOADED[key]
    for position, array in enumerate(inputs):
        if array.size:
            interpreter.set_input(array, position)
    interpreter.invoke()
    return [np.array(interpreter.get_output(position)) for position in range(outputs)]


def _run_once(content: bytes, arena_bytes: int, inputs: Sequence[Array], outputs: int) -> list[Array]:
    _load(0, content, arena_bytes, ())
    return _run_loaded(0, inputs, outputs)
