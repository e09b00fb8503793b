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
from tfemu.delegate.targets.memory import LIVE_TENSORS
from tfemu.errors import InputError
from tfemu.parsers.names import suggestion

_DOES_NOT_RUN = "the model does not run"
# What must not grow, and by what share it may. Training again changes a file's names and its compression.
_COSTS = {
    "macs": ("MACs", 0),
    "peak_activation_bytes": ("bytes of live tensors", 0),
    "arena_bytes": ("bytes of arena", 0),
    "sram_bytes": ("bytes of SRAM", 0),
    "model_bytes": ("bytes in its file", 0.01),
}


@dataclass(frozen=True)
class Outline:
    """As much of a target's report as a baseline needs."""

    partitions: Mapping[tuple[int, int, str], int | None]
    """By each operator's subgraph, index and name."""
    runs: bool
    costs: Mapping[str, int]
    """By their keys in the JSON. An older report lacks some."""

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
    max_arena: int | None = None,
    max_flash: int | None = None,
) -> list[str]:
    """Return a sentence for each condition that a target does not meet."""
    if max_arena is not None and all(target.memory.method == LIVE_TENSORS for target in report.targets):
        raise InputError("--max-arena needs a target that has an arena: tflite-micro, or an Ethos-U")
    failed = []
    for target in report.targets:
        messages = list(_thresholds(target, min_delegated, max_partitions))
        messages += _memory_limits(target, max_arena, max_flash)
        if target.confirmation:
            messages += [each.message for each in target.confirmation.disagreements]
        if lines := [str(entry.line) for entry in target.log if not entry.agrees]:
            messages.append(f"the log differs from the prediction, first on line {lines[0]}")
        if baseline is not None:
            if target.name not in baseline:
                raise InputError(f"the baseline has no target {target.name!r}, only {', '.join(baseline)}")
            messages += _regressions(baseline[target.name], _outline(target.to_dict()))
        failed += [f"{target.name}: {message}" for message in dict.fromkeys(messages)]
    return failed


def _thresholds(target: TargetReport, least: Fraction | None, most: int | None) -> Iterator[str]:
    if not target.runs and (least is not None or most is not None):
        yield _DOES_NOT_RUN
    if least is not None and target.operators.delegated < least * target.operators.total:
        share = wording.percent(target.operators)
        yield f"{share} of the operators are delegated, under the minimum of {float(100 * least):g}%"
    if most is not None and len(target.partitions) > most:
        yield f"it has {counted(len(target.partitions), 'partition')}, over the maximum of {most}"


def _memory_limits(target: TargetReport, max_arena: int | None, max_flash: int | None) -> Iterator[str]:
    memory = target.memory
    if memory.method == LIVE_TENSORS:
        max_arena = None
    if not target.runs and (max_arena is not None or max_flash is not None):
        yield _DOES_NOT_RUN
    for name, size, most in (
        ("arena", memory.arena_bytes, max_arena),
        ("file", memory.model_bytes, max_flash),
    ):
        if most is not None and size is None:
            yield f"the size of its {name} is not known. {' '.join(memory.notes)}"
        elif most is not None and size is not None and size > most:
            yield f"its {name} takes {size:,} bytes, over the maximum of {most:,}"


def _growth(old: Mapping[str, int], new: Mapping[str, int]) -> Iterator[str]:
    shared = old.keys() & new.keys()
    if "arena_bytes" in shared:
        shared -= {"peak_activation_bytes"}
    for key, (name, slack) in _COSTS.items():
        if key in shared and new[key] > old[key] * (1 + slack):
            yield f"it has {new[key]:,} {name}, but had {old[key]:,} in the baseline"


def _regressions(old: Outline, new: Outline) -> Iterator[str]:
    yield from _growth(old.costs, new.costs)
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


def read_baseline(path: Path, model: str) -> dict[str, Outline]:
    """Read one model's outline on each target. A report of one model serves whatever that was called."""
    baselines = read_baselines(path)
    if model not in baselines and len(baselines) != 1:
        raise InputError(f"the baseline {path} has no model {model!r}{suggestion(model, baselines)}")
    return baselines[model if model in baselines else next(iter(baselines))]


def read_baselines(path: Path) -> dict[str, dict[str, Outline]]:
    """Read what `--json` printed for one model or several, by model and target."""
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
        if "models" not in data:
            return {str(data.get("model")): _outlines(data)}
        entries = _field(data, "models", list)
        results = {_field(each, "name", str): _field(each, "result", dict, type(None)) for each in entries}
        return {name: _outlines(result) for name, result in results.items() if result is not None}
    except InputError as error:
        raise InputError(f"the baseline {path} is not a report: {error}; {advice}") from None


def _outlines(report: Any) -> dict[str, Outline]:
    return {_field(target, "target", str): _outline(target) for target in _field(report, "targets", list)}


def _outline(target: Any) -> Outline:
    partitions = {
        (_field(row, "subgraph", int), _field(row, "index", int), _field(row, "op", str)): _field(
            row, "partition", int, type(None)
        )
        for row in _field(target, "operators", list)
    }
    records = [_field(target, key, dict) for key in ("summary", "memory") if key in target]
    costs = {key: _field(each, key, int) for each in records for key in _COSTS if each.get(key) is not None}
    return Outline(partitions, _field(target, "runs", bool) if "runs" in target else True, costs)


def _field(record: Any, key: str, *kinds: type) -> Any:
    if not isinstance(record, dict) or key not in record:
        raise InputError(f"the key {key!r} is missing")
    if type(record[key]) not in kinds:
        raise InputError(f"the key {key!r} must hold {kinds[0].__name__}, not {record[key]!r:.40}")
    return record[key]
