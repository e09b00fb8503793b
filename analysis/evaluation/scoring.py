"""A task's metric for outputs that the caller computes, as a search over variants of one model does."""

from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfemu.analysis.evaluation.examples import Example
from tfemu.analysis.evaluation.setting import Data, Setting
from tfemu.analysis.evaluation.task import Figures, Record
from tfemu.errors import InputError
from tfemu.parsers.model import Array, Model
from tfemu.runtime.settings import Settings

__all__ = ["Data", "Example", "Metric", "Scorer"]

Results = Sequence[Sequence[Array] | Sequence[Sequence[Array]]]
"""For each example, its real outputs in the model's order, or a list of those for each step."""


class Metric(NamedTuple):
    name: str
    value: float
    """The higher, the better."""
    labelled: bool
    figures: Figures


class Scorer:
    def __init__(self, model: Model, data: Data, signature: str | None = None) -> None:
        self._setting = Setting(model, data, signature, Settings())
        self.task, self.count = self._setting.task.name, self._setting.dataset.count
        self.notes = self._setting.notes
        stream = self._setting.prepare.stream
        self.feedback = stream.feedback if stream else None
        """Which outputs become inputs between the steps of a sound."""
        self.problems: list[str] = []
        """One for each sample so far that could not be read, or that lacks the label which others have."""

    def examples(self, positions: Container[int] | None = None) -> Iterator[Example]:
        for item in self._setting.dataset.items(0):
            if positions is not None and item.position not in positions:
                continue
            try:
                example = self._setting.prepare(item)
            except InputError as error:
                self._remember(str(error))
                continue
            if item.unlabelled:
                self._remember(f"{item.name}: {item.unlabelled}")
            yield example

    def metric(
        self, examples: Sequence[Example], outputs: Results, reference: Results | None = None
    ) -> Metric:
        """Without labels, the reference's answers stand in for them."""
        task, answers = self._setting.task, self._answers(examples, outputs)
        records = list(self._judged(examples, answers))
        labelled = bool(records)
        if not labelled and reference is not None:
            triples = zip(answers, self._answers(examples, reference), examples, strict=True)
            records = [task.agree(*triple) for triple in triples]
        if not records:
            raise InputError("the task's metric needs labels, and no sample has one; see --truth")
        figures = task.figures(records)
        name, value = next(iter(figures.items()))
        if value is None:
            raise InputError(f"the samples have no {name}, since there is nothing to find in them")
        return Metric(name, value, labelled, figures)

    def _answers(self, examples: Sequence[Example], outputs: Results) -> list[Any]:
        steps: list[Any] = [[each] if isinstance(each[0], np.ndarray) else each for each in outputs]
        return [self._setting.task.read(*pair) for pair in zip(steps, examples, strict=True)]

    def _judged(self, examples: Sequence[Example], answers: Sequence[Any]) -> Iterator[Record]:
        for example, answer in zip(examples, answers, strict=True):
            try:
                if example.truth is not None:
                    yield self._setting.task.judge(answer, example)
            except InputError as error:
                self._remember(f"{example.name}: {error}")

    def _remember(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
