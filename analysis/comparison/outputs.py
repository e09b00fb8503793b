"""The verdict on each output: what is left of it in real units, whatever the operators' verdicts are."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tfemu.analysis.comparison.allowances import RUINED_SQNR_DB
from tfemu.analysis.comparison.judging import Sides
from tfemu.analysis.comparison.metrics import Metrics, measure
from tfemu.analysis.comparison.output_limits import Limits, step_of
from tfemu.analysis.comparison.pairing import converts
from tfemu.analysis.comparison.result import OperatorResult, OutputResult, Verdict
from tfemu.errors import InputError
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.inputs.values import quantization_of
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph
from tfemu.parsers.operators import facts_of

TWIN_LEAST_SQNR_DB = 10

_FUSION_LEAST_SQNR_DB = 60
_HARMLESS_PROBABILITY = 0.05
_TIMES_LOCAL_ERROR = 4
_COARSEST_PROBABILITY = 1 / 120
_CHOOSERS = ("ARG_M", "MULTINOMIAL", "NON_MAX_SUPPRESSION", "TFLite_Detection", "TOPK", "WHERE")
"""How the names of operators start that choose among values."""


def _passes_values_on(subgraph: Subgraph, operator: Operator) -> bool:
    facts = facts_of(operator.name)
    return (
        facts.moves_data or facts.selects or operator.code == "CONCATENATION" or converts(subgraph, operator)
    )


def shown_in(subgraph: Subgraph, tensors: Iterable[int]) -> set[int]:
    """Return these tensors, and those whose values reach them without any arithmetic."""
    found = set(tensors)
    for operator in reversed(subgraph.operators):
        if not found.isdisjoint(operator.outputs) and _passes_values_on(subgraph, operator):
            positions = facts_of(operator.name).data or range(len(operator.inputs))
            found.update(operator.inputs[n] for n in positions if n < len(operator.inputs))
    return found - {ABSENT}


def holds_probabilities(subgraph: Subgraph, index: int) -> bool:
    """Scores that are all near zero have little signal, and are right all the same."""
    sources = shown_in(subgraph, [index])
    writers = (op for op in subgraph.operators if not sources.isdisjoint(op.outputs))
    origins = {op.code for op in writers if not _passes_values_on(subgraph, op)}
    step = step_of(subgraph, index) or 0
    return bool(origins) and origins <= {"LOGISTIC", "SOFTMAX"} and step < _COARSEST_PROBABILITY


def _is_a_quantity(subgraph: Subgraph, index: int) -> bool:
    """One flipped choice changes an index or the order of boxes entirely, so their noise says nothing."""
    chosen: set[int] = set()
    for operator in subgraph.operators:
        if operator.name.startswith(_CHOOSERS) or not chosen.isdisjoint(operator.inputs):
            chosen.update(operator.outputs)
    tensor = subgraph.tensors[index]
    return index not in chosen and (tensor.dtype.kind in "fc" or quantization_of(tensor) is not None)


@dataclass(frozen=True)
class OutputJudge:
    model: Model
    number: int
    limits: Limits
    ends: Sides
    """From ordinary runs."""
    traced: Sides | None
    """From the runs that showed every tensor, if both sides made one of each."""

    @property
    def _subgraph(self) -> Subgraph:
        return self.model.subgraphs[self.number]

    def error(self, port: Port) -> Metrics | None:
        pair, _ = self.ends.pair(self.model, self.number, port.index)
        return measure(pair) if pair else None

    def is_lost(self, port: Port, error: Metrics | None, rows: Sequence[OperatorResult]) -> bool:
        if not (error and error.differing and _is_a_quantity(self._subgraph, port.index)):
            return False
        if not error.is_finite:
            return True
        if holds_probabilities(self._subgraph, port.index) and error.max_abs <= _HARMLESS_PROBABILITY:
            return False
        if self.ends.twins:
            return error.is_below(TWIN_LEAST_SQNR_DB)
        # A result near zero is all rounding, on which the verdict of the operator that made it stands.
        sources = shown_in(self._subgraph, [port.index])
        own = [
            row.local.max_abs
            for row in rows
            if row.local and row.subgraph == self.number and row.tensor in sources
        ]
        explained = _TIMES_LOCAL_ERROR * max([*own, step_of(self._subgraph, port.index) or 0])
        return error.is_below(RUINED_SQNR_DB) and error.max_abs > explained

    def judge(
        self, port: Port, error: Metrics | None, rows: Sequence[OperatorResult]
    ) -> tuple[OutputResult, list[str]]:
        """Return the output's result, and the failures that it causes."""
        complaints = list(self._complaints(port, error, rows))
        differs = bool(error and error.differing)
        if complaints or (differs and any(row.verdict is Verdict.SUSPECT for row in rows)):
            verdict = Verdict.SUSPECT
        elif not error or (differs and any(row.oracle_overflows for row in rows)):
            verdict = Verdict.UNCHECKED
        else:
            verdict = Verdict.ROUNDING if differs else Verdict.EXACT
        result = OutputResult(port.name, port.index, port.tensor.type_name, verdict, error)
        return result, [f"output {port.name!r} {complaint}" for complaint in complaints]

    def _complaints(self, port: Port, error: Metrics | None, rows: Sequence[OperatorResult]) -> Iterator[str]:
        pair, conflict = self.ends.pair(self.model, self.number, port.index)
        if conflict:
            yield conflict
        elif not pair and self.limits != Limits():
            raise InputError(f"the limits are on the outputs, and the dump lacks output {port}")
        if not (pair and error and error.differing):
            return
        yield from self.limits.broken(pair, step_of(self._subgraph, port.index))
        if any(row.verdict is Verdict.SUSPECT or row.oracle_overflows for row in rows):
            return
        if self._is_wrongly_fused(port, error):
            yield "differs only while operators may be fused, so a fusion is wrong"
        elif self.is_lost(port, error, rows):
            left = (
                "no signal" if error.sqnr_db is None else f"a signal-to-noise ratio of {error.sqnr_db:.1f} dB"
            )
            size = f"is up to {error.max_abs:.3g} off in values up to {error.peak:.3g}, which leaves {left}"
            yield size if error.is_finite else "has NaN or infinity on one side only"

    def _is_wrongly_fused(self, port: Port, error: Metrics) -> bool:
        is_noise = (error.max_steps or 2) <= 1 or (error.sqnr_db or 0) >= _FUSION_LEAST_SQNR_DB
        if self.traced is None or (is_noise and error.is_finite):
            return False
        apart, _ = self.traced.pair(self.model, self.number, port.index)
        return apart is not None and not measure(apart).differing
