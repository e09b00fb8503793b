"""The float16 risk table on the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfemu.analysis.fp16.result import RiskTable
from tfemu.analysis.text import counted, site
from tfemu.cli import terminal

if TYPE_CHECKING:
    from tfemu.analysis.fp16.rescuing import Rescue

_SHOWN_OPERATORS = 20


def print_risks(table: RiskTable, every: bool) -> None:
    terminal.say("Inputs", "bold")
    terminal.table([note] for note in table.inputs)
    if not table.operators and table.passed:
        terminal.heading("No operator would compute in float16, so it changes nothing in this model.")
        return
    terminal.heading("Arithmetic")
    terminal.table([[table.arithmetic.name, table.arithmetic.half], ["", table.arithmetic.verification]])
    terminal.heading("Operators")
    _print_operators(table, len(table.operators) if every else _SHOWN_OPERATORS)
    terminal.say()
    _print_verdict(table)


def print_rescue(rescue: Rescue) -> None:
    terminal.heading("Rescaling")
    for region in rescue.regions:
        names = [
            f"{site(region.subgraph, i)} ({op})" for i, op in zip(region.operators, region.ops, strict=True)
        ]
        listed = ", ".join(names[:_SHOWN_OPERATORS]) + ", ..." * (len(names) > _SHOWN_OPERATORS)
        terminal.say(f"  Not {listed}: {region.why_not}" if region.why_not else f"  Rescaled {listed}")
    for note in rescue.notes:
        terminal.say(f"  {note}")
    if all(region.why_not for region in rescue.regions):
        terminal.say("  No operator is rescaled, so the file is a copy.")
        return
    terminal.heading("The rescaled model, which is equal in float32")
    _print_verdict(rescue.table)


def _print_verdict(table: RiskTable) -> None:
    if first := table.first_overflow:
        terminal.say(f"The first overflow is at operator {site(*first.site)} ({first.op}).", "red")
    verdict = "within" if table.passed else "beyond"
    judged = f"{table.error:.2g} of their peak, {verdict} the tolerance of {table.tolerance:g}"
    terminal.say(f"The outputs are off by {judged}.", "green" if table.passed else "bold red")
    if not table.passed:
        _print_remedy(table)


def _print_operators(table: RiskTable, most: int) -> None:
    ranked = sorted(table.operators, key=lambda row: (row.overflows, bool(row.risks), row.peak), reverse=True)
    rows = (
        (
            site(*row.site),
            row.op,
            f"{row.peak:.5g}",
            "" if row.headroom is None else f"{row.headroom:,.{2 if row.headroom < 10 else 0}f}x",
            terminal.styled("; ".join(row.risks), "red" if row.overflows else "yellow"),
        )
        for row in sorted(ranked[:most], key=lambda row: row.site)
    )
    terminal.table(rows, ["#", "operator", "peak", "headroom", "risks"], right=[0, 2, 3])
    if len(ranked) > most:
        terminal.say(f"  and {len(ranked) - most:,} more; see --all", "dim")


def _print_remedy(table: RiskTable) -> None:
    remedy, names = table.remedy, {row.site: f" ({row.op})" for row in table.operators}
    listed = ", ".join(site(*place) + names.get(place, "") for place in remedy.sites[:_SHOWN_OPERATORS])
    if len(remedy.sites) > _SHOWN_OPERATORS:
        listed += f" and {len(remedy.sites) - _SHOWN_OPERATORS:,} more; see --json"
    count = counted(len(remedy.sites), "operator")
    terminal.say(f"With {count} in float32, they are off by {remedy.error:.2g}: {listed}")
    if not remedy.is_minimal:
        terminal.say("A smaller set may do; see --trials.", "dim")
