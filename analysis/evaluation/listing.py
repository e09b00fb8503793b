"""Listing the files of a data set."""

import os
from collections.abc import Iterator
from pathlib import Path

from tfemu.errors import InputError

SOUND_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".aif", ".aiff"})


def visible_files(root: Path) -> list[str]:
    """Return paths from the root, in order."""
    return sorted(_walk(root))


def holds_sound(path: Path) -> bool:
    names = _walk(path) if path.is_dir() else [path.name]
    return any(Path(name).suffix.lower() in SOUND_SUFFIXES for name in names)


def _walk(root: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__MACOSX"))
            and not here.resolve().is_relative_to((here / name).resolve())
        ]
        yield from ((here / name).relative_to(root).as_posix() for name in files if not name.startswith("."))
