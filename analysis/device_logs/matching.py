"""Finds the operators that a log speaks of, and holds each of its statements against the prediction."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfemu.analysis.device_logs.reading import Claim, Statement, read_statements
from tfemu.analysis.report.result import LogEntry, OperatorOnTarget, Report, TargetReport
from tfemu.analysis.text import counted
from tfemu.errors import InputError
from tfemu.parsers.enums import BuiltinOperator
from tfemu.parsers.inputs.arrays import read_file


def read_device_log(path: Path) -> list[Statement]:
    statements = read_statements(read_file(path).decode("utf-8-sig", "replace"))
    if not statements:
        raise InputError(
            f"{path} says nothing of delegation or of a failure; give the whole UTF-8 log of the app "
            "(logcat), benchmark_model, the Edge TPU compiler or Vela"
        )
    return statements


def target_of(statements: Sequence[Statement]) -> str:
    """XNNPACK takes what another delegate leaves, so it is the log's target only if it is alone."""
    named = [each.families[0] for each in statements if each.families]
    if not named:
        raise InputError("the log does not name its delegate; give it with --target")
    return min(named, key=lambda name: name == "xnnpack")


def with_log(report: Report, statements: Sequence[Statement]) -> Report:
    targets = []
    for target in report.targets:
        family = target.target.family
        own = [
            each for each in statements if each.families is None or family is None or family in each.families
        ]
        if family is None:  # A user's own target stands for whichever delegate came first.
            first = next((each.families for each in own if each.families), None)
            own = [each for each in own if each.families in (None, first)]
        # An app may load its model many times.
        unique = {(each.claim, each.text): each for each in reversed(own)}.values()
        entries = [_entry(each, target) for each in sorted(unique, key=lambda each: each.line)]
        targets.append(replace(target, log=tuple(entries)))
    if not any(target.log for target in targets):
        raise InputError(f"the log is of another delegate; try --target {target_of(statements)}")
    return replace(report, targets=targets)


def _entry(statement: Statement, target: TargetReport) -> LogEntry:
    spoken_of = _operators(statement, target.verdicts)
    agrees, predicted = _held_against(statement, target, spoken_of)
    sites = tuple((verdict.facts.subgraph, verdict.facts.index) for verdict in spoken_of)
    return LogEntry(statement.line, statement.text, sites, predicted, agrees)


def _operators(statement: Statement, verdicts: Sequence[OperatorOnTarget]) -> list[OperatorOnTarget]:
    if statement.tensor is not None:
        return [each for each in verdicts if any(x.name == statement.tensor for x in each.facts.outputs)]
    named = [each for each in verdicts if each.facts.op == statement.op or _is_custom(each, statement.op)]
    if statement.index is not None:
        return [each for each in named if each.facts.index == statement.index]
    refused = [each for each in named if each.partition is None]
    return refused if refused and statement.count is None else named


def _is_custom(verdict: OperatorOnTarget, op: str | None) -> bool:
    """The Edge TPU compiler does not tell custom operators apart."""
    return op == "CUSTOM" and verdict.facts.op not in BuiltinOperator.__members__


def _held_against(
    statement: Statement, target: TargetReport, spoken_of: Sequence[OperatorOnTarget]
) -> tuple[bool, str]:
    """Return whether the prediction agrees, and what it is."""
    if statement.claim is Claim.FAILS:
        return not target.runs, "the model runs" if target.runs else "the model does not run"
    if statement.claim is Claim.LEFT:
        if not spoken_of:
            return statement.count == 0, "this model has no such operator"
        left = sum(verdict.partition is None for verdict in spoken_of)
        agrees = left > 0 if statement.count is None else left == statement.count
        return agrees, f"{left:,} of {len(spoken_of):,} on the CPU"
    verdicts = [each for each in target.verdicts if each.facts.subgraph == statement.subgraph]
    taken = [verdict.partition for verdict in verdicts if verdict.partition is not None]
    if statement.claim is Claim.PARTITIONS:
        return len(set(taken)) == statement.count, counted(len(set(taken)), "partition")
    predicted = f"{len(taken):,} of {len(verdicts):,} operators delegated"
    if statement.total not in (None, len(verdicts)):
        return False, f"{predicted}; the log is of another model, or another delegate was applied first"
    return len(taken) == (len(verdicts) if statement.claim is Claim.WHOLE else statement.count), predicted
