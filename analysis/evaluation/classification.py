"""Top-1 and top-5 accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfemu.analysis.evaluation.examples import Example
from tfemu.analysis.evaluation.running import Outputs
from tfemu.analysis.evaluation.task import Figures, Record, Task
from tfemu.analysis.results.calibration import Calibration
from tfemu.parsers.inputs.labels import Labels
from tfemu.parsers.model import Array

_TOP = 5


@dataclass(frozen=True, eq=False)
class Classification(Task):
    name = "classification"
    rating = "1 / rank"

    output: int
    labels: Labels
    calibration: Calibration | None
    pool: str
    """How the scores of a sound's steps become the clip's: mean, max or last."""
    threshold: float | None = None
    """For a single score, where the second class begins."""

    def read(self, outputs: Outputs, example: Example) -> Array:
        steps = np.array([each[self.output].ravel() for each in outputs], np.float64)
        if self.calibration:
            steps = np.array([self.calibration(scores, np.arange(len(scores))) for scores in steps])
        scores: Array = steps[-1] if self.pool == "last" else getattr(steps, self.pool)(axis=0)
        return scores if self.threshold is None else np.array([1 - scores[0], scores[0]])

    def top(self, scores: Array) -> list[int]:
        return list(map(int, self._ranked(scores)[:_TOP]))

    def judge(self, answer: Array, example: Example) -> Record:
        return self._record(answer, example.truth)

    def agree(self, answer: Array, other: Array, example: Example) -> Record:
        return self._record(answer, self.top(other)[0])

    def figures(self, records: Sequence[Record]) -> Figures:
        ratings = np.array([record["rating"] for record in records])
        return {"top1": float(np.mean(ratings == 1)), "top5": float(np.mean(ratings >= 1 / _TOP))}

    def describe(self, answer: Array) -> str:
        best = self.top(answer)[0]
        return f"{self.labels[best]} ({answer[best]:.3g})"

    def describe_truth(self, example: Example) -> str:
        return self.labels[example.truth]

    def _ranked(self, scores: Array) -> Array:
        """Of equal scores the first wins, as with argmax."""
        if self.threshold is not None:
            return np.array([1, 0] if scores[1] >= self.threshold else [0, 1])
        return np.argsort(-scores, kind="stable")

    def _record(self, scores: Array, true_class: int) -> Record:
        ranks = np.flatnonzero(self._ranked(scores) == true_class)
        return {"rating": 1 / (int(ranks[0]) + 1) if ranks.size else 0}
