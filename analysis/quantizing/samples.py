"""A data set, split into the samples that calibrate and the others, which judge."""

import hashlib
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from tfemu.analysis.evaluation.datasets import Dataset, Item
from tfemu.analysis.text import counted
from tfemu.errors import InputError
from tfemu.parsers.inputs import Given, Preprocessing, Sample, Sources, prepare_inputs
from tfemu.parsers.model import Array, Model

_MOST_CALIBRATING = 100


class Example(NamedTuple):
    name: str
    position: int
    """In the data set."""
    inputs: list[Array]


@dataclass(frozen=True)
class Split:
    calibrating: list[Example]
    judging: list[Example]
    preprocessing: list[str]
    notes: list[str]


def split_samples(
    model: Model, signature: str | None, dataset: Dataset, preprocessing: Preprocessing, most: int, seed: int
) -> Split:
    """Draw at random, since a data set is often sorted by class."""
    order = np.random.default_rng(seed).permutation(dataset.count)[:most]
    turns = {int(position): turn for turn, position in enumerate(order)}
    examples: dict[bytes, Example] = {}
    notes, prepared = list(dataset.notes), list[str]()
    if dataset.count > most:
        notes.append(f"{most:,} of the {dataset.count:,} samples were drawn; see --samples")
    for position, item in enumerate(dataset.items(0)):
        if position not in turns:
            continue
        try:
            sample = _prepare(model, signature, item, preprocessing)
        except InputError as error:
            notes.append(f"sample {item.name} is left out: {error}")
            continue
        prepared = prepared or list(sample.notes)
        digest = hashlib.sha256(b"".join(array.tobytes() for array in sample.arrays)).digest()
        first = examples.setdefault(digest, Example(item.name, position, list(sample.arrays)))
        if first.position != position:
            notes.append(f"sample {item.name} is left out: it is a copy of sample {first.name}")
    drawn = sorted(examples.values(), key=lambda each: turns[each.position])
    if len(drawn) < 2:
        cause = next((f"; {note}" for note in notes if " is left out: " in note), "")
        raise InputError(
            f"the data set has {counted(len(drawn), 'usable sample')}, "
            f"and it takes one to calibrate and another to judge{cause}"
        )
    count = min(len(drawn) // 2, _MOST_CALIBRATING)
    return Split(drawn[:count], sorted(drawn[count:], key=lambda each: each.position), prepared, notes)


def _prepare(model: Model, signature: str | None, item: Item, preprocessing: Preprocessing) -> Sample:
    if item.content is None:
        raise InputError(item.problem)
    sources: Sources = (
        item.content
        if isinstance(item.content, list)
        else Given(item.name, item.content, PurePath(item.name).suffix.lower())
    )
    return prepare_inputs(model, sources, preprocessing, signature=signature)
