"""What a quantised model must reach, and how its outputs are scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from tfemu.errors import InputError
from tfemu.parsers.model import Array

Outputs: TypeAlias = Sequence[Sequence[Sequence[Array]]]
"""The real values of each output, for each step of each sample. Only a sound has several steps."""

_ROUNDING = 1e-9


class Metric(NamedTuple):
    name: str
    score: Callable[[Outputs], float]
    """Higher is better."""


class Accuracy(NamedTuple):
    cosines: tuple[float, ...]
    """For each sample, the lowest of any output."""
    metric: float | None = None
    drop: float | None = None

    @property
    def cosine(self) -> float:
        return min(self.cosines)

    @property
    def mean_cosine(self) -> float:
        return float(np.mean(self.cosines))

    def less_its_gap_to(self, other: "Accuracy") -> "Accuracy":
        """Return what a third set of kernels may give, if it differs as much as these two do."""
        gap = max(abs(a - b) for a, b in zip(self.cosines, other.cosines, strict=True))
        drop = None if self.drop is None or other.drop is None else self.drop + abs(self.drop - other.drop)
        return self._replace(cosines=tuple(each - gap for each in self.cosines), drop=drop)

    def to_dict(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in ("cosine", "mean_cosine", "metric", "drop")}


@dataclass(frozen=True)
class Goal:
    min_cosine: float | None = None
    max_drop: float | None = None

    def __post_init__(self) -> None:
        if self.min_cosine is None and self.max_drop is None:
            raise InputError("give a goal, such as --min-cosine 0.99 or --max-drop 0.01")
        if self.min_cosine is not None and not 0 <= self.min_cosine <= 1:
            raise InputError(f"--min-cosine takes a number from 0 to 1, not {self.min_cosine}")
        if self.max_drop is not None and not 0 <= self.max_drop < np.inf:
            raise InputError(f"--max-drop takes a number from 0, not {self.max_drop}")

    def shortfall(self, accuracy: Accuracy) -> float:
        """Return by how much the goal is missed. It is met at zero and below."""
        gaps = [] if self.min_cosine is None else [self.min_cosine - accuracy.cosine]
        if self.max_drop is not None and accuracy.drop is not None:
            gaps.append(accuracy.drop - self.max_drop)
        return max(gaps) - _ROUNDING


class Judge:
    def __init__(self, expected: Outputs, metric: Metric | None) -> None:
        self._expected, self._metric = expected, metric
        self.float_metric = metric.score(expected) if metric else None
        if metric and not np.isfinite(self.float_metric or 0):
            raise InputError(f"without labels the float model's {metric.name} is infinite; see --truth")

    def __call__(self, outputs: Outputs) -> Accuracy:
        cosines = list(map(_lowest_cosine, outputs, self._expected))
        accuracy = Accuracy(tuple(cosines))
        if self._metric is None or self.float_metric is None:
            return accuracy
        score = self._metric.score(outputs)
        return accuracy._replace(metric=score, drop=self.float_metric - score)


def _lowest_cosine(got: Sequence[Sequence[Array]], expected: Sequence[Sequence[Array]]) -> float:
    """An output's steps count as one signal, or a silent frame would decide."""

    def joined(steps: Sequence[Sequence[Array]]) -> list[Array]:
        return [np.concatenate([x.ravel() for x in output]) for output in zip(*steps, strict=True)]

    return min(map(cosine, joined(got), joined(expected)))


def cosine(got: Array, expected: Array) -> float:
    """Equal outputs have 1, even of zeros. Another shape, or an infinity or NaN of its own, gives 0."""
    if got.shape != expected.shape or expected.dtype.kind not in "biuf":
        return float(np.array_equal(got, expected))
    a, b = got.ravel().astype(np.float64), expected.ravel().astype(np.float64)
    finite = np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True) or not np.isfinite(a[finite]).all():
        return 0.0
    a, b = a[finite], b[finite]
    length = np.linalg.norm(a) * np.linalg.norm(b)
    return min(float(a @ b / length), 1.0) if length else float(np.array_equal(a, b))
