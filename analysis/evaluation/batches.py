"""A data set in an .npy or .npz file."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path
from typing import IO

import numpy as np

from tfemu.analysis.evaluation.datasets import Answers, Dataset, Item
from tfemu.errors import InputError
from tfemu.limits import Limit
from tfemu.parsers.inputs.arrays import read_npy
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.model import Array

_CLASS_MEMBERS = ("y", "label", "labels", "classes", "targets", "y_test")
_MASK_MEMBERS = ("mask", "masks")


class Batch(Dataset):
    def __init__(self, path: Path, ports: Sequence[Port], answers: Answers) -> None:
        self._path, self._ports, given, classes = path, ports, answers.given, answers.classes
        with self._reading() as stack:
            members = (
                [""]
                if path.suffix.lower() == ".npy"
                else _members(stack.enter_context(zipfile.ZipFile(path)))
            )
            titles = _CLASS_MEMBERS + _MASK_MEMBERS * answers.are_masks
            own = next((name for name in members if name.lower() in titles), None)
            own = None if own in [port.name for port in ports] else own
            self._members = _input_members([name for name in members if name != own], ports)
            counts = {_Rows(self._open(stack, name), port).count for name, port in self._pairs(ports)}
            if len(counts) != 1 or 0 in counts:
                raise InputError(f"its arrays hold {' and '.join(map(str, sorted(counts)))} samples")
            super().__init__(counts.pop(), [path.name], path.parent)
            if own and not given:
                use = "true classes" if classes else "masks" if answers.are_masks else ""
                rest = f"{use} are {own}" if use else f"{own} is not used"
                self.notes.append(f"inputs are {', '.join(self._members)}, and {rest}")
            if classes and own and not given:
                self.true_classes = classes.of_array(read_npy(self._open(stack, own).read()), self.count)
        self._masks: tuple[Path, str] | None = None
        if classes and given:
            self.true_classes = classes.of_file(given, self.count)
        elif answers.are_masks and (given or own):
            self._use_masks(given or path, "" if given else own or "")
        elif given:
            raise InputError(
                f"{given} cannot be used: a batch takes classes or masks, and only if the model gives them"
            )

    def _use_masks(self, path: Path, member: str) -> None:
        with self._reading(path) as stack:
            if (count := _Rows(self._open(stack, member, path), None).count) != self.count:
                raise InputError(f"it has {count:,} masks for {self.count:,} samples")
        self._masks, self.truth_files = (path, member), [path]

    def items(self, start: int) -> Iterator[Item]:
        truths = self._truths(start)
        with self._reading() as stack:
            tables = [_Rows(self._open(stack, name), port) for name, port in self._pairs(self._ports)]
            rows = zip(*(table.starting_at(start) for table in tables), strict=True)
            for position, arrays in enumerate(rows, start):
                yield Item(position, str(position), list(arrays), truth=next(truths))

    def _truths(self, start: int) -> Iterator[object]:
        if self._masks is None:
            yield from map(self._class_of, range(start, self.count))
            return
        path, member = self._masks
        with self._reading(path) as stack:
            yield from _Rows(self._open(stack, member, path), None).starting_at(start)

    def _pairs(self, ports: Sequence[Port]) -> Iterator[tuple[str, Port]]:
        return zip(self._members, ports, strict=True)

    def _open(self, stack: ExitStack, member: str, other: Path | None = None) -> IO[bytes]:
        path = other or self._path
        if not member:
            return stack.enter_context(path.open("rb"))
        return stack.enter_context(stack.enter_context(zipfile.ZipFile(path)).open(f"{member}.npy"))

    @contextmanager
    def _reading(self, other: Path | None = None) -> Iterator[ExitStack]:
        try:
            with ExitStack() as stack:
                yield stack
        except OSError as error:
            raise InputError(f"cannot read {other or self._path}: {error.strerror}") from error
        except (ValueError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"cannot use {other or self._path}: {error}") from error


def _members(archive: zipfile.ZipFile) -> list[str]:
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return ["x_test", "y_test"] if {"x_test", "y_test"} <= set(names) else names


def _input_members(members: list[str], ports: Sequence[Port]) -> list[str]:
    for names in (
        [port.name for port in ports],
        [port.tensor.name for port in ports],
        [f"arr_{position}" for position in range(len(ports))],
    ):
        if set(names) <= set(members):
            return names
    if len(members) == len(ports) == 1:
        return members
    held = f"the arrays {members}" if any(members) else "one array"
    raise InputError(f"it holds {held}, and the model takes {', '.join(map(str, ports))}")


class _Rows:
    """The entries along the first axis of an .npy file. A mapping would grow with all that is read."""

    def __init__(self, file: IO[bytes], port: Port | None) -> None:
        version = np.lib.format.read_magic(file)
        read_header = (
            np.lib.format.read_array_header_1_0 if version[0] == 1 else np.lib.format.read_array_header_2_0
        )
        self._shape, self._by_columns, self._dtype = read_header(file)
        if self._dtype.hasobject:
            raise InputError("it holds pickled objects, which are unsafe to load; save plain arrays")
        if not self._shape or (port and prod(self._shape) == port.tensor.size != prod(self._shape[1:])):
            self._shape = (1, *self._shape)
        self._file, self.count = file, self._shape[0]
        self._row_bytes = prod(self._shape[1:]) * self._dtype.itemsize
        Limit.TENSOR_BYTES.check(self._row_bytes, "a sample")

    def starting_at(self, start: int) -> Iterator[Array]:
        if self._by_columns:  # No sample is in one piece, so this order cannot be streamed.
            whole = np.frombuffer(self._file.read(), self._dtype).reshape(self._shape, order="F")
            yield from (np.array(row) for row in whole[start:])
            return
        self._file.seek(start * self._row_bytes, os.SEEK_CUR)
        for position in range(start, self.count):
            data = self._file.read(self._row_bytes)
            if len(data) < self._row_bytes:
                raise InputError(f"it ends in sample {position:,} of {self.count:,}")
            yield (
                np.frombuffer(data, self._dtype)
                .reshape(self._shape[1:])
                .astype(self._dtype.newbyteorder("="))
            )
