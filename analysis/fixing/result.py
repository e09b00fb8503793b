"""What `tfemu.fix` returns."""

import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tfemu.analysis.files import check_output, write_output
from tfemu.analysis.fixing.proof import Proof
from tfemu.analysis.report.result import TargetReport
from tfemu.delegate.rewrites.core.rewrite import Kind
from tfemu.delegate.rewrites.interface.duties import (
    STATE_SUFFIX,
    CarryState,
    Duty,
    RunTail,
    application_code,
    beside,
)
from tfemu.errors import RunError
from tfemu.parsers.containers.origin import Origin
from tfemu.parsers.writer import write_model

SCHEMA = 1


@dataclass(frozen=True)
class Change:
    """The same rewrites, applied to one or more operators of a kind for the same reason."""

    kind: Kind
    rewrites: tuple[str, ...]
    summaries: tuple[str, ...]
    reasons: tuple[str, ...]
    op: str | None = None
    """None for a change to the model as a whole."""
    sites: tuple[tuple[int, int], ...] = ()
    """The subgraph and index of each operator, in the original model."""
    details: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("rewrites", "summaries", "reasons", "details")}
        return {"class": self.kind.value, "op": self.op, "operators": _sites(self.sites), **lists}


@dataclass(frozen=True)
class Obstacle:
    """Operators of a kind that the target still refuses, or may compute wrongly."""

    op: str
    sites: tuple[tuple[int, int], ...]
    """In the fixed model."""
    reasons: tuple[str, ...]
    why_not: tuple[str, ...]
    """Why no rewrite was applied."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "operators": _sites(self.sites),
            "reasons": list(self.reasons),
            "why_not": list(self.why_not),
        }


@dataclass(frozen=True)
class PatchTally:
    """How each rewritten group of operators was checked on its own."""

    on_every_code: int = 0
    on_samples: int = 0
    only_in_the_model: int = 0


@dataclass(frozen=True, repr=False)
class FixResult:
    model: str
    before: TargetReport
    after: TargetReport
    changes: Sequence[Change]
    remaining: Sequence[Obstacle]
    proof: Proof
    patches: PatchTally
    notes: Sequence[str]
    duties: Sequence[Duty]
    origin: Origin
    _content: bytes

    def __repr__(self) -> str:
        return f"<FixResult of {self.model!r} on {self.after.name}: {len(self.changes)} changes>"

    @property
    def passed(self) -> bool:
        """Whether the proof held."""
        return self.proof.failure is None

    @property
    def content(self) -> bytes:
        """The fixed `.tflite` file. If nothing paid, it is the original."""
        if not self.passed:
            raise RunError(f"the fixed model failed its check: {self.proof.failure}")
        return self._content

    def code(self, output: str | os.PathLike[str] = "fixed.tflite") -> str | None:
        """Return the Python that the application needs round the fixed model, if it needs any."""
        return application_code(self.duties, Path(output)) if self.duties else None

    def save(self, output: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> list[Path]:
        """Write the fixed model, in the bundle that it came in, and beside it any tail or initial state.

        Neither the original nor any file in `inputs` is ever written over.
        """
        path, kept = Path(output), [*inputs, *filter(None, [self.origin.file])]
        files = {path: self.origin.packed(self.content, path)} | {
            beside(path, suffix): data for suffix, data in self._companions.items()
        }
        for each in files:
            check_output(each, kept)
        for each, data in files.items():
            write_output(each, data, kept)
        return list(files)

    @cached_property
    def _companions(self) -> dict[str, bytes]:
        files = {each.suffix: write_model(each.tail) for each in self.duties if isinstance(each, RunTail)}
        states: dict[str, Any] = {
            each.variable: each.initial
            for each in self.duties
            if isinstance(each, CarryState) and not each.starts_uniform
        }
        if states:
            np.savez(file := io.BytesIO(), **states)
            files[STATE_SUFFIX] = file.getvalue()
        return files

    def to_dict(self) -> dict[str, Any]:
        """Return what `tfemu fix --json` prints, but for the files and the code."""
        before, after = (_summary(each) for each in (self.before, self.after))
        return {
            "schema": SCHEMA,
            "model": self.model,
            "target": self.after.name,
            "passed": self.passed,
            "before": before,
            "after": after,
            "changes": [change.to_dict() for change in self.changes],
            "remaining": [obstacle.to_dict() for obstacle in self.remaining],
            "proof": asdict(self.proof) | {"patches": asdict(self.patches)},
            "notes": list(self.notes),
        }


def _summary(report: TargetReport) -> dict[str, Any]:
    return {"runs": report.runs, **replace(report, fixes=()).to_dict()["summary"]}


def _sites(sites: Iterable[tuple[int, int]]) -> list[dict[str, int]]:
    return [{"subgraph": subgraph, "index": index} for subgraph, index in sites]
