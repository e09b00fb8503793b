"""Right answers that are kept in files of their own, one for each sample."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tfemu.analysis.evaluation.listing import visible_files
from tfemu.errors import InputError

_SAMPLE_FOLDERS = {"images", "image", "img", "imgs", "jpegimages", "noisy", "mixture"}


@dataclass(frozen=True)
class Truths:
    origin: str
    found: Mapping[str, object]
    """By the sample's name. A path is read when its sample is."""
    files: Sequence[Path]
    """All that hold answers, and so are no samples."""
    notes: list[str] = field(default_factory=list)


class TruthFile(NamedTuple):
    name: str
    content: bytes


@dataclass(frozen=True)
class Companions:
    """A kind of file that goes with a sample of the same name."""

    noun: str
    suffixes: frozenset[str]
    folders: tuple[str, ...]
    """What people call a folder of them."""
    endings: tuple[str, ...] = ()
    """What they add to the sample's name."""
    lie_beside: bool = False
    """Whether the suffix alone tells one from a sample."""

    def pair(self, root: Path, samples: Sequence[str], given: Path | None) -> Truths | None:
        """Look in the folder that is given, or else in the data set's and in those beside it."""
        if given and not given.is_dir():
            cause = "it is not a folder" if given.exists() else "there is no such folder"
            raise InputError(f"cannot use the {self.noun}s in {given}: {cause}")
        for folder, is_theirs in self._places(root, given):
            names = [name for name in visible_files(folder) if Path(name).suffix.lower() in self.suffixes]
            marked = names if is_theirs else [name for name in names if self._is_marked(name)]
            files = marked or (names if self.lie_beside else [])
            own = {folder / name for name in files}
            if given:  # It may be spelled otherwise than the data set's folder that holds it.
                own = {
                    root / path.resolve().relative_to(root.resolve()) if _is_within(path, root) else path
                    for path in own
                }
            pairs = self._matched([name for name in samples if root / name not in own], files)
            if pairs:
                spare = sorted(set(marked) - set(pairs.values()) - {"classes.txt"})
                notes = (
                    [f"{len(spare):,} of the {self.noun}s have no sample, such as {folder / spare[0]}"]
                    if spare
                    else []
                )
                found = {sample: folder / name for sample, name in pairs.items()}
                return Truths(f"the {self.noun}s in {folder}", found, sorted(own), notes)
            if given or marked:
                held = f"it has {files[0]}, and the first sample is {samples[0]}" if files else "it has none"
                raise InputError(f"no {self.noun} in {folder} has a sample's name: {held}")
        return None

    def _places(self, root: Path, given: Path | None) -> Iterator[tuple[Path, bool]]:
        """Yield folders, and whether each holds only answers."""
        if given:
            yield given, not _is_within(root, given)
            return
        yield root, False
        parts = root.resolve().parts
        for at in range(max(len(parts) - 2, 0), len(parts)):  # As in images/val and labels/val.
            if parts[at].lower() in _SAMPLE_FOLDERS:
                beside = (Path(*parts[:at], name, *parts[at + 1 :]) for name in self.folders)
                yield from ((folder, True) for folder in beside if folder.is_dir())

    def _is_marked(self, name: str) -> bool:
        path = PurePosixPath(name.casefold())
        return path.stem.endswith(self.endings) or any(
            each.casefold() in path.parts[:-1] for each in self.folders
        )

    def _key(self, name: str) -> tuple[str, ...]:
        path, neutral = PurePosixPath(name.casefold()), _SAMPLE_FOLDERS | set(map(str.casefold, self.folders))
        return *(part for part in path.parts[:-1] if part not in neutral), path.stem

    def _keys_of_file(self, name: str) -> set[tuple[str, ...]]:
        *folders, stem = self._key(name)
        return {(*folders, stem.removesuffix(ending)) for ending in ("", *self.endings)}

    def _matched(self, samples: Sequence[str], files: Sequence[str]) -> dict[str, str]:
        """Pair by the whole path, and failing that by a name that only one of each has."""
        keyed = [(key, name) for name in files for key in self._keys_of_file(name)]
        by_path, by_stem = grouped(keyed), grouped((key[-1:], name) for key, name in keyed)
        namesakes = grouped((self._key(name)[-1:], name) for name in samples)
        pairs = {}
        for sample in samples:
            key = self._key(sample)
            found = by_path.get(key) or (by_stem.get(key[-1:], []) if len(namesakes[key[-1:]]) == 1 else [])
            if len(found) > 1:
                raise InputError(f"the {self.noun} of {sample} may be {found[0]} or {found[1]}")
            if found:
                pairs[sample] = found[0]
        return pairs


def grouped(pairs: Iterable[tuple[object, str]]) -> dict[object, list[str]]:
    groups = defaultdict(list)
    for key, name in pairs:
        groups[key].append(name)
    return groups


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())
