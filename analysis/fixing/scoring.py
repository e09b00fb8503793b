"""How well a target takes a model or an operator. Less is better, and earlier fields matter more."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

from tfemu.delegate.placement import OperatorPlacement, Placement
from tfemu.delegate.targets import Finding
from tfemu.parsers.calls import called_subgraphs, reachable
from tfemu.parsers.constants import stored_bytes
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph
from tfemu.parsers.operators import count_macs
from tfemu.runtime.arena import Buffer, peak

# What starting an operator costs, in bytes moved. It makes fewer operators better where tensors are tiny.
_START_BYTES = 256


class Score(NamedTuple):
    failing: int
    """Operators that stop the model from running."""
    hazards: int
    """Warnings that the target computes an operator wrongly. Delegating more never makes up for one."""
    cpu_macs: int
    partitions: int
    cpu_bytes: int
    cautions: int
    """Warnings that float16 may be too narrow, which depends on the data."""
    peak_bytes: int
    moved_bytes: int

    @property
    def trouble(self) -> tuple[int, ...]:
        return self[:-2]


class Cost(NamedTuple):
    """One operator's part in the score, or the change that a rewrite makes to the sum of them."""

    failures: int = 0
    hazards: int = 0
    cpu_macs: int = 0
    refused: int = 0
    cautions: int = 0
    cpu_bytes: int = 0
    moved_bytes: int = 0

    @property
    def trouble(self) -> tuple[int, ...]:
        return self[:-1]

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(self, other, strict=True)))

    def minus(self, other: "Cost") -> "Cost":
        return Cost(*(a - b for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Standing:
    """What a target makes of one operator, apart from how it then partitions."""

    findings: tuple[Finding, ...]
    cost: Cost

    @property
    def rules(self) -> frozenset[str]:
        return frozenset(finding.rule for finding in self.findings)


def standings(model: Model, placement: Placement) -> list[list[Standing]]:
    """Return each operator's, by subgraph. A composite answers for the failures and hazards of its body."""

    @cache
    def of_subgraph(number: int) -> list[Standing]:
        subgraph, placed = model.subgraphs[number], placement.subgraphs[number]
        failures: dict[int, list[Finding]] = {}
        for failure in placed.failures:
            for index in failure.operators:
                failures.setdefault(index, []).append(failure.finding)
        found = []
        for operator, each in zip(subgraph.operators, placed.operators, strict=True):
            own = _standing(model, subgraph, operator, each, failures.get(each.index, []))
            bodies = called_subgraphs(operator) if operator.code == "STABLEHLO_COMPOSITE" else ()
            found.append(reduce(_with_inner, (inner for body in bodies for inner in of_subgraph(body)), own))
        return found

    return [of_subgraph(number) for number in range(len(model.subgraphs))]


def _standing(
    model: Model, subgraph: Subgraph, operator: Operator, placed: OperatorPlacement, failures: list[Finding]
) -> Standing:
    moved, refused = _moved_bytes(subgraph, operator), bool(placed.failed)
    cautions = sum(map(is_caution, placed.warnings))
    macs = macs_of(model, subgraph, operator) if refused else 0
    cost = Cost(
        bool(failures), len(placed.warnings) - cautions, macs, refused, cautions, moved * refused, moved
    )
    return Standing(tuple(dict.fromkeys([*placed.failed, *failures, *placed.warnings])), cost)


def _with_inner(composite: Standing, inner: Standing) -> Standing:
    grave = Cost(inner.cost.failures, inner.cost.hazards, cautions=inner.cost.cautions)
    if not any(grave):
        return composite
    return Standing(tuple(dict.fromkeys([*composite.findings, *inner.findings])), composite.cost.plus(grave))


def score(model: Model, placement: Placement) -> Score:
    """Score a model whose shapes are inferred."""
    placed = list(running_operators(model, placement))
    on_cpu = [(subgraph, operator) for subgraph, operator, each in placed if each.partition is None]
    warnings = [warning for each in placement.operators for warning in each.warnings]
    failing = {
        (each.subgraph, index) for each in placement.failures if each.fatal for index in each.operators
    }
    constants = {
        id(tensor.data): len(tensor.data)
        for each in model.subgraphs
        for tensor in each.tensors
        if tensor.data
    }
    return Score(
        failing=len(failing),
        hazards=sum(not is_caution(warning) for warning in warnings),
        cpu_macs=sum(macs_of(model, *each) for each in on_cpu),
        # To delegate nothing is not to have fewer partitions.
        partitions=sum(max(count, 1) for count in _partition_counts(placed)),
        cpu_bytes=sum(_moved_bytes(*each) for each in on_cpu),
        cautions=sum(map(is_caution, warnings)),
        peak_bytes=max(_peak_bytes(model.subgraphs[number]) for number in running_subgraphs(model)),
        moved_bytes=sum(_moved_bytes(subgraph, operator) for subgraph, operator, _ in placed)
        + sum(constants.values()),
    )


def is_caution(warning: Finding) -> bool:
    return warning.rule.startswith("fp16-")


def running_subgraphs(model: Model) -> list[int]:
    """Return the subgraphs that are placed in their own right, callers first. A composite's body is not."""
    entries = [0, *(signature.subgraph for signature in model.signatures)]
    return reachable(model, entries, lambda operator: operator.code != "STABLEHLO_COMPOSITE")


def running_operators(
    model: Model, placement: Placement
) -> Iterator[tuple[Subgraph, Operator, OperatorPlacement]]:
    for number in running_subgraphs(model):
        subgraph = model.subgraphs[number]
        for operator, placed in zip(subgraph.operators, placement.subgraphs[number].operators, strict=True):
            yield subgraph, operator, placed


def macs_of(model: Model, subgraph: Subgraph, operator: Operator) -> int:
    """A composite has those of its body."""

    @cache
    def of_body(number: int) -> int:
        return sum(of_operator(model.subgraphs[number], each) for each in model.subgraphs[number].operators)

    def of_operator(subgraph: Subgraph, operator: Operator) -> int:
        if operator.code == "STABLEHLO_COMPOSITE":
            return sum(map(of_body, called_subgraphs(operator)))
        return count_macs(subgraph, operator)

    return (
        of_operator(subgraph, operator)
        if operator.code == "STABLEHLO_COMPOSITE"
        else count_macs(subgraph, operator)
    )


def _partition_counts(placed: Iterable[tuple[Subgraph, Operator, OperatorPlacement]]) -> list[int]:
    partitions: dict[int, set[int | None]] = {}
    for _, _, each in placed:
        partitions.setdefault(each.subgraph, set()).add(each.partition)
    return [len(numbers - {None}) for numbers in partitions.values()]


def _bytes(subgraph: Subgraph, index: int) -> int:
    """Constants count for nothing, since a delegate takes them once."""
    if index == ABSENT or (tensor := subgraph.tensors[index]).is_constant:
        return 0
    return stored_bytes(tensor.type, tensor.size)


def _moved_bytes(subgraph: Subgraph, operator: Operator) -> int:
    return _START_BYTES + sum(_bytes(subgraph, index) for index in operator.inputs + operator.outputs)


def _peak_bytes(subgraph: Subgraph) -> int:
    first = dict.fromkeys(subgraph.inputs, 0)
    last = dict(first)
    for turn, operator in enumerate(subgraph.operators):
        for index in operator.inputs + operator.outputs:
            first.setdefault(index, turn)
            last[index] = turn
    last.update(dict.fromkeys(subgraph.outputs, len(subgraph.operators)))
    return peak([Buffer(_bytes(subgraph, index), turn, last[index]) for index, turn in first.items()])
