"""Finding the model that a user names: `FILE`, `FILE:NAME` for one of several, or `-` for standard input."""

import mmap
import re
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tfemu.errors import ModelError
from tfemu.parsers.containers import archive, c_array, litertlm
from tfemu.parsers.containers.member import Container, Content, Member
from tfemu.parsers.flatbuffer import IDENTIFIER
from tfemu.parsers.names import suggestion
from tfemu.parsers.sniff import check_is_file, check_is_tflite, is_text

STANDARD_INPUT = "-"

_DEEPEST_NESTING = 3
_MOST_LISTED = 20
# An empty file cannot be mapped. Windows lets nobody write or replace a file that is, and a map ends only
# when the garbage collector finds the last of its tensors.
_SMALLEST_MAPPED = 256 << 20 if sys.platform == "win32" else 1


class SeveralModels(ModelError):
    """A container has more than one model, and none was named."""


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a model's bytes lie."""

    file: Path | None
    steps: tuple[tuple[Container, Member], ...] = ()
    """The containers around it, outermost first, each with its member that holds the model."""

    @property
    def name(self) -> str:
        return "/".join(member.name for _, member in self.steps)

    def beside(self, *contents: Content) -> list[Member]:
        """Return the members of these kinds in the container that holds the model."""
        members = self.steps[-1][0].members if self.steps else ()
        return [member for member in members if member.content in contents]

    def packed(self, content: bytes, destination: Path) -> bytes:
        """Return what to write for a changed model.

        That is a C array or a bare model if the destination's ending asks for one, and otherwise the
        container that the model came in.
        """
        ending = destination.suffix.lower()
        is_from_c = bool(self.steps) and self.steps[0][0].kind == "C file"
        if ending in c_array.ENDINGS and not is_from_c:
            return c_array.as_c_array(content, destination.stem, ending.startswith(".h")).encode()
        for container, member in () if ending in (".tflite", ".lite") else reversed(self.steps):
            if member.content is Content.CONTAINER and ending and member.name.lower().endswith(ending):
                break  # The destination is named after a bundle inside an APK.
            content = container.repack({member: content})
        return content


def split_name(path: Path) -> tuple[Path, str | None]:
    """Part `FILE:NAME`. A file that really has the whole name comes first."""
    text = str(path)
    for colon in re.finditer(":", text) if not _exists(path) else ():
        file = Path(text[: colon.start()])
        if colon.start() and (str(file) == STANDARD_INPUT or (_exists(file) and not file.is_dir())):
            return file, text[colon.end() :].replace("\\", "/")
    return path, None


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # The name is too long.
        return False


def file_content(path: Path) -> memoryview:
    """Map or read a file, or read a pipe to its end."""
    try:
        if str(path) == STANDARD_INPUT:
            return _piped(None)
        check_is_file(path)
        status = path.stat()
        if stat.S_ISFIFO(status.st_mode):
            return _piped((path, status.st_ino))
        if status.st_size < _SMALLEST_MAPPED:
            return memoryview(path.read_bytes())
        with path.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}") from None


@cache
def _piped(pipe: tuple[Path, int] | None) -> memoryview:
    """A pipe gives its bytes once, and a command may open its model twice."""
    return memoryview(pipe[0].read_bytes() if pipe else sys.stdin.buffer.read())


def open_container(data: memoryview) -> Container | None:
    head = bytes(data[:8])
    if head[4:] == IDENTIFIER:
        return None
    if head == litertlm.MAGIC:
        return litertlm.open_bundle(data)
    if re.match(archive.PATTERN, head):
        return archive.open_archive(data)
    return c_array.open_source_file(data) if is_text(data) else None


def models_in(container: Container, file: Path | None, around: Origin | None = None) -> Iterator[Origin]:
    for member in container.members:
        origin = Origin(file, (*(around.steps if around else ()), (container, member)))
        if member.content is Content.MODEL:
            yield origin
        elif (
            member.content is Content.CONTAINER
            and len(origin.steps) < _DEEPEST_NESTING
            and (inner := open_container(member.read()))
        ):
            yield from models_in(inner, file, origin)


def find_model(data: memoryview, file: Path | None, name: str | None) -> tuple[memoryview, Origin]:
    """Return the bytes of the model that is named, or of the only one."""
    container = open_container(data)
    found = list(models_in(container, file)) if container else []
    if not found:
        check_is_tflite(data)
        if name is not None:
            raise ModelError(f"this is one model, with none named {name!r} inside it")
        return data, Origin(file)
    origin = _chosen(found, name)
    return origin.steps[-1][1].read(), origin


def _chosen(found: list[Origin], name: str | None) -> Origin:
    """A name may leave out the folders, the ending and the letter case, as long as one model is meant."""
    if name is not None:
        names = [origin.name for origin in found]
        loosely = re.compile(rf"(.*/)?(tf_lite_)?{re.escape(name)}(\.tflite)?", re.IGNORECASE | re.DOTALL)
        found = [each for each in found if each.name == name] or [
            e for e in found if loosely.fullmatch(e.name)
        ]
        if not found:
            raise ModelError(f"it has no model named {name!r}{suggestion(name, names)}")
    if len(found) > 1:
        listed = ", ".join(repr(origin.name) for origin in found[:_MOST_LISTED])
        more = f" and {len(found) - _MOST_LISTED} more" * (len(found) > _MOST_LISTED)
        raise SeveralModels(f"it holds {len(found)} models; choose one as FILE:NAME from {listed}{more}")
    return found[0]
