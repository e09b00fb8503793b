"""From the files and folders that a user names to the models in them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfemu.errors import Error, InputError
from tfemu.parsers.containers.origin import file_content, models_in, open_container, split_name

_ENDINGS = (".tflite", ".lite", ".litertlm", ".task")


class Listed(NamedTuple):
    name: str
    """Its path within its folder, or its file's name: a baseline must survive a move of the whole set."""
    path: Path


def is_folder_of_models(path: Path) -> bool:
    """A SavedModel is a folder too, and the reader has advice for that."""
    return path.is_dir() and not (path / "saved_model.pb").exists()


def find_models(paths: Sequence[Path]) -> list[Listed]:
    """A container that holds several models gives each of them."""
    files = {each.path.resolve(): each for path in paths for each in _files(path)}.values()
    uses = Counter(each.name for each in files)
    named = (Listed(each.name if uses[each.name] == 1 else each.path.as_posix(), each.path) for each in files)
    return [model for file in named for model in _members(file)]


def _files(path: Path) -> list[Listed]:
    if not is_folder_of_models(path):
        return [Listed(path.name, path)]
    inside = (file.relative_to(path) for file in sorted(path.rglob("*")) if file.suffix.lower() in _ENDINGS)
    found = [
        Listed(file.as_posix(), path / file)
        for file in inside
        if not any(part[0] == "." for part in file.parts)
    ]
    if not found:
        raise InputError(f"the folder {path} has no file that ends in {', '.join(_ENDINGS)}")
    return found


def _members(file: Listed) -> Iterator[Listed]:
    names = []
    if file.path.is_file():
        try:
            container = open_container(file_content(file.path))
            names = [origin.name for origin in models_in(container, file.path)] if container else []
        except Error:
            pass  # Its own row will say what is wrong.
    if len(names) < 2:
        yield file
    else:
        yield from (Listed(f"{file.name}:{name}", Path(f"{file.path}:{name}")) for name in names)


def files_of(models: Sequence[Listed]) -> list[Path]:
    return [split_name(model.path)[0] for model in models]
