"""From both sides' tensors to a result for each operator and output."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tfemu.analysis.comparison.exposing import covered, decoded_weights, results
from tfemu.analysis.comparison.frames import Call, Frames
from tfemu.analysis.comparison.metrics import measure
from tfemu.analysis.comparison.pairs import Pair, pair_up
from tfemu.analysis.comparison.real_numbers import errors_from_real_result
from tfemu.analysis.comparison.result import OperatorResult, Verdict
from tfemu.analysis.comparison.verdicts import Case, objection
from tfemu.delegate.overflows import overflow_cause
from tfemu.parsers.calls import called_subgraphs
from tfemu.parsers.constants import constant_array
from tfemu.parsers.model import Array, Model, Subgraph, Tensor
from tfemu.parsers.modules import composite_name, module_path

_TIMES_NEARER = 3
# Rounding alone leaves a code nearer than this to the real result.
_WRONG_STEPS = 0.9


@dataclass(frozen=True)
class Sides:
    """The tensors of both sides, by the first side's indices."""

    got: Frames
    expected: Frames
    twins: Mapping[int, Tensor] = field(default_factory=dict)
    """The expected tensors' own descriptions, if they are from another model."""

    def are_identical(self) -> bool:
        return self.got.keys() == self.expected.keys() and all(
            frame.keys() == self.expected[call].keys()
            and all(np.array_equal(array, self.expected[call][index]) for index, array in frame.items())
            for call, frame in self.got.items()
        )

    def pair(self, model: Model, number: int, index: int) -> tuple[Pair | None, str]:
        """Return a tensor's values from the calls in which the shapes agree, and any disagreement."""
        alike, conflict = {}, ""
        for call, frame in self.got.items():
            if call.subgraph == number and index in frame and index in self.expected.get(call, ()):
                got, expected = frame[index], self.expected[call][index]
                if got.shape == expected.shape:
                    alike[call] = got, expected
                else:
                    conflict = f"has shape {list(got.shape)}, where {list(expected.shape)} is expected"
        tensor = model.subgraphs[number].tensors[index]
        return pair_up(tensor, alike, self.twins.get(index)) if alike else None, conflict


@dataclass(frozen=True)
class Evidence:
    model: Model
    whole: Sides
    """Each side left to itself."""
    local: Sides
    """One side replayed on the other's tensors."""
    fed: Frames
    """Those tensors."""
    covers: Mapping[int, Sequence[frozenset[int]]]
    """What `covered` gives for the outermost subgraph, of which `fed` has only one span."""
    names: tuple[str, str] = ("", "")
    peers: Callable[[], Sequence[Sides]] = tuple
    """Other correct kernels against the replayed side, on the same tensors."""

    def operators(self, number: int, positions: Iterable[int]) -> Iterator[OperatorResult]:
        subgraph = self.model.subgraphs[number]
        known = next((frame for call, frame in self.fed.items() if call.subgraph == number), None)
        weights, covers = decoded_weights(subgraph), self.covers.get(number) or covered(subgraph, known or {})
        for index in positions:
            operator, outputs, span = subgraph.operators[index], results(subgraph, index), covers[index]
            row = OperatorResult(number, index, operator.name, calls=called_subgraphs(operator))
            row = replace(row, module=module_path(subgraph, operator), composite=composite_name(operator))
            judged = [self._judge(row, output, sorted(span)) for output in outputs]
            if checked := [each for each in judged if each.local or each.verdict is Verdict.SUSPECT]:
                yield max(checked, key=badness)
            elif known is None:
                yield replace(row, reason="its subgraph did not run, or cannot run apart from its caller")
            elif not outputs:
                yield replace(row, reason="it gives no values")
            elif weights.issuperset(outputs):
                yield replace(judged[0], reason="it only unpacks weights, which a side does not show")
            else:
                yield replace(judged[0], reason="a side lacks its output")

    def _judge(self, row: OperatorResult, output: int, span: Sequence[int]) -> OperatorResult:
        subgraph = self.model.subgraphs[row.subgraph]
        tensor = subgraph.tensors[output]
        pair, conflict = self.local.pair(self.model, row.subgraph, output)
        local = accumulated = measure(pair) if pair else None
        if self.whole is not self.local:
            overall, _ = self.whole.pair(self.model, row.subgraph, output)
            accumulated = measure(overall) if overall else None
        row = replace(
            row,
            tensor=output,
            name=tensor.name,
            type=tensor.type_name,
            local=local,
            accumulated=accumulated,
            covers=tuple(span) if len(span) > 1 and (pair or conflict) else (),
        )
        if conflict:
            return replace(row, verdict=Verdict.SUSPECT, reason=f"its result {conflict}")
        if not (pair and row.local):
            return row
        if not row.local.differing:
            return replace(row, verdict=Verdict.EXACT)
        if self.local.twins:  # Their suspects depend on what becomes of the outputs.
            return replace(row, verdict=Verdict.ROUNDING)
        operand = partial(self._operand, subgraph, list(pair.shapes))
        peer_errors = partial(self._peer_errors, row.subgraph, output)
        operators = [subgraph.operators[index] for index in span]
        case = Case(subgraph, operators[-1], operators, pair, row.local, operand, peer_errors)
        reason = objection(case)
        row = replace(row, verdict=Verdict.SUSPECT if reason else Verdict.ROUNDING, reason=reason)
        return self._arbitrated(row, case) if len(span) == 1 else row

    def _arbitrated(self, row: OperatorResult, case: Case) -> OperatorResult:
        """Say which side is right, if real numbers tell. Only a known overflow of codes clears the first."""
        is_codes = case.pair.is_integer
        cause = overflow_cause(case.subgraph, case.operator) if row.reason or is_codes else ""
        if not (row.reason or cause):
            return row
        errors = errors_from_real_result(case.subgraph, case.operator, case.pair, case.operand)
        is_wrong = errors and (row.reason or max(errors) > _WRONG_STEPS * case.pair.scale)
        if not (errors and is_wrong and max(errors) > _TIMES_NEARER * min(errors)):
            return (
                replace(row, reason=f"{row.reason}; TFLite can overflow here")
                if row.reason and cause
                else row
            )
        right, wrong = self.names if errors.got < errors.expected else self.names[::-1]
        if not cause:
            return replace(
                row,
                reason=f"{row.reason}; in real numbers, the result of {right} is nearer than that of {wrong}",
            )
        overflow = (
            f"there is an overflow in {wrong} at {row.label}, since {cause}; the result of {right} is right"
        )
        if is_codes and errors.got < errors.expected:
            return replace(row, verdict=Verdict.UNCHECKED, reason=overflow, oracle_overflows=True)
        return replace(row, verdict=Verdict.SUSPECT, reason=overflow.replace(f" at {row.label}", ""))

    def _operand(self, subgraph: Subgraph, calls: Sequence[Call], index: int) -> list[Array]:
        if subgraph.tensors[index].is_constant:
            return [constant_array(subgraph.tensors[index])]
        frames = (self.local.expected.get(call, {}) | self.fed[call] for call in calls)
        return [frame[index] for frame in frames if index in frame]

    def _peer_errors(self, number: int, index: int) -> list[float]:
        pairs = (peer.pair(self.model, number, index)[0] for peer in self.peers())
        return [measure(pair).rmse for pair in pairs if pair]


def badness(row: OperatorResult) -> tuple[float, ...]:
    is_suspect = row.verdict is Verdict.SUSPECT
    rank = is_suspect, row.oracle_overflows, row.verdict.rank
    return *rank, *(error.max_abs if error else 0 for error in (row.local, row.accumulated))
