"""A comparison over several steps: how the sides drift, and the operators of the steps examined."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from tfemu.analysis.comparison.result import Comparison
from tfemu.analysis.text import counted


@dataclass(frozen=True)
class StepResult:
    """Each side is left to its own state. The error is that of the worst output, in real units."""

    max_abs: float
    sqnr_db: float | None


@dataclass(frozen=True)
class TokenResult(StepResult):
    position: int
    """That of the token which was read. The prompt starts at 0."""
    got: int
    expected: int
    """Each side's choice for the next one. Both go on with the expected."""
    got_text: str | None
    expected_text: str | None
    divergence: float
    """Kullback and Leibler's, of the tested side's distribution from the other's, in nats."""


class Examined(NamedTuple):
    label: str
    position: int | None
    """The call's first token, or None if the comparison covers every step."""
    comparison: Comparison


@dataclass(frozen=True)
class StepwiseComparison:
    steps: Sequence[StepResult]
    examined: Sequence[Examined]
    """In the order of the run, up to the first that failed."""
    failures: tuple[str, ...] = ()
    """What is wrong with the drift."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def comparison(self) -> Comparison:
        """The last that was examined, with all that the others and the drift add to it."""
        parts = [each.comparison for each in self.examined]
        return replace(
            parts[-1],
            failures=parts[-1].failures + self.failures,
            notes=tuple(dict.fromkeys((*self.notes, *(note for part in parts for note in part.notes)))),
            warnings=tuple(
                dict.fromkeys((*self.warnings, *(line for part in parts for line in part.warnings)))
            ),
            caveats=parts[-1].caveats or parts[0].caveats,
        )

    @property
    def passed(self) -> bool:
        return self.comparison.passed

    @property
    def tokens(self) -> list[TokenResult]:
        return [step for step in self.steps if isinstance(step, TokenResult)]

    @property
    def drift(self) -> str:
        if not self.tokens:
            largest = max(step.max_abs for step in self.steps)
            return f"Over {counted(len(self.steps), 'step')}, the outputs are up to {largest:.3g} apart."
        figures = self._figures()
        flip = (
            ""
            if figures["first_disagreement"] is None
            else f", first not after token {figures['first_disagreement']}"
        )
        return (
            f"The top choices agree for {sum(each.got == each.expected for each in self.tokens):,} of "
            f"{counted(len(self.tokens), 'token')}{flip}. The divergence is {figures['mean_divergence']:.3g} "
            f"on average and {figures['max_divergence']:.3g} at most."
        )

    @property
    def summary(self) -> str:
        last, finding = self.examined[-1], self.comparison.summary
        if last.position is None:
            place = self._first_fault()
            return finding if place is None else f"{finding} It is worst in step {place['step'] + 1}."
        if not last.comparison.passed:
            return f"The first fault is at {last.label}. {finding}"
        if self.failures:
            return finding
        # An agreement in one call says nothing of the others.
        labels = " and ".join(each.label for each in self.examined)
        return f"The operators were examined at {labels}. " + (
            finding if self.comparison.caveats or self.comparison.twins else "None is suspect."
        )

    def to_dict(self) -> dict[str, Any]:
        return self.comparison.to_dict() | {
            "summary": self.summary,
            "steps": list(map(asdict, self.steps)),
            "examined": [each.label for each in self.examined],
            "first_fault": self._first_fault(),
            **(self._figures() if self.tokens else {}),
        }

    def _figures(self) -> dict[str, Any]:
        tokens = self.tokens
        return {
            "agreement": statistics.fmean(each.got == each.expected for each in tokens),
            "first_disagreement": next((each.position for each in tokens if each.got != each.expected), None),
            "mean_divergence": statistics.fmean(each.divergence for each in tokens),
            "max_divergence": max(each.divergence for each in tokens),
        }

    def _first_fault(self) -> dict[str, Any] | None:
        last = self.examined[-1]
        if (row := last.comparison.first_suspect) is None:
            return None
        step = row.local.worst.step if row.local and row.local.worst else 0
        place = {"step": step} if last.position is None else {"token": last.position}
        return place | {"subgraph": row.subgraph, "index": row.index, "op": row.op}
