"""A fix on the terminal. Before and after come last, where they stay in view."""

from tfemu.analysis.fixing.result import FixResult
from tfemu.analysis.fixing.wording import before_and_after, change_title, checked, no_changes, obstacle_title
from tfemu.analysis.report import wording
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
        terminal.say(f"  {change_title(change)} [{change.kind}]")
        for reason in change.reasons[:_LINES_SHOWN]:
            terminal.say(f"     {reason}", "yellow")
        for line in (*change.summaries, *change.details):
            terminal.say(f"     {line}")
    _print_rest(len(result.changes))
    if not result.changes:
        terminal.say(f"  {no_changes(result)}")


def print_before_and_after(result: FixResult) -> None:
    terminal.table(before_and_after(result), ("", *wording.SUMMARY_COLUMNS[1:]), right=range(2, 7))
    if result.changes and result.passed:
        terminal.say(f"  {checked(result)}", "green")


def _print_remaining(result: FixResult) -> None:
    for obstacle in result.remaining[:_ITEMS_SHOWN]:
        terminal.say(f"  {obstacle_title(obstacle)}")
        for reason in obstacle.reasons:
            terminal.say(f"     {reason}", "yellow")
        for why in obstacle.why_not:
            terminal.say(f"     {why}")
    _print_rest(len(result.remaining))


def _print_rest(count: int) -> None:
    if count > _ITEMS_SHOWN:
        terminal.say(f"  and {count - _ITEMS_SHOWN:,} more; see --json", "dim")
