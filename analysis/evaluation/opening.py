"""Telling which kind of data set a path is."""

from collections.abc import Sequence
from pathlib import Path

from tfemu.analysis.evaluation.batches import Batch
from tfemu.analysis.evaluation.datasets import Answers, Dataset
from tfemu.analysis.evaluation.folders import Folder
from tfemu.analysis.evaluation.listing import SOUND_SUFFIXES, visible_files
from tfemu.errors import InputError
from tfemu.parsers.inputs.ports import Port


def open_dataset(path: Path, ports: Sequence[Port], answers: Answers) -> Dataset:
    if path.is_dir():
        dataset: Dataset = Folder(path, visible_files(path), answers)
    elif path.suffix.lower() in SOUND_SUFFIXES:
        # The files beside a single sound are no part of the data set.
        dataset = Folder(path.parent, [path.name], answers if answers.given else answers._replace(find=None))
    elif path.exists() and path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"{path} is no data set; give a folder of samples, or an .npy or .npz batch")
    else:
        dataset = Batch(path, ports, answers)
    dataset.notes += answers.classes.notes if answers.classes else []
    return dataset
