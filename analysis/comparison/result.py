"""The result of a comparison. The terminal, JSON, CSV and HTML all show this one object."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tfemu.analysis.comparison.metrics import Metrics
from tfemu.analysis.text import site
from tfemu.parsers.modules import ModulePath


class Verdict(StrEnum):
    """From best to worst."""

    UNCHECKED = "unchecked"
    EXACT = "exact"
    ROUNDING = "rounding"
    SUSPECT = "suspect"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class OperatorResult:
    subgraph: int
    index: int
    op: str
    verdict: Verdict = Verdict.UNCHECKED
    reason: str = ""
    """Why it is suspect, or unchecked."""
    tensor: int | None = None
    """The output that the figures describe: of several, the worst."""
    name: str = ""
    type: str = ""
    local: Metrics | None = None
    accumulated: Metrics | None = None
    covers: tuple[int, ...] = ()
    """The operators whose work is in the local error, if a missing tensor makes them more than this one."""
    calls: tuple[int, ...] = ()
    engine: str | None = None
    layers: tuple[str, ...] = ()
    arithmetic: dict[str, Any] | None = None
    """With `engine` and `layers`, how tfemu ran it, if that is the side under test."""
    oracle_overflows: bool = False
    """Whether the other side overflowed here, while the side under test gave the mathematical result."""
    module: ModulePath | None = None
    composite: str | None = None

    @property
    def site(self) -> str:
        return site(self.subgraph, self.index)

    @property
    def label(self) -> str:
        return f"operator {self.index} ({self.op})" + (
            f" of subgraph {self.subgraph}" if self.subgraph else ""
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "verdict": self.verdict.value,
            "module": self.module and str(self.module),
            "local": self.local.to_dict() if self.local else {},
            "accumulated": self.accumulated.to_dict() if self.accumulated else {},
            **{key: list(getattr(self, key)) for key in ("covers", "calls", "layers")},
        }


@dataclass(frozen=True)
class OutputResult:
    name: str
    tensor: int
    type: str
    verdict: Verdict
    error: Metrics | None

    def to_dict(self) -> dict[str, Any]:
        figures = self.error.to_dict() if self.error else {}
        return {
            "name": self.name,
            "tensor": self.tensor,
            "type": self.type,
            "verdict": self.verdict.value,
        } | figures


@dataclass(frozen=True, repr=False)
class Comparison:
    side: str
    against: str
    outputs: tuple[OutputResult, ...] = ()
    operators: tuple[OperatorResult, ...] = ()
    failures: tuple[str, ...] = ()
    """What else fails the check: a crash, an overflow, a ruined output or a broken limit."""
    inputs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    twins: bool = False
    """Whether the sides are two models, so that every operator is expected to add error."""
    warnings: tuple[str, ...] = ()
    """What is known to be wrong with the model or on the target, whatever this run showed."""
    caveats: tuple[str, ...] = ()
    """Why an agreement of the sides would not hold for the device."""
    stale: str = ""
    """Why a dump's inner tensors were set aside."""

    def __repr__(self) -> str:
        return f"<Comparison of {self.side} against {self.against}. {self.summary}>"

    @property
    def suspects(self) -> list[OperatorResult]:
        return [operator for operator in self.operators if operator.verdict is Verdict.SUSPECT]

    @property
    def first_suspect(self) -> OperatorResult | None:
        """The earliest. A loop gives way to a suspect in its body."""
        suspects = self.suspects
        bodies = {number for operator in self.operators for number in operator.calls}
        first = min(suspects, key=lambda operator: operator.subgraph in bodies, default=None)
        while first and (inner := [operator for operator in suspects if operator.subgraph in first.calls]):
            first, suspects = inner[0], [operator for operator in suspects if operator is not inner[0]]
        return first

    @property
    def passed(self) -> bool:
        return not (self.suspects or self.failures)

    @property
    def ranked_operators(self) -> list[OperatorResult]:
        """From the lowest local signal-to-noise ratio. Those that add no error come last."""
        return sorted(self.operators, key=_local_ratio)

    @property
    def noisy_operators(self) -> list[OperatorResult]:
        """Those that add error, the worst first."""
        return [operator for operator in self.ranked_operators if _local_ratio(operator) < math.inf]

    @property
    def counts(self) -> dict[str, int]:
        return {verdict.value: sum(op.verdict is verdict for op in self.operators) for verdict in Verdict}

    @property
    def summary(self) -> str:
        return f"{self.stale[0].upper()}{self.stale[1:]}. {self._finding}" if self.stale else self._finding

    @property
    def _finding(self) -> str:
        if first := self.first_suspect:
            others = f", or one of the {len(first.covers) - 1} before it" if first.covers else ""
            return f"The first suspect is {first.label}{others}: {first.reason}."
        noisiest = next(iter(self.noisy_operators), None)
        blame = f" The most error is added by {noisiest.label}." if noisiest and self.twins else ""
        if self.failures:
            rest = " No operator is suspect." if self.operators else ""
            return f"The check failed: {self.failures[0]}.{rest}{blame}"
        if self.caveats:
            caveats = ", and ".join(self.caveats)
            return f"No operator is suspect here, but the device may differ: {caveats}.{blame}"
        if blame:
            return f"No operator is suspect.{blame}"
        if self.counts[Verdict.ROUNDING] or any(each.verdict is Verdict.ROUNDING for each in self.outputs):
            return "No operator is suspect: the sides differ only by rounding."
        if any(row.verdict is Verdict.UNCHECKED and row.tensor is not None for row in self.operators):
            return "The sides are equal to the bit, wherever both have a value."
        return "The sides are equal to the bit."

    def to_dict(self) -> dict[str, Any]:
        first = self.first_suspect
        return {
            "schema": 1,
            "side": self.side,
            "against": self.against,
            "preprocessing": list(self.inputs),
            "passed": self.passed,
            "summary": self.summary,
            "counts": self.counts,
            "first_suspect": first and _identity(first),
            "failures": list(self.failures),
            "notes": list(self.notes),
            "warnings": list(self.warnings),
            "caveats": list(self.caveats),
            "stale": self.stale or None,
            "outputs": [output.to_dict() for output in self.outputs],
            "operators": [operator.to_dict() for operator in self.operators],
            "ranking": [_identity(operator) for operator in self.noisy_operators],
        }


def _identity(operator: OperatorResult) -> dict[str, Any]:
    return {"subgraph": operator.subgraph, "index": operator.index, "op": operator.op}


def _local_ratio(operator: OperatorResult) -> float:
    """The ratio leaves out what is not finite, but a new infinity or NaN is the worst error of all."""
    if operator.local and not operator.local.is_finite:
        return -math.inf
    return math.inf if operator.local is None or operator.local.sqnr_db is None else operator.local.sqnr_db
