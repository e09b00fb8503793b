"""Saving a run's outputs in the format that the file's name asks for."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tfemu.analysis.files import check_output, unique_file_names, write_output
from tfemu.analysis.results.drawing import draw
from tfemu.analysis.results.outcome import Outcome
from tfemu.analysis.text import csv_text, json_text
from tfemu.errors import InputError
from tfemu.parsers.inputs import Sample
from tfemu.parsers.inputs.ports import output_ports
from tfemu.parsers.model import Array, Model

_PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"}
_ONE_OUTPUT_SUFFIXES = (".npy", ".csv", ".bin")


def is_folder(path: Path) -> bool:
    return path.is_dir() or not (path.suffix or path.exists())


def check_destination(
    path: Path, model: Model, signature: str | None, samples: Sequence[Sample], inputs: Sequence[Path]
) -> None:
    """Refuse, before the model runs, a destination that could not take its outputs."""
    if is_folder(path):
        return
    check_output(path, inputs)
    suffix, outputs = path.suffix.lower(), len(output_ports(model, signature))
    if suffix not in (".npz", ".json", *_ONE_OUTPUT_SUFFIXES, *_PICTURE_FORMATS):
        raise InputError(
            f"{path} is of no known format; use .npz, .npy, .csv, .bin, .json, .png, .jpg or a folder"
        )
    if suffix in _ONE_OUTPUT_SUFFIXES and outputs != 1:
        raise InputError(f"{path} can hold one output, and the model has {outputs}; use .npz or a folder")
    if suffix in _PICTURE_FORMATS and samples[0].picture is None:
        raise InputError(f"cannot draw {path}: no --input is a picture")


def save(path: Path, outcome: Outcome, inputs: Sequence[Path]) -> None:
    picture, findings = outcome.samples[0].picture, outcome.findings[0]
    suffix = "" if is_folder(path) else path.suffix.lower()
    if suffix == ".json":
        write_output(path, json_text(outcome.to_dict()), inputs)
    elif suffix not in _PICTURE_FORMATS:
        save_arrays(path, {name: array for name, _, array in outcome.arrays()}, inputs)
    elif picture and findings:
        write_output(path, draw(picture, findings, _PICTURE_FORMATS[suffix]), inputs)
    else:
        raise InputError(
            f"cannot draw {path}: the outputs are not classes, boxes, keypoints or a mask. The raw outputs "
            "of SSD and BlazeFace need anchors, which the file lacks; save them as .npz"
        )


def save_arrays(path: Path, arrays: Mapping[str, Array], inputs: Sequence[Path]) -> None:
    """Save stored values. Names are made safe even in an .npz file, because people unzip those."""
    named = {
        f"{name}.npy": array for name, array in zip(unique_file_names(arrays), arrays.values(), strict=True)
    }
    if is_folder(path):
        for name in named:
            check_output(path / name, inputs)
        for name, array in named.items():
            write_output(path / name, _npy(array), inputs)
    elif path.suffix.lower() == ".npz":
        write_output(path, _npz(named), inputs)
    elif len(arrays) != 1:
        raise InputError(f"{path} cannot hold {len(arrays)} arrays of different shapes; use .npz or a folder")
    else:
        (array,) = arrays.values()
        write_output(path, {".npy": _npy, ".csv": _csv, ".bin": _raw}[path.suffix.lower()](array), inputs)


def _npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array.astype(bytes) if array.dtype.kind == "O" else array, allow_pickle=False)
    return file.getvalue()


def _npz(members: Mapping[str, Array]) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            archive.writestr(name, _npy(array))
    return file.getvalue()


def _csv(array: Array) -> bytes:
    table = np.atleast_1d(array)
    rows = table.reshape(-1, table.shape[-1]) if array.size else ()
    return csv_text(map(_decoded, row) for row in rows).encode()


def _decoded(cell: object) -> object:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell


def _raw(array: Array) -> bytes:
    if array.dtype.kind in "OSU":
        raise InputError("strings have no raw form; use .npy or .csv")
    return array.astype(array.dtype.newbyteorder("<")).tobytes()
