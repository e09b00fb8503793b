"""Saving a model's outputs for a data set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfemu.analysis.evaluation.tally import Outcome
from tfemu.analysis.files import safe_file_name
from tfemu.analysis.results.outcome import joined
from tfemu.analysis.results.saving import is_folder, save_arrays
from tfemu.errors import InputError
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.model import Array

_ARRAY_SUFFIXES = (".npz", ".npy", ".bin")


class OutputSaver:
    """A folder gets a file for each sample as it comes. Any other destination gets them all at the end."""

    def __init__(
        self, paths: Sequence[Path], ports: Sequence[Port], dataset: Path, sources: Sequence[Path]
    ) -> None:
        self._folders = [path for path in paths if is_folder(path)]
        self._files = [path for path in paths if not is_folder(path)]
        self._names, self._sources, self._position = [port.name for port in ports], sources, 0
        self._kept: dict[str, dict[str, Array]] = {}
        for path in paths:
            if dataset.is_dir() and path.resolve().is_relative_to(dataset.resolve()):
                raise InputError(f"will not write {path}: it would become part of the data set")
            if path in self._files and path.suffix.lower() not in _ARRAY_SUFFIXES:
                raise InputError(
                    f"{path} is of no format for a data set; "
                    "use .html, .csv, .json, .npz, .npy, .bin or a folder"
                )
            if path in self._files and path.suffix.lower() != ".npz" and len(ports) != 1:
                raise InputError(
                    f"{path} can hold one output, and the model has {len(ports)}; use .npz or a folder"
                )

    def add(self, outcome: Outcome) -> None:
        position, self._position = self._position, self._position + 1
        if outcome.outputs is None:
            return
        arrays: dict[str, Array] = {}
        for name, steps in zip(self._names, zip(*outcome.outputs, strict=True), strict=True):
            arrays |= joined(name, steps)
        for folder in self._folders:
            path = folder / f"{position:06}_{safe_file_name(outcome.name)}.npz"
            save_arrays(path, arrays, self._sources)
        if self._files:
            self._kept[outcome.name] = arrays

    def finish(self) -> None:
        arrays: dict[str, Array] = {}
        for name in dict.fromkeys(name for each in self._kept.values() for name in each):
            arrays |= joined(name, [each[name] for each in self._kept.values() if name in each])
        for path in self._files:
            key = "sample_names" if "samples" in arrays else "samples"
            names = {key: np.array(list(self._kept))} if path.suffix.lower() == ".npz" else {}
            save_arrays(path, arrays | names, self._sources)
