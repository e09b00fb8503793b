"""The file from which an interrupted job goes on."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tfemu.analysis.evaluation.progress import Progress
from tfemu.analysis.evaluation.tally import Tally
from tfemu.analysis.files import write_output
from tfemu.errors import InputError
from tfemu.runtime.user_cache import cache_folder

_FORMAT, _VERSION = "tfemu-resume", 1


@dataclass(frozen=True)
class ResumeFile:
    path: Path
    job: str
    in_cache: bool

    @classmethod
    def of(cls, facts: Iterable[object], path: Path | None) -> "ResumeFile":
        """`facts` are all that the result depends on. Without a path, the file is in the cache."""
        digest = hashlib.sha256()
        for fact in facts:
            digest.update(fact if isinstance(fact, bytes) else ascii(fact).encode())
        job = digest.hexdigest()
        return cls(path or cache_folder("resume") / f"{job}.json", job, path is None)

    def load(self) -> Progress:
        if not self.path.exists():
            return Progress()
        try:
            saved = json.loads(self.path.read_bytes())
        except ValueError:
            saved = None
        if not isinstance(saved, dict) or saved.get("format") != _FORMAT:
            raise InputError(f"{self.path} is not a resume file, and will not be written over")
        if saved.get("version") != _VERSION:
            raise InputError(
                f"{self.path} has version {saved.get('version')}, and this tfemu reads {_VERSION}"
            )
        if saved.get("job") != self.job:
            raise InputError(f"{self.path} is of another job: the model, data, sides or options differ")
        tally = Tally(**self._checked(saved.get("tally"), asdict(Tally())))
        # Version 1 allows a file to hold the tally alone.
        details = saved.get("details", _details(Progress(first_row=tally.done)))
        progress = Progress(tally, **self._checked(details, _details(Progress())))
        if progress.first_row + len(progress.rows) != tally.done:
            raise self._damaged()
        return progress

    def _checked(self, fields: object, example: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(fields, dict) or _types(fields) != _types(example):
            raise self._damaged()
        return fields

    def _damaged(self) -> InputError:
        return InputError(f"{self.path} is damaged; delete it to start again")

    def save(self, progress: Progress) -> None:
        saved = {"format": _FORMAT, "version": _VERSION, "job": self.job, "tally": asdict(progress.tally)}
        try:
            write_output(self.path, json.dumps(saved | {"details": _details(progress)}))
        except InputError:
            if not self.in_cache:  # A read-only home should not stop the job.
                raise

    def finish(self) -> None:
        if self.in_cache:
            with suppress(OSError):
                self.path.unlink()


def _details(progress: Progress) -> dict[str, Any]:
    details = vars(progress) | {"rows": progress.own_rows()}
    return {name: value for name, value in details.items() if name != "tally"}


def _types(fields: dict[str, object]) -> dict[str, type]:
    return {name: type(value) for name, value in fields.items()}
