"""Matching the user's files and arrays to a model's inputs, and reading each in its own format."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tfemu.errors import InputError
from tfemu.limits import Limit
from tfemu.parsers.inputs import arrays, pictures, serial, shapes, sound, text
from tfemu.parsers.inputs.pictures import Picture
from tfemu.parsers.inputs.ports import Port, input_ports, input_position
from tfemu.parsers.inputs.preprocessing import Preprocessing
from tfemu.parsers.inputs.random import random_inputs
from tfemu.parsers.inputs.values import store
from tfemu.parsers.model import Array, Model


@dataclass(frozen=True)
class Given:
    """An array or the contents of a file, with what messages are to call it."""

    origin: str
    content: bytes | Array
    suffix: str = ""


Source: TypeAlias = str | os.PathLike[str] | Array | Given
Sources: TypeAlias = Source | Sequence[Source] | Mapping[str, Source] | None

_RAW_SUFFIXES = {".bin", ".raw"}
_TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".log"}
_PICTURE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".heic", ".avif"}


@dataclass(frozen=True)
class Sample:
    """What one run of the model takes."""

    arrays: tuple[Array, ...]
    """In the order of the model's inputs. An input with free axes may need resizing to its array's shape."""
    notes: tuple[str, ...]
    """For each input, its name, where the array came from and what was done to it."""
    picture: Picture | None = None
    """The first input that was a picture."""


@dataclass(frozen=True)
class _Prepared:
    batch: list[Array]
    notes: list[str]
    picture: Picture | None = None


def prepare_inputs(
    model: Model,
    sources: Sources = None,
    preprocessing: Preprocessing | None = None,
    *,
    seed: int = 0,
    signature: str | None = None,
) -> Sample:
    """Make one sample from paths or arrays: one, a list in input order, or a dictionary by name.

    Without sources, the inputs are random.
    """
    (sample,) = _prepare(model, sources, preprocessing or Preprocessing(), seed, signature, split=False)
    return sample


def prepare_samples(
    model: Model,
    sources: Sources = None,
    preprocessing: Preprocessing | None = None,
    *,
    seed: int = 0,
    signature: str | None = None,
) -> list[Sample]:
    """As `prepare_inputs`, but an array or table may also hold a batch, which is split into samples."""
    return _prepare(model, sources, preprocessing or Preprocessing(), seed, signature, split=True)


def _prepare(
    model: Model, sources: Sources, choices: Preprocessing, seed: int, signature: str | None, split: bool
) -> list[Sample]:
    ports = input_ports(model, signature)
    if sources is None:
        notes = tuple(f"{port.name}: random values, seed {seed}" for port in ports)
        return [Sample(tuple(random_inputs(model, seed, signature)), notes)]
    inputs, descriptions = [], []
    for port, given in zip(ports, _match(ports, sources), strict=True):
        Limit.TENSOR_BYTES.check(port.tensor.size * port.tensor.dtype.itemsize, f"input {port}")
        with _blaming(f"{given.origin} does not suit input {port}"):
            inputs.append(_read(given, port, choices, split))
        descriptions.append(f"{port.name}: {'; '.join([given.origin, *inputs[-1].notes])}")
    counts = [len(prepared.batch) for prepared in inputs]
    if len(set(counts) - {1}) > 1:
        raise InputError(f"the inputs hold different numbers of samples: {counts}")
    picture = next((prepared.picture for prepared in inputs if prepared.picture), None)
    # A single sample, such as an initial state, goes with every sample of the other inputs' batches.
    return [
        Sample(tuple(each.batch[index % len(each.batch)] for each in inputs), tuple(descriptions), picture)
        for index in range(max(counts, default=1))
    ]


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


def _match(ports: list[Port], sources: Sources) -> list[Given]:
    """Return what was given for each input."""
    if isinstance(sources, Mapping):
        return _by_name(ports, {str(name): _load(source) for name, source in sources.items()})
    several = isinstance(sources, list | tuple) and all(_is_source(source) for source in sources)
    given = [_load(source) for source in sources] if several else [_load(sources)]  # type: ignore[union-attr]
    if len(given) == 1 and len(ports) > 1 and (archive := _archive(given[0])):
        if set(archive) != {f"arr_{position}" for position in range(len(archive))}:
            return _by_name(ports, archive)
        given = [archive[f"arr_{position}"] for position in range(len(archive))]
    if len(given) != len(ports):
        wanted = ", ".join(map(str, ports)) or "no inputs"
        raise InputError(f"the model takes {wanted}, but the number of inputs given is {len(given)}")
    return given


def _is_source(item: object) -> bool:
    return isinstance(item, str | os.PathLike | np.ndarray | np.generic | Given)


def _by_name(ports: list[Port], named: Mapping[str, Given]) -> list[Given]:
    found: dict[int, Given] = {}
    for name, given in named.items():
        position = input_position(ports, name)
        if position in found:
            raise InputError(f"input {ports[position]} is given twice")
        found[position] = given
    if missing := [str(port) for position, port in enumerate(ports) if position not in found]:
        raise InputError(f"nothing is given for input {', '.join(missing)}")
    return [found[position] for position in range(len(ports))]


def _load(source: object) -> Given:
    if isinstance(source, Given):
        return source
    if not isinstance(source, str | os.PathLike):
        try:
            return Given("an array", np.asarray(source))
        except ValueError as error:
            raise InputError(f"an input is not an array: {error}") from error
    path = Path(source)
    if path.is_dir():
        raise InputError(f"{path} is a folder, and an input is one file; --dataset takes a folder")
    return Given(str(path), arrays.read_file(path), path.suffix.lower())


def _archive(given: Given) -> dict[str, Given]:
    """Return the arrays of an .npz file, or nothing if it is something else."""
    content = given.content
    if not isinstance(content, bytes) or not content.startswith(arrays.NPZ_MAGIC):
        return {}
    with _blaming(f"cannot read {given.origin}"):
        members = arrays.read_npz(content)
    return {name: Given(f"{given.origin}[{name}]", array) for name, array in members.items()}


def _read(given: Given, port: Port, choices: Preprocessing, split: bool) -> _Prepared:
    data, suffix = given.content, given.suffix
    if not isinstance(data, bytes):
        return _from_array(data, port, choices, split)
    if suffix in _RAW_SUFFIXES and not data.startswith(arrays.NPY_MAGIC):
        return _from_raw(data, port)
    if data.startswith(arrays.NPY_MAGIC) or suffix == ".npy":
        return _from_array(arrays.read_npy(data), port, choices, split)
    if data.startswith(arrays.NPZ_MAGIC) or suffix == ".npz":
        return _from_array(_member_for(port, arrays.read_npz(data)), port, choices, split)
    if sound.is_sound(data):
        samples, notes = sound.fit_sound(sound.read_sound(data), port)
        return _Prepared([samples], notes)
    if suffix not in _TEXT_SUFFIXES and (opened := pictures.open_picture(data)):
        pixels, picture, notes = pictures.fit_picture(opened[0], port, choices)
        return _Prepared([pixels], opened[1] + notes, picture)
    if suffix in _PICTURE_SUFFIXES or suffix == ".wav":
        raise InputError(f"it is not a readable {suffix} file")
    if suffix in _TEXT_SUFFIXES or port.tensor.dtype.kind == "O" or text.is_plain(data):
        return _from_text(text.decode(data), port, choices, split)
    return _from_raw(data, port)


def _member_for(port: Port, members: dict[str, Array]) -> Array:
    for name in (port.name, port.tensor.name):
        if name in members:
            return members[name]
    if len(members) > 1:
        raise InputError(f"it holds the arrays {list(members)}, and none has the input's name")
    return next(iter(members.values()))


def _from_raw(data: bytes, port: Port) -> _Prepared:
    return _Prepared([arrays.read_raw(data, port.tensor)], [f"raw {port.tensor.type_name} values"])


def _from_text(content: str, port: Port, choices: Preprocessing, split: bool) -> _Prepared:
    if port.tensor.dtype.kind == "O":
        lines = content.splitlines()
        strings = shapes.from_rows([1] * len(lines), np.array(lines, object), port)
        return _from_array(strings, port, choices, split, ["one string from each line"])
    content = serial.without_prefixes(content)
    if choices.values != "real" and (found := serial.hex_input(content, port.tensor)):
        return _from_array(shapes.from_rows([found[0].size], found[0], port), port, choices, split, found[1])
    numbers = text.read_numbers(content)
    values = shapes.from_rows(numbers.rows, numbers.values, port)
    return _from_array(values, port, choices, split, numbers.notes)


def _from_array(
    array: Array, port: Port, choices: Preprocessing, split: bool, notes: Sequence[str] = ()
) -> _Prepared:
    batch = shapes.fit(array, port, split)
    if _are_pixels(array, port, choices):
        converted = [pictures.normalize(sample, port, choices) for sample in batch]
        notes = [*notes, "taken as pixels"]
    else:
        converted = [store(sample, port.tensor, choices.values) for sample in batch]
    if len(batch) > 1:
        notes = [*notes, f"a batch of {len(batch):,}"]
    # The longest account is that of a sample with clipped values, if there is one.
    steps = max((steps for _, steps in converted), key=len)
    return _Prepared([np.array(stored, order="C") for stored, _ in converted], [*notes, *steps])


def _are_pixels(array: Array, port: Port, choices: Preprocessing) -> bool:
    """Data sets keep pictures as uint8, whatever the model takes. A mean or std says so of any array."""
    if array.dtype.kind not in "iuf" or port.tensor.dtype.kind not in "iuf" or choices.values == "stored":
        return False
    takes_picture = pictures.layout_of(port.tensor.shape) is not None
    if choices.mean or choices.std:
        return array.dtype == np.uint8 or (takes_picture and array.dtype != np.int8)
    return takes_picture and choices.values == "auto" and array.dtype == np.uint8 != port.tensor.dtype
