"""The risk table: one object for the terminal and for JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tfemu.analysis.text import counted
from tfemu.delegate.arithmetic import HALF_MAX, Arithmetic
from tfemu.runtime.settings import Site


@dataclass
class Weights:
    """How many of an operator's constants float16 cannot hold."""

    clamped: int = 0
    flushed: int = 0
    """Those that become zero."""
    subnormal: int = 0
    """Those that keep only some of their digits, and that hardware without subnormals makes zero too."""


@dataclass
class OperatorRisk:
    subgraph: int
    index: int
    op: str
    weights: Weights
    peak: float = 0
    """The largest finite magnitude that it reads or writes in float32, constants aside."""
    lost_integer: float | None = None
    """The largest whole number that float16 changes, if one of its tensors holds only whole numbers."""
    overflows: bool = False
    """Whether a value that it reads or writes is too large, in float32 or only in the float16 run."""
    added_error: float = 0
    """How much larger the error of its outputs is than that of its inputs, each as a share of the peak."""

    @property
    def site(self) -> Site:
        return self.subgraph, self.index

    @property
    def headroom(self) -> float | None:
        """How many times its values could grow before they overflow."""
        return HALF_MAX / self.peak if self.peak else None

    @property
    def risks(self) -> list[str]:
        found = {
            "overflows": self.overflows,
            f"float16 cannot hold the integer {self.lost_integer or 0:.0f}": self.lost_integer,
            f"{counted(self.weights.clamped, 'weight')} too large": self.weights.clamped,
            f"{counted(self.weights.flushed, 'weight')} flushed to zero": self.weights.flushed,
        }
        return [message for message, present in found.items() if present]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"headroom": self.headroom, "risks": self.risks}


@dataclass(frozen=True)
class Remedy:
    """The smallest set of operators found whose staying in float32 brings the outputs within tolerance."""

    sites: Sequence[Site]
    error: float
    is_minimal: bool
    """Whether the search ended by itself, so that no one operator can be left out."""


@dataclass(frozen=True)
class RiskTable:
    arithmetic: Arithmetic
    inputs: Sequence[str]
    operators: Sequence[OperatorRisk]
    error: float
    tolerance: float
    remedy: Remedy
    peaks: Mapping[Site, float]
    """The largest finite magnitude in float32, by subgraph and tensor."""

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    @property
    def first_overflow(self) -> OperatorRisk | None:
        return next((operator for operator in self.operators if operator.overflows), None)

    def to_dict(self) -> dict[str, Any]:
        first = self.first_overflow
        return {
            "schema": 1,
            "arithmetic": self.arithmetic.to_dict(),
            "preprocessing": list(self.inputs),
            "passed": self.passed,
            "error": self.error,
            "tolerance": self.tolerance,
            "first_overflow": first and {"subgraph": first.subgraph, "index": first.index, "op": first.op},
            "keep_in_float32": {
                "operators": [
                    {"subgraph": subgraph, "index": index} for subgraph, index in self.remedy.sites
                ],
                "error": self.remedy.error,
                "minimal": self.remedy.is_minimal,
            },
            "operators": [operator.to_dict() for operator in self.operators],
        }
