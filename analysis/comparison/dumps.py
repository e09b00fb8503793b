"""Tensors that somebody has saved from a device."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from tfemu.analysis.comparison.frames import Tensors
from tfemu.analysis.comparison.logs import read_log
from tfemu.analysis.files import safe_file_name
from tfemu.errors import InputError
from tfemu.parsers.inputs.arrays import NPY_MAGIC, NPZ_MAGIC, read_file, read_npy, read_npz
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.inputs.shapes import squeezed
from tfemu.parsers.inputs.values import store
from tfemu.parsers.model import Array, Shape, Subgraph, Tensor

_SUFFIXES = (".npy", ".bin", ".raw", ".dat")
_NUMBERED = re.compile(r"(?:tensor|t)?[_ #-]?(\d{1,9})(?:[_ .:-](.+))?", re.IGNORECASE | re.DOTALL | re.ASCII)
_KEYS_NAMED = 3

Content = bytes | Array


@dataclass(frozen=True)
class Dump:
    name: str
    entries: Mapping[int, tuple[str, Content]]
    """For each tensor, its key in the dump and its values. Raw bytes wait until the shape is known."""
    notes: tuple[str, ...] = ()

    def only(self, indices: Container[int]) -> "Dump":
        return replace(self, entries={i: entry for i, entry in self.entries.items() if i in indices})

    def tensors(self, subgraph: Subgraph, seen: Mapping[int, Array]) -> Tensors:
        """Return the values, shaped like those `seen` on the other side or else as the model says."""
        found = {}
        for index, (key, content) in self.entries.items():
            tensor = subgraph.tensors[index]
            try:
                found[index] = _fitted(content, tensor, seen[index].shape if index in seen else tensor.shape)
            except InputError as error:
                raise InputError(f"{key!r} in {self.name} does not suit tensor {index}: {error}") from None
        return found


def dump_key(index: int, tensor: Tensor) -> str:
    return f"{index:04}_{safe_file_name(tensor.name)}"


def read_dump(path: Path, subgraph: Subgraph, ports: list[Port]) -> Dump:
    contents, losses = _read(path, subgraph, ports)
    finder = _Finder(subgraph, ports, contents)
    entries: dict[int, tuple[str, Content]] = {}
    strangers = []
    for key, content in contents.items():
        index = finder.find(key)
        if index is None:
            strangers.append(key)
        elif index in entries:
            raise InputError(f"{path} holds tensor {index} twice, as {entries[index][0]!r} and {key!r}")
        elif index in finder.computed:
            entries[index] = key, content
    some = ", ".join(map(repr, strangers[:_KEYS_NAMED])) + (", ..." if len(strangers) > _KEYS_NAMED else "")
    if not entries.keys() - set(subgraph.inputs):
        hint = f"; {some} name no tensor by its index or name" if strangers else ""
        raise InputError("; ".join([f"{path} holds no operator's output{hint}", *losses]))
    notes = [f"{path}: {loss}" for loss in losses]
    notes += [f"{len(strangers):,} of the dump's entries name no tensor: {some}"] if strangers else []
    real = [i for i, (_, content) in entries.items() if _is_dequantised(content, subgraph.tensors[i])]
    notes += [f"{len(real):,} of the dump's entries are real values, and were quantised"] if real else []
    return Dump(f"the dump {path}", entries, tuple(notes))


def _read(path: Path, subgraph: Subgraph, ports: list[Port]) -> tuple[dict[str, Content], list[str]]:
    """Return the entries, and notes on what a log has lost."""
    if path.is_dir():
        return _read_folder(path), []
    data = read_file(path)
    try:
        if data.startswith(NPZ_MAGIC):
            return dict(read_npz(data)), []
        # Noise on the wire is no text in any encoding, and must cost only its own line.
        contents, notes = read_log(
            data.decode("utf-8-sig", "replace"), subgraph, _Finder(subgraph, ports, {}).find
        )
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not contents and not notes:
        raise InputError(
            f"{path} is no dump; give an .npz file, a folder of .npy or raw files, or UTF-8 text with "
            "a heading such as tensor_12 above each tensor's values"
        )
    return contents, notes


def _read_folder(path: Path) -> dict[str, Content]:
    contents: dict[str, Content] = {}
    for file in sorted(path.rglob("*")):
        name = file.relative_to(path).as_posix()
        if file.is_file() and not any(part.startswith(".") for part in name.split("/")):
            key = name.removesuffix(file.suffix) if file.suffix.lower() in _SUFFIXES else name
            if key in contents:
                raise InputError(f"{path} holds {key!r} in two formats; keep one")
            data = file.read_bytes()
            try:
                is_npy = data.startswith(NPY_MAGIC) or file.suffix.lower() == ".npy"
                contents[key] = read_npy(data) if is_npy else data
            except InputError as error:
                raise InputError(f"cannot read {file}: {error}") from None
    return contents


class _Finder:
    """Tells which tensor a key means."""

    def __init__(self, subgraph: Subgraph, ports: list[Port], contents: Mapping[str, Content]) -> None:
        self._tensors = subgraph.tensors
        self.computed = {*subgraph.inputs, *(i for op in subgraph.operators for i in op.outputs)}
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._loose: dict[str, set[int]] = defaultdict(set)
        for index, name in [*enumerate(t.name for t in self._tensors), *((p.index, p.name) for p in ports)]:
            self._exact[name].add(index)
            self._loose[_letters(name)].add(index)
        self._numbers_are_names = self._choose_meaning_of_numbers(contents)

    def find(self, key: str) -> int | None:
        if key.isdecimal() and not self._numbers_are_names:
            return self._numbered(key)
        if named := self._exact.get(key):
            return self._only(key, named)
        if key.isdecimal():
            return None
        numbered = self._numbered(key)
        loosely = self._loose.get(_letters(key)) if _letters(key) else None
        return self._only(key, loosely) if numbered is None and loosely else numbered

    def _only(self, key: str, indices: set[int]) -> int:
        first, *others = sorted(indices & self.computed or {min(indices)})
        if others:
            raise InputError(f"the dump's {key!r} may be tensor {first} or {others[0]}; key it by index")
        return first

    def _numbered(self, key: str) -> int | None:
        match = _NUMBERED.fullmatch(key)
        if not match or int(match[1]) >= len(self._tensors):
            return None
        # A name after the number must agree with it, or the number may be an operator's.
        name = self._tensors[int(match[1])].name
        agrees = _letters(name or "unnamed").startswith(_letters(match[2] or ""))
        return int(match[1]) if agrees or match[2] == safe_file_name(name) else None

    def _choose_meaning_of_numbers(self, contents: Mapping[str, Content]) -> bool:
        """Models from ONNX have tensors named "12". One dump keeps to one meaning, and sizes tell which."""
        keys = [key for key in contents if key.isdecimal()]
        by_index = [self._numbered(key) for key in keys]
        by_name = [min(self._exact[key]) if key in self._exact else None for key in keys]
        fits = [
            sum(index is not None and _has_size(contents[key], self._tensors[index]) for key, index in pairs)
            for pairs in (zip(keys, by_index, strict=True), zip(keys, by_name, strict=True))
        ]
        if fits[0] == fits[1] > 0 and by_index != by_name:
            raise InputError(f"the dump's {keys[0]!r} may be an index or a name; write indices as tensor_12")
        return fits[1] > fits[0]


def _letters(name: str) -> str:
    """File names cannot hold the slashes and colons of tensor names, and people replace them variously."""
    return re.sub(r"[\W_]+", "", name).casefold()


def _has_size(content: Content, tensor: Tensor) -> bool:
    count = len(content) / tensor.dtype.itemsize if isinstance(content, bytes) else content.size
    return count == tensor.size


def _is_dequantised(content: Content, tensor: Tensor) -> bool:
    is_float = not isinstance(content, bytes) and content.dtype.kind == "f"
    return is_float and tensor.quantization is not None and tensor.dtype.kind in "iu"


def _fitted(content: Content, tensor: Tensor, shape: Shape) -> Array:
    values = _from_raw(content, tensor, shape) if isinstance(content, bytes) else content
    if squeezed(values.shape) in (squeezed(shape), (prod(shape),)):
        values = values.reshape(shape)
    elif values.size == prod(shape) > 0:
        raise InputError(f"its shape is {list(values.shape)}, not {list(shape)}; transpose it")
    elif values.ndim != len(shape):  # With the right rank, the wrong shape may be the very fault.
        raise InputError(f"its shape is {list(values.shape)}, not {list(shape)}")
    return np.array(store(values, tensor, "auto")[0], order="C")


def _from_raw(data: bytes, tensor: Tensor, shape: Shape) -> Array:
    # GPUs hold a float32 tensor as float16.
    for dtype in [tensor.dtype, *([np.dtype(np.float16)] if tensor.dtype == np.float32 else [])]:
        if len(data) == prod(shape) * dtype.itemsize and not dtype.hasobject:
            return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)
    needed = prod(shape) * tensor.dtype.itemsize
    raise InputError(f"it has {len(data):,} bytes, and {tensor.type_name}{list(shape)} has {needed:,}")
