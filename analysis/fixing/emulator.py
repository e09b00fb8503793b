"""Shapes and values, for the rewrites and the proof."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfemu.delegate.rewrites.core.loading import Inference
from tfemu.parsers.inputs.ports import input_ports, output_ports
from tfemu.parsers.model import Array, Model, Signature
from tfemu.runtime.api.interpreter import Interpreter
from tfemu.runtime.inference import survey_shapes


class ReferenceEmulator:
    def infer(self, model: Model, subgraph: int) -> Inference:
        surveyed = survey_shapes(model, subgraph, is_entry=True)
        static = {index for index, composition in surveyed.compositions.items() if not composition.eager}
        return Inference(
            {index: value.shape for index, value in surveyed.values.items()},
            frozenset(range(len(surveyed.subgraph.operators))) - static,
            frozenset(surveyed.errors),
        )

    def run(self, model: Model, inputs: Sequence[Array]) -> list[Array]:
        running = Running(model, fallback="none")
        names = [port.name for port in input_ports(model)]
        return list(running.call(None, dict(zip(names, inputs, strict=True))).values())


class Running:
    """A model with its state, called by signature and by the names of its ports.

    Each model here runs only a few times, so compiling it would cost more than it saves.
    """

    def __init__(self, model: Model, fallback: str = "auto") -> None:
        self.model = model
        # A signature of our own for each entry reaches every port, with or without a name.
        self._keys = {key: str(position) for position, key in enumerate(entry_keys(model))}
        signatures = tuple(_signature(model, key, own) for key, own in self._keys.items())
        with warnings.catch_warnings(action="ignore"):
            self._interpreter = Interpreter(
                model_content=replace(model, signatures=signatures), backends=["numpy"], fallback=fallback
            )

    def call(self, key: str | None, inputs: Mapping[str, Array]) -> dict[str, Array]:
        runner = self._interpreter.get_signature_runner(self._keys[key])
        ports = input_ports(self.model, key)
        return runner(**{str(position): inputs[port.name] for position, port in enumerate(ports)})


def entry_keys(model: Model) -> list[str | None]:
    """Return the key of each signature, and None for a main subgraph that has none."""
    keys: list[str | None] = [signature.key for signature in model.signatures]
    return keys if any(signature.subgraph == 0 for signature in model.signatures) else [None, *keys]


def _signature(model: Model, key: str | None, own_key: str) -> Signature:
    given = next((each for each in model.signatures if each.key == key), None)
    inputs = {str(position): port.index for position, port in enumerate(input_ports(model, key))}
    outputs = {port.name: port.index for port in output_ports(model, key)} | dict(
        given.outputs if given else {}
    )
    return Signature(own_key, given.subgraph if given else 0, inputs, outputs)
