"""Runs the whole model beside the fixed one, as the application would, before anything is written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from tfemu.analysis.confirmation.values import cpu_outputs, seeded_inputs
from tfemu.analysis.fixing import samples
from tfemu.analysis.fixing.emulator import Running, entry_keys
from tfemu.delegate.rewrites.core.families import keeps_bits
from tfemu.delegate.rewrites.core.wires import RANDOM
from tfemu.delegate.rewrites.interface.change import main_key
from tfemu.delegate.rewrites.interface.duties import Application, Arrays, Duty, RunTail, perform
from tfemu.errors import Error
from tfemu.parsers.enums import TensorType
from tfemu.parsers.inputs.ports import Port, input_ports, output_ports
from tfemu.parsers.inputs.values import integer_range
from tfemu.parsers.model import Array, Model, Shape, Tensor

Call: TypeAlias = tuple[str | None, Arrays]
"""A signature's key, and its inputs by name."""

_STEPS_OF_STATE = 3
_GROWTH = 32
# Shares of an output's size. Rounding a value in the middle of a quantised model in the other direction
# moves the codes after it, much as another set of TFLite's kernels does.
_FLOAT_ERROR, _QUANTIZED_ERROR = 1e-4, 0.1
_NUDGE = 2.0**-8


@dataclass(frozen=True)
class Proof:
    runs: int = 0
    signatures: int = 0
    own_inputs: int = 0
    largest_error: float = 0.0
    """The largest difference in any output, as a share of that output's largest value."""
    failure: str | None = None
    not_run: str | None = None
    """Why the original model cannot be run whole."""


@dataclass(frozen=True)
class Claim:
    """That `new`, with the application's duties, computes what `old` does."""

    old: Model
    new: Model
    duties: Sequence[Duty] = ()
    rounds: bool = False


def prove(claim: Claim, own: Sequence[Call], seed: int) -> Proof:
    if any(op.name in RANDOM for each in claim.old.subgraphs for op in each.operators):
        return Proof(not_run="its results are random")
    proof, first_error = Proof(signatures=len(entry_keys(claim.old))), None
    old, new = _Old(claim), _New(claim)
    for label, calls in _series(claim, own, np.random.default_rng(seed)):
        try:
            expected = old.run(calls)
        except Error as error:
            first_error = first_error or str(error)
            continue
        try:
            got = new.run(calls)
        except Error as error:
            return replace(proof, failure=f"on {label}, the fixed model does not run: {error}")
        largest, failure = _Judge(claim, calls, expected, old).verdict(got)
        proof = replace(proof, runs=proof.runs + len(calls), largest_error=max(proof.largest_error, largest))
        proof = replace(proof, own_inputs=len(own)) if calls is own else proof
        if failure:
            return replace(proof, failure=f"on {label}, {failure}")
    if cpu_outputs(claim.new, seeded_inputs(claim.new)) is None and cpu_outputs(
        claim.old, seeded_inputs(claim.old)
    ):
        return replace(proof, failure="LiteRT runs the model, but not the fixed one")
    return proof if proof.runs else replace(proof, not_run=first_error)


def _has_state(model: Model) -> bool:
    tensors = (tensor for each in model.subgraphs for tensor in each.tensors)
    return any(tensor.is_variable or tensor.type == TensorType.RESOURCE for tensor in tensors)


class _Old:
    def __init__(self, claim: Claim) -> None:
        self.claim, self._is_stateful = claim, _has_state(claim.old)
        self._running: Running | None = None

    def run(self, calls: Sequence[Call]) -> list[Arrays]:
        running = self._start(self.claim.old)
        return [running.call(key, inputs) for key, inputs in calls]

    def _start(self, model: Model) -> Running:
        """Each series begins with fresh state, so that a run that fails leaves none behind."""
        if self._running is None or self._is_stateful:
            self._running = Running(model)
        return self._running


class _New(_Old):
    def run(self, calls: Sequence[Call]) -> list[Arrays]:
        running, duties = self._start(self.claim.new), self.claim.duties
        application, results = Application(_run_tail), []
        for key, inputs in calls:
            key = main_key(self.claim.old) if key is None and duties else key
            own = [duty for duty in duties if duty.signature == key]
            results.append(perform(own, application, partial(running.call, key), inputs))
        return results


def _run_tail(duty: RunTail, inputs: Arrays) -> Arrays:
    return Running(duty.tail).call(duty.tail.signatures[0].key, inputs)


def _series(
    claim: Claim, own: Sequence[Call], generator: np.random.Generator
) -> Iterator[tuple[str, Sequence[Call]]]:
    """Yield runs that follow each other, through every signature in turn."""
    keys, steps = entry_keys(claim.old), _STEPS_OF_STATE if _has_state(claim.old) else 1
    ports = {key: _ports_at_new_sizes(claim, key) for key in keys}

    def calls(
        draw: Callable[[Tensor, np.random.Generator], Array], resize: Callable[[Port], Shape] | None = None
    ) -> list[Call]:
        return [
            (
                key,
                {
                    port.name: draw(
                        replace(port.tensor, shape=resize(port)) if resize else port.tensor, generator
                    )
                    for port in ports[key]
                },
            )
            for key in keys * steps
        ]

    if own:
        yield "your inputs", own
    yield "seeded inputs", calls(samples.seeded)
    yield "seeded inputs", calls(samples.seeded)
    yield "extreme inputs", calls(samples.extreme)
    yield "the lowest inputs", calls(partial(samples.filled, high=False))
    yield "the highest inputs", calls(partial(samples.filled, high=True))
    if any(-1 in port.declared_shape for each in ports.values() for port in each):
        yield "inputs of another size", calls(samples.seeded, _grown)


def _ports_at_new_sizes(claim: Claim, key: str | None) -> list[Port]:
    """The fixed model may take only one of the sizes that the old one took."""
    new = {port.name: port.tensor for port in input_ports(claim.new, key)}
    return [
        replace(
            port,
            tensor=replace(
                port.tensor, shape=new[port.name].shape, shape_signature=new[port.name].shape_signature
            ),
        )
        for port in input_ports(claim.old, key)
    ]


def _grown(port: Port) -> Shape:
    sizes = zip(port.tensor.shape, port.declared_shape, strict=True)
    return tuple(
        size + (_GROWTH if axis else 1) if mark < 0 else size for axis, (size, mark) in enumerate(sizes)
    )


class _Judge:
    def __init__(self, claim: Claim, calls: Sequence[Call], expected: Sequence[Arrays], old: _Old) -> None:
        self.claim, self.calls, self.expected, self.old = claim, calls, expected, old
        tensors = [tensor for each in claim.old.subgraphs for tensor in each.tensors]
        self.is_quantized = any(tensor.quantization or tensor.block_quantization for tensor in tensors)
        self.must_be_identical = not claim.rounds and not _has_float_sums(claim.old)
        self._nudged: list[Arrays] | None = None

    def verdict(self, got: Sequence[Arrays]) -> tuple[float, str | None]:
        largest = 0.0
        for turn, (ours, theirs) in enumerate(zip(got, self.expected, strict=True)):
            zero_points = _zero_points(self.claim.old, self.calls[turn][0])
            for name, wanted in theirs.items():
                if name not in ours or (ours[name].shape, ours[name].dtype) != (wanted.shape, wanted.dtype):
                    return largest, f"output {name!r} has another shape or type"
                gaps = samples.gaps(ours[name], wanted)
                if gaps.any():
                    values = (
                        wanted.astype(np.float64) - zero_points.get(name, 0)
                        if wanted.dtype.kind in "fiub"
                        else np.ones(1)
                    )
                    share = float(gaps.max()) / (samples.peak_of(values) or 1)
                    largest = max(largest, share)
                    if not self._is_rounding(turn, name, gaps, values, name in zero_points):
                        return largest, f"output {name!r} is off by {share:.3g} of its largest value"
        return largest, None

    def _is_rounding(self, turn: int, name: str, gaps: Array, values: Array, is_coded: bool) -> bool:
        if self.must_be_identical:
            return False
        size = _root_mean_square(values[np.isfinite(values)])
        error = _root_mean_square(gaps)
        if error <= max(size * (_QUANTIZED_ERROR if self.is_quantized else _FLOAT_ERROR), is_coded):
            return True
        # Some outputs hang on a near tie or on a tiny variance. Those move as far when the input does.
        if self._nudged is None:
            try:
                self._nudged = self.old.run([(key, self._nudge(key, inputs)) for key, inputs in self.calls])
            except Error:
                return False
        nudged, wanted = self._nudged[turn][name], self.expected[turn][name]
        return nudged.shape == wanted.shape and error <= 2 * _root_mean_square(samples.gaps(nudged, wanted))

    def _nudge(self, key: str | None, inputs: Mapping[str, Array]) -> Arrays:
        """Move each input by about the error that the model's own arithmetic has."""
        generator, nudged = np.random.default_rng(0), dict(inputs)
        for port in input_ports(self.claim.old, key):
            values = inputs[port.name]
            signs = generator.integers(-1, 1, values.shape, endpoint=True)
            if values.dtype.kind == "f":
                step = (_NUDGE if self.is_quantized else _NUDGE**2) * (samples.peak_of(values) or 1)
                nudged[port.name] = np.asarray(values + signs * step, values.dtype)
            elif values.dtype.kind in "iu" and values.dtype.itemsize <= 2:
                nudged[port.name] = np.asarray(
                    np.clip(values + signs, *integer_range(port.tensor)), values.dtype
                )
        return nudged


def _has_float_sums(model: Model) -> bool:
    """tfemu adds their terms in an order that depends on the shapes, so their last bits can differ."""
    return any(
        not keeps_bits(operator.name)
        and any(subgraph.tensors[index].dtype.kind in "fc" for index in operator.outputs)
        for subgraph in model.subgraphs
        for operator in subgraph.operators
    )


def _zero_points(model: Model, key: str | None) -> dict[str, int]:
    ports = output_ports(model, key)
    return {
        port.name: each.zero_point
        for port in ports
        if (each := port.tensor.quantization) and port.tensor.dtype.kind != "f"
    }


def _root_mean_square(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.square(values).mean())) if values.size else 0.0
