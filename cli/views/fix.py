"""A fix on the terminal. Before and after come last, where they stay in view."""

from tfemu.analysis.fixing.result import Change, FixResult
from tfemu.analysis.report import wording
from tfemu.analysis.text import counted
from tfemu.cli import terminal

_ITEMS_SHOWN = 20
_LINES_SHOWN = 4


def print_result(result: FixResult, code: str | None) -> None:
    terminal.say(f"{result.model} for {result.after.name}", "bold")
    terminal.say(f"  {wording.provenance(result.after)}", "dim")
    terminal.heading("Changes")
    print_changes(result)
    if result.remaining:
        terminal.heading("Still in the way")
        _print_remaining(result)
    if result.notes:
        terminal.heading("Notes")
        for note in result.notes:
            terminal.say(f"  {note}")
    if code:
        terminal.heading("The application now needs this code")
        for line in code.splitlines():
            terminal.say(line)
    terminal.heading("Delegated")
    print_before_and_after(result)


def print_changes(result: FixResult) -> None:
    for change in result.changes[:_ITEMS_SHOWN]:
        terminal.say(f"  {_title(change)} [{change.kind}]")
        for reason in change.reasons[:_LINES_SHOWN]:
            terminal.say(f"     {reason}", "yellow")
        for line in (*change.summaries, *change.details):
            terminal.say(f"     {line}")
    _print_rest(len(result.changes))
    if not result.changes:
        terminal.say(
            "  None: no rewrite pays." if result.remaining else "  None: the target objects to nothing."
        )


def print_before_and_after(result: FixResult) -> None:
    rows = (
        [label, *wording.summary_row(each)[1:]]
        for label, each in (("before", result.before), ("after", result.after))
    )
    terminal.table(rows, ("", *wording.SUMMARY_COLUMNS[1:]), right=range(2, 7))
    if result.changes and result.passed:
        terminal.say(f"  {_checked(result)}", "green")


def _title(change: Change) -> str:
    if change.op is None:
        return "The whole model"
    return f"{change.op} ({wording.sites(change.sites)})" if change.sites else change.op


def _print_remaining(result: FixResult) -> None:
    for obstacle in result.remaining[:_ITEMS_SHOWN]:
        terminal.say(f"  {obstacle.op} ({wording.sites(obstacle.sites)} of the fixed model)")
        for reason in obstacle.reasons:
            terminal.say(f"     {reason}", "yellow")
        for why in obstacle.why_not:
            terminal.say(f"     {why}")
    _print_rest(len(result.remaining))


def _print_rest(count: int) -> None:
    if count > _ITEMS_SHOWN:
        terminal.say(f"  and {count - _ITEMS_SHOWN:,} more; see --json", "dim")


def _checked(result: FixResult) -> str:
    proof, patches = result.proof, result.patches
    alone = f"{counted(patches.on_samples + patches.on_every_code, 'rewrite')} checked alone"
    alone += f", {patches.on_every_code:,} on every code" if patches.on_every_code else ""
    if proof.not_run:
        return f"The whole model was not run ({proof.not_run}); {alone}."
    outcome = (
        "identical" if not proof.largest_error else f"within {proof.largest_error:.2g} of their largest value"
    )
    runs = counted(proof.runs, "run") + (
        f" ({proof.own_inputs:,} on your inputs)" if proof.own_inputs else ""
    )
    through = f" through {proof.signatures} signatures" if proof.signatures > 1 else ""
    return f"The outputs are {outcome} in {runs}{through}; {alone}."
