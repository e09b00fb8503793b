"""A data set that is a folder of files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfemu.analysis.evaluation.classes import UNKNOWN, Classes
from tfemu.analysis.evaluation.datasets import Answers, Dataset, Item
from tfemu.analysis.evaluation.listing import SOUND_SUFFIXES
from tfemu.analysis.evaluation.truths import TruthFile
from tfemu.errors import InputError
from tfemu.parsers.inputs.arrays import read_file
from tfemu.parsers.model import Array

_NOT_SAMPLES = {".txt", ".md", ".json", ".csv", ".tsv", ".db", ".ini", ".xml", ".html", ""}


class Folder(Dataset):
    def __init__(self, path: Path, names: Sequence[str], answers: Answers) -> None:
        given, classes = answers.given, answers.classes
        names = [
            name
            for name in names
            if not (given and name.endswith(given.name) and _is_same(given, path / name))
        ]
        samples = [name for name in names if Path(name).suffix.lower() not in _NOT_SAMPLES]
        samples = samples or [name for name in names if name.lower().endswith((".csv", ".tsv"))]
        self._truths = (
            answers.find(path, samples, given) if answers.find and samples and not classes else None
        )
        taken = set(self._truths.files if self._truths else ())
        samples = [name for name in samples if path / name not in taken]
        if not samples:
            raise InputError(f"{path} holds no samples")
        super().__init__(len(samples), samples, path)
        if skipped := sorted(name for name in set(names) - set(samples) if path / name not in taken):
            self.notes.append(f"{len(skipped):,} of the files are not samples, such as {skipped[0]}")
        self._missing = ""
        if self._truths:
            self.truth_files, self._missing = self._truths.files, f"it is not among {self._truths.origin}"
            self.notes += [f"the labels are {self._truths.origin}", *self._truths.notes]
        elif classes and given:
            self.true_classes, self._missing = (
                classes.of_file(given, self.count, samples),
                f"{given} has no row for it",
            )
        elif classes:
            self.true_classes = self._classes_from_names(classes)
            self._missing = "" if self.true_classes is None else "it is in no class's subfolder"

    def _classes_from_names(self, classes: Classes) -> Array | None:
        folders = [name.rpartition("/")[0].partition("/")[0] for name in self._files]
        is_sound = all(Path(name).suffix.lower() in SOUND_SUFFIXES for name in self._files)
        if not any(folders):
            return classes.of_clip_names(self._files) if is_sound else None
        try:
            numbers = classes.of_folders([folder for folder in folders if folder], is_sound)
        except InputError as error:
            raise InputError(
                f"cannot take the subfolders of {self._root} as classes: {error}. "
                "If the model is no classifier, add --task embedding"
            ) from None
        return np.array([numbers.get(folder, UNKNOWN) for folder in folders], np.int32)

    def items(self, start: int) -> Iterator[Item]:
        for position in range(start, self.count):
            name = self._files[position]
            try:
                yield Item(position, name, read_file(self._root / name), "", *self._truth_of(position))
            except InputError as error:
                yield Item(position, name, None, str(error))

    def _truth_of(self, position: int) -> tuple[object, str]:
        truth = self._truths.found.get(self._files[position]) if self._truths else self._class_of(position)
        try:
            truth = TruthFile(str(truth), read_file(truth)) if isinstance(truth, Path) else truth
        except InputError as error:
            return None, str(error)
        return truth, self._missing if truth is None else ""


def _is_same(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)
