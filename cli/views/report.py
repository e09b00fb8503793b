"""A report on the terminal. The conclusions come last, where they stay in view."""

from collections.abc import Sequence
from pathlib import Path

from rich.segment import Segment, Segments
from rich.style import Style

from tfemu.analysis.folding import Fold
from tfemu.analysis.report import memory_wording, wording
from tfemu.analysis.report.result import Fix, Report, TargetReport
from tfemu.analysis.text import printable, site
from tfemu.cli import terminal
from tfemu.delegate.targets.evidence import Evidence

_ITEMS_SHOWN = 10
_FIXES_SHOWN = 5
_WIDEST_COLUMN = 40
_DIM, _DELEGATED, _REFUSED = Style(dim=True), Style(color="green"), Style(color="yellow")


def print_report(
    report: Report, with_operators: bool, saved: Sequence[Path], every_operator: bool = False
) -> None:
    terminal.say(report.model, "bold")
    if with_operators:
        _print_operators(report, every_operator)
    for target in report.targets:
        _print_target(target)
    terminal.heading("Delegated")
    print_summary(report)
    terminal.saved(saved)
    for warning in _first(report.warnings):
        terminal.warn(warning)


def print_summary(report: Report) -> None:
    terminal.table(map(wording.summary_row, report.targets), wording.SUMMARY_COLUMNS, right=range(2, 7))


def _print_fix(fix: Fix, target: TargetReport, lead: str) -> None:
    terminal.say(f"  {lead} {wording.fix_title(fix, target)}")
    for reason in fix.reasons:
        terminal.say(f"     {reason}", "yellow")
    for hint in fix.hints:
        terminal.say(f"     {hint}")


def _print_operators(report: Report, every_operator: bool) -> None:
    """Pad the columns by hand: Rich's tables take a millisecond a row, and have no rows that span."""
    head = ["#", "operator", "output", *(printable(target.name) for target in report.targets), "layers"]
    rows, remarks, above = [head], [list[str]()], [list[str]()]
    module, pending = None, list[str]()
    for entry in wording.folded(report, every_operator):
        if isinstance(entry, Fold):
            pending.append(f"... {entry}")
            continue
        facts, verdicts = entry
        if facts.module and facts.module != module:
            pending.append(str(module := facts.module))
        above.append(pending)
        pending = []
        output = str(facts.outputs[0]) if facts.outputs else ""
        number, places = site(facts.subgraph, facts.index), map(wording.place, verdicts)
        rows.append([number, printable(facts.label), output, *places, wording.layers(verdicts)])
        remarks.append(wording.remarks(report, verdicts))
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]

    segments = []

    def headings(lines: Sequence[str]) -> list[Segment]:
        return [Segment(f"{' ' * (widths[0] + 4)}{printable(line)}\n", _DIM) for line in lines]

    for row, texts, lines in zip(rows, remarks, above, strict=True):
        segments += headings(lines)
        cells = [row[0].rjust(widths[0]), *map(str.ljust, row[1:-1], widths[1:]), row[-1]]
        if not cells[-1]:
            cells[-2:] = [row[-2]]
        for column, cell in enumerate(cells):
            is_place = 3 <= column < len(head) - 1
            style = (_REFUSED if cell.startswith("CPU") else _DELEGATED) if is_place else None
            segments.append(Segment(f"  {cell}", _DIM if row is head else style))
        segments += [Segment(f"\n{' ' * (widths[0] + 6)}{printable(text)}", _REFUSED) for text in texts]
        segments.append(Segment.line())
    terminal.console().print(Segments(segments + headings(pending)), crop=False)


def _print_target(target: TargetReport) -> None:
    terminal.heading(target.name)
    terminal.say(f"  {wording.provenance(target)}", "dim")
    for line in wording.confirmation(target):
        terminal.say(f"  {line}", "red" if target.evidence is Evidence.CONTRADICTED else "dim")
    differing = [entry for entry in target.log if not entry.agrees]
    for line in _first([wording.log_entry(entry) for entry in differing]):
        terminal.say(f"  {line}", "red")
    for line in _first([wording.log_entry(entry) for entry in target.log if entry.agrees]):
        terminal.say(f"  {line}", "dim")
    for failure in wording.failures(target):
        terminal.say(f"  {failure}", "red")
    for warning in _first(wording.warnings(target)):
        terminal.say(f"  Warning for {warning}", "yellow")
    plot = [] if terminal.console().options.ascii_only else memory_wording.text_plot(target)
    for line in (*memory_wording.lines(target), *plot):
        terminal.say(f"  {line}")
    if len(target.partitions) > 1 or target.boundary_bytes:
        terminal.table(wording.partition_rows(target)[:_ITEMS_SHOWN], wording.PARTITION_COLUMNS, range(1, 6))
        if len(target.partitions) > _ITEMS_SHOWN:
            terminal.say(f"  {_more(len(target.partitions) - _ITEMS_SHOWN)}", "dim")
    if target.fixes:
        terminal.say("  Fix first", "bold")
    for rank, fix in enumerate(target.fixes[:_FIXES_SHOWN], 1):
        _print_fix(fix, target, f"{rank}.")
    if len(target.fixes) > _FIXES_SHOWN:
        terminal.say(f"  {_more(len(target.fixes) - _FIXES_SHOWN)}", "dim")


def _first(texts: Sequence[str]) -> list[str]:
    return [*texts[:_ITEMS_SHOWN], *([_more(len(texts) - _ITEMS_SHOWN)] if len(texts) > _ITEMS_SHOWN else [])]


def _more(count: int) -> str:
    return f"and {count:,} more; see --json"
