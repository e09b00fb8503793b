"""Data sets, read one sample at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfemu.analysis.evaluation.classes import UNKNOWN, Classes
from tfemu.analysis.evaluation.truths import Truths
from tfemu.parsers.model import Array


class Item(NamedTuple):
    """A sample as it is stored. It holds the data itself, since a worker may be on another machine."""

    position: int
    name: str
    content: bytes | list[Array] | None
    problem: str = ""
    truth: object = None
    unlabelled: str = ""
    """Why it has no truth, if other samples have."""


class Answers(NamedTuple):
    """Where the right answers are, and how the task reads them."""

    given: Path | None = None
    classes: Classes | None = None
    find: Callable[[Path, Sequence[str], Path | None], Truths | None] | None = None
    are_masks: bool = False


class Dataset(ABC):
    def __init__(self, count: int, files: Sequence[str], root: Path) -> None:
        self.count, self._files, self._root = count, files, root
        self.true_classes: Array | None = None
        self.truth_files: Sequence[Path] = ()
        """Those of answers other than classes."""
        self.notes: list[str] = []

    @abstractmethod
    def items(self, start: int) -> Iterator[Item]: ...

    def files(self) -> list[Path]:
        return [*(self._root / name for name in self._files), *self.truth_files]

    def stamps(self) -> Iterator[object]:
        """Yield what changes when the data does."""
        for name, path in zip(
            [*self._files, *(path.name for path in self.truth_files)], self.files(), strict=True
        ):
            yield (name, path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else name

    def _class_of(self, position: int) -> int | None:
        number = UNKNOWN if self.true_classes is None else int(self.true_classes[position])
        return None if number == UNKNOWN else number
