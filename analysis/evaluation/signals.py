"""Outputs that are judged as numbers: embeddings, waveforms and anything else."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfemu.analysis.evaluation.examples import Example
from tfemu.analysis.evaluation.listing import SOUND_SUFFIXES
from tfemu.analysis.evaluation.running import Outputs
from tfemu.analysis.evaluation.task import Figures, Record, Task, packed, unpacked
from tfemu.analysis.evaluation.truths import Companions, Truths
from tfemu.errors import InputError
from tfemu.parsers.inputs.sound import read_sound, resample
from tfemu.parsers.model import Array

NEIGHBOUR_SAMPLES = 5000
_HIGHEST_DB = 150  # Equal signals must not make a mean infinite.
_LONGEST_EMBEDDING = 8192
_ROWS_AT_ONCE = 512
_CLEAN_FILES = Companions("clean sound", SOUND_SUFFIXES, ("clean",), ("_clean", "-clean"))


@dataclass(frozen=True)
class Values(Task):
    """A sample is as good as its worst output."""

    name = "values"
    rating = "cosine"

    def read(self, outputs: Outputs, example: Example) -> list[Array]:
        return [np.concatenate([array.ravel() for array in steps]) for steps in zip(*outputs, strict=True)]

    def agree(self, answer: list[Array], other: list[Array], example: Example) -> Record:
        pairs = [likeness(*pair) for pair in zip(answer, other, strict=True)] or [(1, _HIGHEST_DB)]
        return {"rating": min(cosine for cosine, _ in pairs), "snr_db": min(snr for _, snr in pairs)}

    def figures(self, records: Sequence[Record]) -> Figures:
        cosines = [record["rating"] for record in records]
        return {
            "cosine": float(np.mean(cosines)),
            "lowest_cosine": min(cosines),
            "snr_db": _mean(records, "snr_db"),
        }


@dataclass(frozen=True)
class Embedding(Values):
    name = "embedding"

    output: int

    def read(self, outputs: Outputs, example: Example) -> list[Array]:
        """A sound's steps are averaged, and so are the tokens of a long output."""
        steps = np.array([each[self.output] for each in outputs], np.float64)
        length = steps[0].size if steps[0].size <= _LONGEST_EMBEDDING else steps.shape[-1]
        return [steps.reshape(-1, max(length, 1)).mean(axis=0)]

    def agree(self, answer: list[Array], other: list[Array], example: Example) -> Record:
        record = super().agree(answer, other, example)
        if example.position < NEIGHBOUR_SAMPLES and len(answer[0]) == len(other[0]) <= _LONGEST_EMBEDDING:
            record["vectors"] = packed(np.array([_direction(answer[0]), _direction(other[0])]), np.float32)
        return record

    def figures(self, records: Sequence[Record]) -> Figures:
        pairs = [
            unpacked(record["vectors"], np.float32).reshape(2, -1)
            for record in records
            if "vectors" in record
        ]
        share = None
        if len(pairs) > 2 and len({pair.shape for pair in pairs}) == 1:
            ours, theirs = (_nearest(vectors) for vectors in np.stack(pairs, axis=1))
            share = float(np.mean(ours == theirs))
        return super().figures(records) | {"same_neighbour": share}


@dataclass(frozen=True)
class Waveform(Task):
    name = "sound"
    rating = "SNR in dB"
    best_rating = _HIGHEST_DB

    output: int

    def find_truths(self, root: Path, samples: Sequence[str], given: Path | None) -> Truths | None:
        return _CLEAN_FILES.pair(root, samples, given)

    def read(self, outputs: Outputs, example: Example) -> Array:
        """Frames that overlap are added up, as models that work block by block expect."""
        frames = [_mono(each[self.output]) for each in outputs]
        hop = example.clip.hop if example.clip else 0
        joined = np.zeros(hop * (len(frames) - 1) + len(frames[-1]))
        for position, frame in enumerate(frames):
            joined[position * hop :][: len(frame)] += frame
        return joined[: example.clip.length] if example.clip else joined

    def judge(self, answer: Array, example: Example) -> Record:
        try:
            if example.clip is None:
                raise InputError("the sample is no sound")
            sound, rate = read_sound(example.truth.content), example.clip.rate
            clean = (sound.samples if sound.rate == rate else resample(sound, rate)).mean(axis=1)
            if abs(len(clean) - len(answer)) > rate / 100:
                raise InputError(
                    f"it lasts {len(clean) / rate:.2f} s, and the output {len(answer) / rate:.2f} s"
                )
        except InputError as error:
            raise InputError(f"cannot use {example.truth.name}: {error}") from None
        return self.agree(answer[: len(clean)], clean[: len(answer)], example)

    def agree(self, answer: Array, other: Array, example: Example) -> Record:
        cosine, snr = likeness(answer, other)
        return {"rating": snr, "si_sdr_db": _decibels(cosine**2, 1 - cosine**2)}

    def figures(self, records: Sequence[Record]) -> Figures:
        lowest = min(record["rating"] for record in records)
        return {
            "snr_db": _mean(records, "rating"),
            "lowest_snr_db": lowest,
            "si_sdr_db": _mean(records, "si_sdr_db"),
        }


@np.errstate(all="ignore")
def likeness(got: Array, expected: Array) -> tuple[float, float]:
    """Return the cosine and the signal-to-noise ratio. A NaN or infinity on one side ruins both."""
    is_numeric = got.dtype.kind in "biufc"
    if np.array_equal(got, expected, equal_nan=is_numeric):
        return 1, _HIGHEST_DB
    if is_numeric and got.shape == expected.shape:
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        got, expected = got.astype(wide).view(np.float64), expected.astype(wide).view(np.float64)
        counts = (
            np.isfinite(got)
            | np.isfinite(expected)
            | ((got != expected) & ~(np.isnan(got) & np.isnan(expected)))
        )
        got, expected = got[counts], expected[counts]
        signal, noise = expected @ expected, np.square(got - expected).sum()
        if np.isfinite(signal + noise):
            return float(np.clip(_direction(got) @ _direction(expected), -1, 1)), _decibels(signal, noise)
    return 0, -_HIGHEST_DB


@np.errstate(all="ignore")
def _direction(vector: Array) -> Array:
    return np.asarray(np.nan_to_num(vector / np.linalg.norm(vector), posinf=0, neginf=0))


@np.errstate(divide="ignore")
def _decibels(signal: float, noise: float) -> float:
    return float(np.clip(10 * np.log10(signal / noise), -_HIGHEST_DB, _HIGHEST_DB)) if noise else _HIGHEST_DB


def _mean(records: Sequence[Record], key: str) -> float:
    return float(np.mean([record[key] for record in records]))


def _mono(frame: Array) -> Array:
    """Plain integers are 16-bit samples, as they are for an input."""
    samples = frame.reshape(-1, 2 if frame.shape[-1:] == (2,) else 1).mean(axis=1, dtype=np.float64)
    return np.asarray(samples / 2 ** (8 * min(frame.itemsize, 2) - 1) if frame.dtype.kind == "i" else samples)


def _nearest(directions: Array) -> Array:
    """Return the position of the nearest other vector to each."""
    found = []
    for start in range(0, len(directions), _ROWS_AT_ONCE):
        cosines = directions[start : start + _ROWS_AT_ONCE] @ directions.T
        np.fill_diagonal(cosines[:, start:], -np.inf)
        found.append(cosines.argmax(axis=1))
    return np.concatenate(found)
