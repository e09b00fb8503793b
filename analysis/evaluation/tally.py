"""The totals of the samples so far. Their size does not depend on the number of samples."""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from tfemu.analysis.evaluation.classes import UNKNOWN
from tfemu.parsers.model import Array

SAMPLES_KEPT = 10
PROBLEMS_KEPT = 1000
_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}


class Outcome(NamedTuple):
    name: str
    true_class: int = UNKNOWN
    tops: list[list[int]] | None = None
    """Each side's best classes, if all ran."""
    error: float = 0
    unreadable: str = ""
    failure: str = ""
    details: dict[str, Any] | None = None
    """Its answers in words and the task's records, as plain JSON."""
    outputs: list[list[Array]] | None = None
    """The first side's for each step, if they are to be saved."""


@dataclass
class Tally:
    """Every field is plain JSON, because it is also what a resume file holds."""

    done: int = 0
    compared: int = 0
    classified: int = 0
    top1: list[int] = field(default_factory=lambda: [0, 0])
    top5: list[int] = field(default_factory=lambda: [0, 0])
    flips: int = 0
    errors: dict[str, int] = field(default_factory=dict)
    """How many samples have each error, to three digits."""
    worst: list[dict[str, Any]] = field(default_factory=list)
    flipped: list[dict[str, Any]] = field(default_factory=list)
    unreadable_count: int = 0
    unreadable: list[dict[str, str]] = field(default_factory=list)
    failed_count: int = 0
    failed: list[dict[str, str]] = field(default_factory=list)

    def add(self, outcome: Outcome) -> None:
        self.done += 1
        self.unreadable_count += bool(outcome.unreadable)
        self.failed_count += bool(outcome.failure)
        for reason, kept in (outcome.unreadable, self.unreadable), (outcome.failure, self.failed):
            if reason and len(kept) < PROBLEMS_KEPT:
                kept.append({"sample": outcome.name, "reason": reason})
        if outcome.tops is not None:
            self._add_result(outcome, outcome.tops)

    def _add_result(self, outcome: Outcome, tops: list[list[int]]) -> None:
        self.compared += 1
        key = f"{outcome.error:.3g}"
        self.errors[key] = self.errors.get(key, 0) + 1
        true_class = None if outcome.true_class == UNKNOWN else outcome.true_class
        answer, other = (top[0] if top else None for top in (tops[0], tops[-1]))
        row = {
            "sample": outcome.name,
            "error": outcome.error,
            "answer": answer,
            "against_answer": other,
            "true_class": true_class,
        }
        if outcome.error:
            self.worst = sorted([*self.worst, row], key=lambda each: -each["error"])[:SAMPLES_KEPT]
        if answer != other:
            self.flips += 1
            self.flipped = [*self.flipped, row][:SAMPLES_KEPT]
        if true_class is not None:
            self.classified += 1
            for side, top in enumerate(tops):
                self.top1[side] += top[0] == true_class
                self.top5[side] += true_class in top

    def percentiles(self) -> dict[str, float]:
        values = sorted(self.errors, key=float)
        reached = list(zip(accumulate(self.errors[value] for value in values), values, strict=True))
        return {
            name: next(float(value) for count, value in reached if count >= math.ceil(share * self.compared))
            for name, share in _PERCENTILES.items()
            if reached
        }
