"""Weights that lie outside the model: in files beside it, or in a section of its bundle."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath

from tfemu.errors import ModelError
from tfemu.parsers.containers.member import Content
from tfemu.parsers.containers.origin import Origin, file_content
from tfemu.parsers.flatbuffer import Table
from tfemu.parsers.validate import check_index


class ExternalWeights:
    def __init__(self, groups: Sequence[str], buffers: Mapping[int, Table], origin: Origin) -> None:
        self._groups, self._buffers, self._origin = groups, buffers, origin
        self._opened: dict[str, memoryview] = {}
        self._slices: dict[int, memoryview] = {}

    @property
    def names(self) -> tuple[str, ...]:
        """The groups that have been read."""
        return tuple(self._opened)

    def buffer(self, identifier: int) -> memoryview:
        """The same identifier always gives the same object, so that shared weights stay shared."""
        if identifier not in self._slices:
            self._slices[identifier] = self._slice(identifier)
        return self._slices[identifier]

    def _slice(self, identifier: int) -> memoryview:
        if identifier not in self._buffers:
            raise ModelError(f"external buffer {identifier} is not listed in the model")
        table = self._buffers[identifier]
        if table["packing"] not in ("", "unpacked"):
            raise ModelError(
                f"its external data has the packing {table['packing']!r}, which tfemu cannot read"
            )
        check_index(table["group"], len(self._groups), "external buffer group")
        name, end = self._groups[table["group"]], table["offset"] + table["length"]
        if name not in self._opened:
            self._opened[name] = self._open(name)
        if end > len(self._opened[name]):
            size = len(self._opened[name])
            raise ModelError(f"its data ends at byte {end:,} of {name!r}, which has only {size:,}")
        return self._opened[name][table["offset"] : end]

    def _open(self, name: str) -> memoryview:
        if self._origin.steps:
            own = self._origin.steps[-1][1].name
            wanted = (f"{own}.weights", str(PurePosixPath(own).parent / name), "weights")
            members = {member.name: member for member in self._origin.beside(Content.WEIGHTS, Content.OTHER)}
            if found := next((members[each] for each in wanted if each in members), None):
                return found.read()
        if self._origin.file is None:
            raise ModelError(
                f"its data is in the separate file {name!r}; give the model's path, not its bytes"
            )
        # A model must not make us read any file on the machine, so a full path counts by its last part.
        given = PureWindowsPath(name)
        parts = given.parts[-1:] if given.anchor or ".." in given.parts else given.parts
        path = Path(self._origin.file.parent, *parts)
        if "\0" in name or ".." in parts or not path.is_file():
            raise ModelError(f"its data is in the separate file {name!r}, which is not beside the model")
        return file_content(path)
