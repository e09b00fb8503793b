"""Score calibration: a sigmoid for each class, which TFLite Metadata asks the application to apply."""

from dataclasses import dataclass

import numpy as np

from tfemu.errors import InputError, ModelError
from tfemu.parsers.appended import appended_files
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.inputs.text import decode
from tfemu.parsers.metadata import CalibrationOptions, ScoreTransform
from tfemu.parsers.model import Array, Model

_LEAST_ARGUMENT = 1e-16
_NO_SIGMOID = (np.nan,) * 4


@dataclass(frozen=True, eq=False)
class Calibration:
    options: CalibrationOptions
    sigmoids: Array
    """Each class's scale, slope, offset and lowest score. NaN stands for what its line leaves out."""

    def __call__(self, scores: Array, classes: Array) -> Array:
        known = (classes >= 0) & (classes < len(self.sigmoids))
        rows = np.where(known[:, None], self.sigmoids[np.where(known, classes, 0)], np.nan)
        scale, slope, offset, lowest = rows.T
        x = scores.astype(np.float64)
        with np.errstate(all="ignore"):
            if self.options.transform is not ScoreTransform.IDENTITY:
                x = _log(x) - (
                    _log(1 - x) if self.options.transform is ScoreTransform.INVERSE_LOGISTIC else 0
                )
            calibrated = scale / (1 + np.exp(-(slope * x + offset)))
        return np.where(np.isnan(scale) | (scores < lowest), self.options.default_score, calibrated)


def read_calibration(model: Model, port: Port, classes: int | None = None) -> Calibration | None:
    """Return the calibration that the metadata gives an output, if any."""
    options = port.metadata.calibration
    if options is None:
        return None
    try:
        files = appended_files(model)
        if options.file not in files:
            raise InputError(f"the model lacks the file {options.file!r}")
        sigmoids = [_sigmoid(line) for line in decode(files[options.file]).splitlines()]
        if not sigmoids or len(sigmoids) != (classes or len(sigmoids)):
            raise InputError(f"{options.file} has {len(sigmoids):,} lines, and not one for each class")
    except (InputError, ModelError) as error:
        raise InputError(f"the score calibration of output {port.name!r} is unusable: {error}") from None
    return Calibration(options, np.array(sigmoids))


def _sigmoid(line: str) -> tuple[float, ...]:
    if not line.strip():
        return _NO_SIGMOID
    try:
        numbers = [float(cell) for cell in line.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) not in (3, 4) or numbers[0] < 0:
        raise InputError(f"the line {line[:40]!r} is no scale, slope, offset and optional lowest score")
    return (*numbers, np.nan)[:4]


def _log(x: Array) -> Array:
    """Near zero and below, the curve is mirrored, which keeps it finite and scores in their order."""
    mirrored = 2 * np.log(_LEAST_ARGUMENT) - np.log(2 * _LEAST_ARGUMENT - x)
    return np.where(x < _LEAST_ARGUMENT, mirrored, np.log(x))
