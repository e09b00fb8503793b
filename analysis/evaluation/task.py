"""What a model is for, and so how its answers are judged."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from tfemu.analysis.evaluation.examples import Example
from tfemu.analysis.evaluation.running import Outputs
from tfemu.analysis.evaluation.truths import Truths
from tfemu.analysis.results.findings import Recognition
from tfemu.errors import InputError
from tfemu.parsers.model import Array

Record = dict[str, Any]
"""What is kept of one sample, as plain JSON. Its `rating` is the higher, the better the answer."""
Figures = dict[str, float | None]
"""The first is the task's metric."""


class Task(ABC):
    """It holds no model and names no file, so that it can be sent to a worker."""

    name: ClassVar[str]
    rating: ClassVar[str]
    """The name of the figure that rates one sample."""
    best_rating: ClassVar[float] = 1

    def find_truths(self, root: Path, samples: Sequence[str], given: Path | None) -> Truths | None:
        if given:
            raise InputError(
                f"{given} cannot be used: no output of the model is a list of scores, boxes, mask or sound"
            )
        return None

    @abstractmethod
    def read(self, outputs: Outputs, example: Example) -> Any:
        """Return the answer in these real values."""

    def judge(self, answer: Any, example: Example) -> Record:
        """Hold an answer against the example's truth. `InputError` says why that does not fit."""
        raise InputError(f"there is no metric with labels for {self.name}")

    @abstractmethod
    def agree(self, answer: Any, other: Any, example: Example) -> Record:
        """Hold an answer against another side's, which stands in for the truth."""

    @abstractmethod
    def figures(self, records: Sequence[Record]) -> Figures: ...

    def describe(self, answer: Any) -> str:
        return ""

    def describe_truth(self, example: Example) -> str:
        return ""

    def finding(self, answer: Any) -> Recognition | None:
        """Return what can be drawn on the picture."""
        return None

    def true_finding(self, example: Example) -> Recognition | None:
        return None


def packed(array: Array, dtype: DTypeLike) -> str:
    return base64.b64encode(array.astype(np.dtype(dtype).newbyteorder("<")).tobytes()).decode()


def unpacked(text: str, dtype: DTypeLike) -> Array:
    return np.frombuffer(base64.b64decode(text), np.dtype(dtype).newbyteorder("<"))
