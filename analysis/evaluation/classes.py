"""The true class of each sample, however the data set writes it."""

import csv
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from tfemu.errors import InputError
from tfemu.parsers.inputs.arrays import NPY_MAGIC, read_file, read_npy
from tfemu.parsers.inputs.labels import Labels
from tfemu.parsers.inputs.text import decode
from tfemu.parsers.model import Array

UNKNOWN = -1
_KEYWORD_NOISE = {"noise", "background noise"}
_CLASS_TITLE = re.compile(r"(true )?(class|label|category|target)( (id|index|name))?")


class Classes:
    """Turns a class's name or number into its position in the model's scores."""

    def __init__(self, count: int, labels: Labels | None) -> None:
        self.count, self._labels = count, labels
        self.notes: list[str] = []
        self._by_name: dict[str, set[int]] = defaultdict(set)
        for number, name in labels.names.items() if labels else ():
            self._by_name[_plain(name)].add(number)
        self._by_synonym: dict[str, set[int]] = defaultdict(set)
        for number, name in labels.names.items() if labels else ():
            for synonym in (*name.split(","), *re.findall(r"^n\d{8}", name)):
                self._by_synonym[_plain(synonym)].add(number)

    def find(self, text: str) -> int | None:
        numbers = self._by_name.get(_plain(text)) or self._by_synonym.get(_plain(text))
        if numbers and len(numbers) > 1:
            raise InputError(f"the class {text!r} may be any of {sorted(numbers)}; use its number")
        if numbers:
            return min(numbers)
        whole = re.fullmatch(r"(\d{1,9})(\.0*)?(e\+00)?", text.strip().lower(), re.ASCII)
        return int(whole[1]) if whole and int(whole[1]) < self.count else None

    def number(self, text: str) -> int:
        if (found := self.find(text)) is None:
            names = f"a name from {self._labels.origin}" if self._labels else "a name from --labels"
            raise InputError(f"the class {text!r} is neither a number below {self.count:,} nor {names}")
        return found

    def of_folders(self, folders: Sequence[str], is_sound: bool) -> dict[str, int]:
        ordered = sorted(set(folders))
        if self._labels is None and len(ordered) == self.count and None in map(self.find, ordered):
            self.notes.append(
                "true classes are the subfolders in alphabetical order, a guess that --labels replaces"
            )
            return {name: n for n, name in enumerate(ordered)}
        self.notes.append("true classes are the names of the subfolders")
        others = {name: self._keyword(name) for name in ordered if is_sound and self.find(name) is None}
        for stand_in in sorted(set(filter(None, others.values()))):
            names = ", ".join(name for name in others if others[name] == stand_in)
            self.notes.append(f"{names}: not among the labels, and so counted as {stand_in}")
        return {name: self.number(others.get(name) or name) for name in ordered}

    def of_clip_names(self, names: Sequence[str]) -> Array | None:
        """Take yes_01.wav as a yes, if every name starts with a label."""
        words = [re.split(r"[\W_\d]", PurePosixPath(name).stem)[0] for name in names]
        labels = [
            self._keyword(word) if _plain(word) in _KEYWORD_NOISE and self.find(word) is None else word
            for word in words
        ]
        numbers = [self.find(label) if label else None for label in labels]
        if None in numbers:
            return None
        noise = ", with noise counted as silence" if labels != words else ""
        self.notes.append(f"true classes are the first words of the files' names{noise}")
        return np.array(numbers, np.int32)

    def _keyword(self, name: str) -> str | None:
        """In Speech Commands and the models trained on it, noise is silence and other words are unknown."""
        meant = "silence" if _plain(name) in _KEYWORD_NOISE else "unknown"
        return meant if self.find(meant) is not None else None

    def of_array(self, array: Array, samples: int) -> Array:
        if array.ndim == 2 and array.shape[1] == self.count:
            array = array.argmax(axis=1)
        if array.size != samples:
            raise InputError(f"it has {array.size:,} classes for {samples:,} samples")
        values, positions = np.unique(array.ravel(), return_inverse=True)
        if array.dtype.kind in "SU":
            return np.array([self.number(text) for text in values.astype(str).tolist()])[positions]
        if strays := [value for value in values.tolist() if value not in range(self.count)]:
            raise InputError(f"it has the class {strays[0]}, and the model's go from 0 to {self.count - 1}")
        return array.ravel().astype(np.int32)

    def of_file(self, path: Path, samples: int, names: Sequence[str] = ()) -> Array:
        """Read an array, one class on each line, or rows of a file's name and its class."""
        data = read_file(path)
        try:
            if data.startswith(NPY_MAGIC):
                return self.of_array(read_npy(data), samples)
            lines = [line.strip() for line in decode(data).splitlines() if line.strip(" \t,;")]
            if (found := self._of_rows(path, lines, names)) is not None:
                return found
            if len(lines) == 1 < samples:
                lines = re.split(r"[\s,;]+", lines[0].strip("[],; "))
            cells = [line.strip('",; ') for line in lines]
            while len(cells) > samples and self.find(cells[0]) is None:
                del cells[0]  # A title or a header.
            return self.of_array(np.array(cells, str), samples)
        except (InputError, csv.Error) as error:
            raise InputError(f"cannot use the classes in {path}: {error}") from None

    def _of_rows(self, path: Path, lines: Sequence[str], names: Sequence[str]) -> Array | None:
        places: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(map(PurePosixPath, names)):
            for alias in {str(name), name.name, name.stem}:
                places[alias.casefold()].append(position)
        found = np.full(len(names), UNKNOWN, np.int32)
        headed: int | None = None
        strays, suffixes = [], tuple({PurePosixPath(name).suffix.casefold() for name in names} - {""})
        for line in lines:
            cells = _cells(line, places)
            matches = [_samples_named(cell, places) for cell in cells]
            column = _file_column(cells, matches, headed)
            if column is None:
                if (found != UNKNOWN).any() or any(suffix in line.casefold() for suffix in suffixes):
                    strays.append(line)
                elif len(cells) > 1 and headed is None:
                    headed = _class_column(cells)
                continue
            file, (sample, *others) = cells[column], matches[column]
            if others:
                raise InputError(f"{file!r} may be {names[sample]} or {names[others[0]]}")
            beside = column + 1 if any(cells[column + 1 :]) or column == 0 else column - 1
            number = self.number(dict(enumerate(cells)).get(beside if headed is None else headed, ""))
            if found[sample] not in (UNKNOWN, number):
                raise InputError(f"it gives {file!r} two classes")
            found[sample] = number
        if strays and (found == UNKNOWN).all():
            raise InputError(
                f"no row has a sample's name and a class: it has {strays[0]!r}, "
                f"and the first sample is {names[0]}"
            )
        if strays:
            self.notes.append(
                f"{len(strays):,} of the rows of {path} lack a sample's name or a class, "
                f"such as {strays[0]!r}"
            )
        return found if (found != UNKNOWN).any() else None


def _samples_named(cell: str, places: Mapping[str, list[int]]) -> list[int]:
    path = PurePosixPath(cell.replace("\\", "/").casefold())
    return places.get(str(path)) or places.get(path.name) or []


def _file_column(cells: Sequence[str], matches: Sequence[list[int]], class_column: int | None) -> int | None:
    """A row number may pass for a file's stem, as 7 for 7.png, so a name with its suffix comes first."""
    columns = [at for at, samples in enumerate(matches) if samples and at != class_column and len(cells) > 1]
    return min(columns, key=lambda at: "." not in cells[at], default=None)


def _class_column(header: Sequence[str]) -> int | None:
    return next((at for at, title in enumerate(header) if _CLASS_TITLE.fullmatch(_plain(title))), None)


def _cells(line: str, places: Mapping[str, list[int]]) -> list[str]:
    """A class's name may hold any delimiter, so the right one is that which sets a sample's name apart."""
    splits = [
        [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        for delimiter in "\t;,"
        if delimiter in line
    ]
    before = re.fullmatch(r"(.+\.\w{2,4})\s+(.+)", line)
    splits.append(list(before.groups()) if before else line.split(maxsplit=1))
    named = (
        (cells, cell) for cells in splits for cell in cells if len(cells) > 1 and _samples_named(cell, places)
    )
    return min(named, key=lambda each: "." not in each[1], default=(splits[0], ""))[0]


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
