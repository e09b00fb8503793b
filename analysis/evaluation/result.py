"""The result for a data set. The terminal, JSON, CSV and HTML all show this one object."""

from dataclasses import dataclass, replace
from typing import Any

from tfemu.analysis.evaluation.layers import ranked
from tfemu.analysis.evaluation.progress import Progress
from tfemu.analysis.evaluation.tally import PROBLEMS_KEPT, SAMPLES_KEPT, Tally
from tfemu.analysis.evaluation.task import Figures, Task
from tfemu.analysis.text import counted

RATED = ("side", "against", "agreement")
"""Each side against the labels, and the first against the second."""


@dataclass(frozen=True)
class SampleResult:
    position: int
    sample: str
    error: float | None
    answers: list[str]
    truth: str
    ratings: dict[str, float]
    problem: str
    unlabelled: str

    def to_dict(self) -> dict[str, Any]:
        answers = dict(zip(("answer", "against_answer"), self.answers, strict=False))
        return {
            "sample": self.sample,
            **answers,
            "truth": self.truth or None,
            "ratings": self.ratings,
            "error": self.error,
        }


@dataclass(frozen=True)
class Evaluation:
    task: Task
    tally: Tally
    samples: list[SampleResult]
    metrics: dict[str, Figures]
    layers: list[dict[str, Any]]
    side: str
    against: str | None
    has_answers: bool
    has_layers: bool
    inputs: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, progress: Progress, task: Task, **facts: Any) -> "Evaluation":
        rows, tally, is_compared = progress.own_rows(), progress.tally, facts["against"] is not None
        records = {
            key: [row["records"][key] for row in rows if key in row.get("records", ())] for key in RATED
        }
        metrics = {key: task.figures(each) for key, each in records.items() if each}
        samples = [
            _sample(position, row, is_compared) for position, row in enumerate(rows, progress.first_row)
        ]
        result = cls(task, tally, samples, metrics, ranked(progress.layers), **facts)
        warnings = list(result.warnings)
        if progress.first_row:
            warnings.append(
                f"the resume file has only totals for the first {progress.first_row:,} samples, "
                "so they count for accuracy, flips and errors, and not for other figures or layers"
            )
            metrics = result.accuracy | {
                key: each for key, each in metrics.items() if key not in result.accuracy
            }
        if progress.layer_problem:
            warnings.append(f"some samples do not count for the ranking of layers: {progress.layer_problem}")
        return replace(result, metrics=metrics, warnings=tuple(warnings))

    @property
    def passed(self) -> bool:
        return not self.tally.failed_count

    @property
    def heading(self) -> str:
        sides = f"{self.side} against {self.against}" if self.against else self.side
        labelled = f", {self.labelled:,} with labels" if self.labelled else " without labels"
        return f"{sides}, on {counted(self.tally.compared, 'sample')}{labelled}"

    @property
    def accuracy(self) -> dict[str, Figures]:
        tally, keys = self.tally, RATED[: 2 if self.against else 1]
        return {
            key: {"top1": top1 / tally.classified, "top5": top5 / tally.classified}
            for key, top1, top5 in zip(keys, tally.top1, tally.top5, strict=False)
            if tally.classified
        }

    @property
    def labelled(self) -> int:
        return self.tally.classified or sum("side" in each.ratings for each in self.samples)

    @property
    def unlabelled(self) -> list[dict[str, str]]:
        """The samples that ran, and lack the label that others have."""
        return [
            {"sample": each.sample, "reason": each.unlabelled} for each in self.samples if each.unlabelled
        ]

    @property
    def rated_by(self) -> str:
        return "agreement" if self.against else "side"

    @property
    def lowest(self) -> list[SampleResult]:
        """The worst by the task's own rating, and of those that it rates alike, by the largest error."""
        key = self.rated_by
        rated = (each for each in self.samples if key in each.ratings)
        flawed = [each for each in rated if each.error or each.ratings[key] < self.task.best_rating]
        return sorted(flawed, key=lambda each: (each.ratings[key], -(each.error or 0)))[:SAMPLES_KEPT]

    def to_dict(self) -> dict[str, Any]:
        tally, unlabelled = self.tally, self.unlabelled
        data = {
            "schema": 1,
            "side": self.side,
            "against": self.against,
            "task": self.task.name,
            "preprocessing": list(self.inputs),
            "passed": self.passed,
            "notes": list(self.notes),
            "warnings": list(self.warnings),
            "samples": tally.compared,
            "classified": tally.classified,
            "labelled": self.labelled,
            "accuracy": self.accuracy or None,
            "metrics": {key: self.metrics.get(key) for key in RATED},
            "lowest": [each.to_dict() for each in self.lowest],
            **{
                key: getattr(tally, key)
                for key in ("unreadable_count", "unreadable", "failed_count", "failed")
            },
            "unlabelled_count": len(unlabelled),
            "unlabelled": unlabelled[:PROBLEMS_KEPT],
        }
        if not self.against:
            return data | {"results": [each.to_dict() for each in self.samples if each.answers]}
        return data | {
            "flips": tally.flips if self.has_answers else None,
            "error_percentiles": tally.percentiles(),
            "worst": tally.worst,
            "flipped": tally.flipped,
            "ranking": self.layers if self.has_layers else None,
        }


def _sample(position: int, row: dict[str, Any], is_compared: bool) -> SampleResult:
    return SampleResult(
        position,
        row["sample"],
        row["error"] if is_compared and "answers" in row else None,
        row.get("answers", []),
        row.get("truth", ""),
        {key: record["rating"] for key, record in row.get("records", {}).items()},
        row.get("problem", ""),
        row.get("unlabelled", ""),
    )
