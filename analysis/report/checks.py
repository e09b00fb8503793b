"""Conditions for continuous integration: thresholds, and no step back from an earlier report."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from tfemu.analysis.report import wording
from tfemu.analysis.report.result import SCHEMA, Report, TargetReport
from tfemu.analysis.text import counted
from tfemu.errors import InputError


@dataclass(frozen=True)
class Outline:
    """As much of a target's report as a baseline needs."""

    partitions: Mapping[tuple[int, int, str], int | None]
    """By each operator's subgraph, index and name."""
    runs: bool

    @property
    def on_cpu(self) -> list[tuple[int, int, str]]:
        return [operator for operator, partition in self.partitions.items() if partition is None]

    @property
    def partition_count(self) -> int:
        return len(set(self.partitions.values()) - {None})


def failed_checks(
    report: Report,
    min_delegated: Fraction | None = None,
    max_partitions: int | None = None,
    baseline: Mapping[str, Outline] | None = None,
) -> list[str]:
    """Return a sentence for each condition that a target does not meet."""
    failed = []
    for target in report.targets:
        messages = list(_thresholds(target, min_delegated, max_partitions))
        if target.confirmation:
            messages += [each.message for each in target.confirmation.disagreements]
        if baseline is not None:
            if target.name not in baseline:
                raise InputError(f"the baseline has no target {target.name!r}, only {', '.join(baseline)}")
            messages += _regressions(baseline[target.name], _outline(target.to_dict()))
        failed += [f"{target.name}: {message}" for message in messages]
    return failed


def _thresholds(target: TargetReport, least: Fraction | None, most: int | None) -> Iterator[str]:
    if not target.runs and (least is not None or most is not None):
        yield "the model does not run"
    if least is not None and target.operators.delegated < least * target.operators.total:
        share = wording.percent(target.operators)
        yield f"{share} of the operators are delegated, under the minimum of {float(100 * least):g}%"
    if most is not None and len(target.partitions) > most:
        yield f"it has {counted(len(target.partitions), 'partition')}, over the maximum of {most}"


def _regressions(old: Outline, new: Outline) -> Iterator[str]:
    if old.runs and not new.runs:
        yield "the model does not run, but did in the baseline"
    if 0 < old.partition_count < new.partition_count:
        yield f"it has {new.partition_count} partitions, but had {old.partition_count} in the baseline"
    if old.partitions.keys() == new.partitions.keys():
        if lost := [operator for operator in new.on_cpu if old.partitions[operator] is not None]:
            names = ", ".join(dict.fromkeys(name for _, _, name in lost))
            where = wording.sites([operator[:2] for operator in lost])
            yield f"{where} ({names}) moved to the CPU since the baseline"
        return
    # The model has changed, so that indices mean nothing.
    before, after = (Counter(name for _, _, name in outline.on_cpu) for outline in (old, new))
    for name in after - before:
        yield f"it leaves {after[name]} {name} on the CPU, but left {before[name]} in the baseline"


def read_baseline(path: Path) -> dict[str, Outline]:
    """Read what `--json` printed, by target."""
    advice = "make one with `tfemu report MODEL --json`"
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the baseline {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the baseline {path} is not JSON ({error}); {advice}") from None
    try:
        if (schema := _field(data, "schema", int)) != SCHEMA:
            raise InputError(f"its schema is {schema}, not {SCHEMA}")
        return {_field(target, "target", str): _outline(target) for target in _field(data, "targets", list)}
    except InputError as error:
        raise InputError(f"the baseline {path} is not a report: {error}; {advice}") from None


def _outline(target: Any) -> Outline:
    partitions = {
        (_field(row, "subgraph", int), _field(row, "index", int), _field(row, "op", str)): _field(
            row, "partition", int, type(None)
        )
        for row in _field(target, "operators", list)
    }
    return Outline(partitions, _field(target, "runs", bool) if "runs" in target else True)


def _field(record: Any, key: str, *kinds: type) -> Any:
    if not isinstance(record, dict) or key not in record:
        raise InputError(f"the key {key!r} is missing")
    if type(record[key]) not in kinds:
        raise InputError(f"the key {key!r} must hold {kinds[0].__name__}, not {record[key]!r:.40}")
    return record[key]
