"""The cells and sentences that the terminal, Markdown and the page share. None of it is escaped yet."""

from collections import defaultdict
from collections.abc import Sequence
from math import floor

from tfemu.analysis.folding import Fold, Row, fold
from tfemu.analysis.report.result import (
    Fix,
    LogEntry,
    OperatorOnTarget,
    OperatorSummary,
    Report,
    Share,
    TargetReport,
)
from tfemu.analysis.text import counted, site
from tfemu.delegate.placement import Failure
from tfemu.delegate.targets.memory import LIVE_TENSORS

SUMMARY_COLUMNS = ("target", "runs", "operators", "MACs", "partitions", "crossing", "memory", "evidence")
PARTITION_COLUMNS = ("partition", "subgraph", "operators", "MACs", "in", "out")
_SITES_SHOWN = 6


def percent(share: Share) -> str:
    """Round down, so that 100% means all."""
    if share.fraction is None:
        return "-"
    tenths = floor(1000 * share.delegated / share.total)
    return "<0.1%" if share.delegated and not tenths else f"{tenths / 10:g}%"


def quantity(number: int, unit: str = "") -> str:
    """Return three figures and an SI prefix, such as 1.23 MB."""
    value = float(f"{number:.3g}")
    power = min((len(str(abs(int(value)))) - 1) // 3, 4)
    return f"{value / 1000**power:g} {('', 'k', 'M', 'G', 'T')[power]}{unit}".rstrip()


def sites(places: Sequence[tuple[int, int]]) -> str:
    more = f" and {len(places) - _SITES_SHOWN:,} more" if len(places) > _SITES_SHOWN else ""
    shown = ", ".join(site(*place) for place in places[:_SITES_SHOWN])
    return f"operator{'s' * (len(places) > 1)} {shown}{more}"


def place(verdict: OperatorOnTarget) -> str:
    if verdict.partition is None:
        return "CPU"
    return f"P{verdict.partition} {verdict.placement.backend or ''}".rstrip()


def layers(verdicts: Sequence[OperatorOnTarget]) -> str:
    """Return an operator's layers on the first target that takes it."""
    return ", ".join(next((verdict.layers for verdict in verdicts if verdict.layers), ()))


def folded(
    report: Report, every_operator: bool
) -> Sequence[tuple[OperatorSummary, Sequence[OperatorOnTarget]] | Fold]:
    """Return the rows of the table of operators. A block is folded only if every target treats it alike."""
    rows = list(report.side_by_side())
    if every_operator:
        return rows

    shown = fold(
        [
            Row(facts.subgraph, facts.module, (*gist(facts, verdicts), *map(str, facts.outputs)))
            for facts, verdicts in rows
        ]
    )
    return [entry if isinstance(entry, Fold) else rows[entry] for entry in shown]


def gist(facts: OperatorSummary, verdicts: Sequence[OperatorOnTarget]) -> tuple[object, ...]:
    """Return what an operator is and what the targets say of it, wherever in the model it stands."""
    said = (
        (each.partition is None, each.placement.backend, *each.reasons, *each.warnings) for each in verdicts
    )
    return facts.label, *said


def remarks(report: Report, verdicts: Sequence[OperatorOnTarget]) -> list[str]:
    """Return an operator's reasons and warnings, each once, with the targets that it holds for."""
    holders = defaultdict(list)
    for target, verdict in zip(report.targets, verdicts, strict=True):
        for text in (*verdict.reasons, *(f"warning: {warning}" for warning in verdict.warnings)):
            holders[text].append(target.name)
    if len(verdicts) == 1:
        return list(holders)
    return [f"{', '.join(names)}: {text}" for text, names in holders.items()]


def summary_row(target: TargetReport) -> list[str]:
    return [
        target.name,
        _runs(target),
        f"{target.operators.delegated:,}/{target.operators.total:,} ({percent(target.operators)})",
        percent(target.macs),
        f"{len(target.partitions):,}",
        quantity(target.boundary_bytes, "B"),
        _memory(target),
        target.evidence.value,
    ]


def _memory(target: TargetReport) -> str:
    memory = target.memory
    if memory.method == LIVE_TENSORS:
        return f"{quantity(target.peak_activation_bytes, 'B')} {LIVE_TENSORS}"
    if memory.sram_bytes is not None and memory.cycles:
        return f"{quantity(memory.sram_bytes, 'B')} SRAM"
    return "-" if memory.arena_bytes is None else f"{quantity(memory.arena_bytes, 'B')} arena"


def _runs(target: TargetReport) -> str:
    """The table is often all that is read, so a plain yes means that nothing is known against it."""
    answer = target.confirmation and target.confirmation.answer
    if not target.runs or (answer and answer.failure):
        return "NO"
    if answer and answer.wrong:
        return "WRONGLY"
    return "warned" if any(verdict.placement.warnings for verdict in target.verdicts) else "yes"


def log_entry(entry: LogEntry) -> str:
    where = f" ({sites(entry.operators)})" if entry.operators else ""
    verb = "as predicted" if entry.agrees else "DIFFERS from the prediction"
    return f"Line {entry.line:,} of the log{where}: {entry.text} -- {verb}: {entry.predicted}"


def confirmation(target: TargetReport) -> list[str]:
    """Return what the real tool said, if it was to be asked."""
    if target.confirmation is None:
        return []
    answer = target.confirmation.answer
    if answer is None:
        return [f"Not confirmed: {target.confirmation.why_not}."]
    if target.confirmation.disagreements:
        return [
            f"Disagreement ({each.kind.value}): {each.message}" for each in target.confirmation.disagreements
        ]
    if answer.failure or answer.wrong:
        return [f"Confirmed by the real tool: {answer.failure or answer.wrong}"]
    values = "its values too" if answer.computed else "but its values were not checked"
    return [f"Confirmed by the real tool on this model, {values}."]


def partition_rows(target: TargetReport) -> list[list[str]]:
    return [
        [
            f"P{part.partition}",
            str(part.subgraph),
            f"{part.operators:,}",
            quantity(part.macs),
            quantity(part.input_bytes, "B"),
            quantity(part.output_bytes, "B"),
        ]
        for part in target.partitions
    ]


def provenance(target: TargetReport) -> str:
    return f"{target.target.version}: {target.target.verification}"


def failures(target: TargetReport) -> list[str]:
    return [_failure(fault) for fault in target.failures]


def _failure(fault: Failure) -> str:
    effect = "The model does not run" if fault.fatal else f"Subgraph {fault.subgraph} stays on the CPU"
    where = sites([(fault.subgraph, index) for index in fault.operators])
    return f"{effect} ({where}): {fault.finding.message}. {fault.finding.hint}".rstrip()


def fix_title(fix: Fix, target: TargetReport) -> str:
    macs_won, partitions_saved, operators_won = fix.gain
    gains = [counted(operators_won, "operator")] if operators_won > 0 else []
    if macs_won > 0:
        gains.insert(0, f"{percent(Share(macs_won, target.macs.total))} of the MACs")
    outcome = f"wins {' and '.join(gains)}" if gains else "wins nothing on its own"
    if partitions_saved:
        verb = "saves" if partitions_saved > 0 else "adds"
        outcome += f", {verb} {counted(abs(partitions_saved), 'partition')}"
    return f"{', '.join(fix.ops)} ({sites(fix.sites)}): {outcome}"


def warnings(target: TargetReport) -> list[str]:
    """Return each of the target's warnings once, with the operators that it is about."""
    places = defaultdict(list)
    for verdict in target.verdicts:
        for warning in verdict.warnings:
            places[verdict.facts.op, warning].append((verdict.facts.subgraph, verdict.facts.index))
    return [f"{op} ({sites(found)}): {warning}" for (op, warning), found in places.items()]
