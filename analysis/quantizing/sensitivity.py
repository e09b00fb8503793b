"""How much each layer costs in accuracy: the outputs' error when it alone is quantised.

The float model runs operator by operator, with the quantised model's operator put in at one place. That needs
no further call of the quantizer, and only what lies after that place is computed again.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from tfemu.analysis.quantizing.layers import Layer, counterparts
from tfemu.errors import Error
from tfemu.parsers.enums import TensorType
from tfemu.parsers.extract import extract
from tfemu.parsers.inputs.values import real_values, store_real
from tfemu.parsers.model import ABSENT, Array, Model, Operator
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings

Values = dict[int, Array]

# The work for all probes, in multiply-accumulates: about half a minute. Calling an operator costs some too.
_BUDGET = 2e12
_WORK_OF_A_CALL = 3e6
_MOST_SAMPLES = 8
# An effect that goes through state is not followed, so a layer's own error always counts for a little.
_WEIGHT_OF_LOCAL_ERROR = 1e-6
_PLAIN = Settings(("numpy",))


class _Step:
    """One operator, of the float model or the quantised one, between the float model's tensors."""

    def __init__(self, model: Model, number: int, index: int, original: Operator) -> None:
        self._subgraph = model.subgraphs[number]
        operator = self._subgraph.operators[index]
        self._part = extract(model, number, [index], operator.outputs)
        standing_for = dict(zip(operator.inputs, original.inputs, strict=False))
        self._inputs, self._outputs = [standing_for[i] for i in self._part.inputs], original.outputs

    @cached_property
    def _session(self) -> Session:
        return Session(self._part.model, _PLAIN)

    def __call__(self, values: Mapping[int, Array]) -> Values:
        tensors, part = self._subgraph.tensors, self._part
        inputs = [
            x if x.dtype == tensors[own].dtype else store_real(x, tensors[own])[0]
            for own, x in zip(part.inputs, (values[index] for index in self._inputs), strict=True)
        ]
        self._session.reset()
        results = zip(self._outputs, part.outputs, self._session.call(0, inputs), strict=True)
        return {index: real_values(x, tensors[own]) for index, own, x in results}


class Prober:
    def __init__(self, model: Model, quantised: Model, number: int, layers: Sequence[Layer]) -> None:
        self._model, self._number, self._layers = model, number, layers
        self._subgraph = subgraph = model.subgraphs[number]
        self._quantised, self._places = quantised, counterparts(layers, quantised.subgraphs[number])
        self._exact: dict[int, _Step] = {}
        for index, operator in enumerate(subgraph.operators):
            kinds = {subgraph.tensors[i].type for i in operator.inputs + operator.outputs if i != ABSENT}
            if operator.outputs and TensorType.RESOURCE not in kinds:
                self._exact[index] = _Step(model, number, index, operator)

    def values(self, inputs: Sequence[Array]) -> Values:
        """Return the float model's tensors, other than its constants."""
        subgraph = self._subgraph
        values = dict(zip(subgraph.inputs, inputs, strict=True))
        if len(self._exact) == len(subgraph.operators):
            for step in self._exact.values():
                values |= step(values)
            return values
        session = Session(self._model, Settings(("numpy",), preserve_all_tensors=True))
        session.call(self._number, inputs)
        tensors = session.link(self._number, [x.shape for x in inputs]).tensors
        return values | {i: tensors[i].copy() for each in subgraph.operators for i in each.outputs}

    def sensitivities(
        self,
        candidates: Sequence[Layer],
        samples: Sequence[Sequence[Array]],
        progress: Callable[[int, int], None],
    ) -> dict[int, float]:
        """Return each candidate's squared error at the outputs, as a share of their energy.

        If there are too many to probe alone, those with one role are probed together, and share the error
        half equally and half by their own errors.
        """
        runs = int(_BUDGET / sum(layer.work + _WORK_OF_A_CALL for layer in self._layers))
        is_alone = 2 * len(candidates) <= runs
        roles: dict[object, list[int]] = {}
        for layer in candidates:
            if layer.index in self._exact and layer.index in self._places:
                roles.setdefault(layer.index if is_alone else layer.role, []).append(layer.index)
        samples = samples[: min(max(runs // max(len(roles), 1), 1), _MOST_SAMPLES)]
        found = dict.fromkeys((layer.index for layer in candidates), 0.0)
        for turn, inputs in enumerate(samples):
            values = self.values(inputs)
            for position, group in enumerate(roles.values()):
                progress(turn * len(roles) + position, len(samples) * len(roles))
                steps = {index: self._quantised_step(index) for index in group}
                error, own = self._probe(steps, values), [_own_error(each, values) for each in steps.values()]
                for index, local in zip(group, own, strict=True):
                    share = (1 / len(group) + (local / sum(own) if local else 0)) / 2
                    found[index] += (error * share + _WEIGHT_OF_LOCAL_ERROR * local) / len(samples)
        return found

    def _quantised_step(self, index: int) -> _Step:
        return _Step(self._quantised, self._number, self._places[index], self._subgraph.operators[index])

    def _probe(self, group: Mapping[int, _Step], exact: Values) -> float:
        values, changed = dict(exact), set[int]()
        with suppress(Error):  # Rounding has made a divisor zero, say, which is as bad as it gets.
            for index, step in self._exact.items():
                if index in group or not changed.isdisjoint(self._subgraph.operators[index].inputs):
                    results = group.get(index, step)(values)
                    values |= results
                    changed.update(results)
            return max((_noise(values[i], exact[i]) for i in self._subgraph.outputs), default=0.0)
        return 1.0


def _own_error(step: _Step, exact: Values) -> float:
    with suppress(Error):
        return max(_noise(x, exact[index], by_rows=True) for index, x in step(exact).items())
    return 1.0


def _noise(got: Array, exact: Array, by_rows: bool = False) -> float:
    """Return the error's energy over the signal's, at most 1. By rows, no huge token hides the others."""
    if got.shape != exact.shape or exact.dtype.kind not in "biuf" or not exact.size:
        return float(not np.array_equal(got, exact))
    shape = (-1, exact.shape[-1] if by_rows and exact.ndim else exact.size)
    with np.errstate(all="ignore"):
        signal = exact.reshape(shape).astype(np.float64)
        error = np.where(got.reshape(shape) == signal, 0, got.reshape(shape) - signal)
        noise, energy = (np.einsum("ij,ij->i", x, x) for x in (error, signal))
        return float(np.where(noise == 0, 0, np.fmin(noise / energy, 1)).mean())
