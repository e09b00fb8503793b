"""A comparison on the terminal."""

from tfemu.analysis.comparison import wording
from tfemu.analysis.comparison.result import Comparison, OperatorResult, OutputResult
from tfemu.analysis.folding import Row, fold
from tfemu.cli import terminal
from tfemu.cli.views.arithmetic import print_arithmetic

_STYLES = {"exact": "green", "rounding": "yellow", "suspect": "bold red", "unchecked": "dim"}
_RANKED = 15
_LONGEST_TABLE = 40


def print_comparison(comparison: Comparison, every_operator: bool = False) -> None:
    print_sides(comparison)
    print_findings(comparison, every_operator, comparison.summary)


def print_sides(comparison: Comparison) -> None:
    terminal.say(f"{comparison.side} against {comparison.against}", "bold")
    terminal.table([note] for note in comparison.inputs)


def print_findings(comparison: Comparison, every_operator: bool, summary: str) -> None:
    # A language model has an output for each block's cache.
    outputs = list(comparison.outputs)
    if len(outputs) > _LONGEST_TABLE and not every_operator:
        outputs = sorted(outputs, key=_concern, reverse=True)[:_RANKED]
    if outputs:
        is_whole = len(outputs) == len(comparison.outputs)
        terminal.heading("Outputs" if is_whole else f"The worst of {len(comparison.outputs):,} outputs")
        terminal.table(
            (
                (output.name, output.type, *wording.cells(output.error), _verdict(output.verdict))
                for output in outputs
            ),
            ("name", "type", "max error", "differ", "SQNR", "verdict"),
            right=(2, 3, 4),
        )
    rows = (row for row in comparison.operators if row.arithmetic and not row.arithmetic["modelled"])
    print_arithmetic((row.op, row.arithmetic) for row in rows)
    _print_operators(comparison, every_operator)
    terminal.say()
    for note in comparison.notes:
        terminal.say(f"Note: {note}.", "dim")
    for warning in comparison.warnings:
        terminal.say(f"Warning: {warning}.", "yellow")
    is_sure = not (comparison.caveats or comparison.stale)
    terminal.say(summary, f"bold {'red' if not comparison.passed else 'green' if is_sure else 'yellow'}")
    if first := comparison.first_suspect:
        terminal.table([line] for line in wording.evidence(first))
    for failure in wording.other_failures(comparison):
        terminal.say(failure, "red")


def _concern(output: OutputResult) -> tuple[int, float]:
    return output.verdict.rank, output.error.max_abs if output.error else 0


def _print_operators(comparison: Comparison, every_operator: bool) -> None:
    if not comparison.operators:
        return
    terminal.heading(wording.tally(comparison))
    if every_operator:
        shown = list(comparison.operators)
    elif comparison.twins:
        terminal.say("  Those that add the most error; --all lists every one.", "dim")
        shown = [operator for operator in comparison.ranked_operators[:_RANKED] if _differs(operator)]
    else:
        shown = [operator for operator in comparison.operators if _differs(operator)]
        if len(shown) > _LONGEST_TABLE:
            terminal.say("  The suspects and those that add the most error; --all lists every one.", "dim")
            noisiest = {
                operator.site for operator in comparison.ranked_operators[:_RANKED] + comparison.suspects
            }
            shown = [operator for operator in shown if operator.site in noisiest]
    if not shown:
        return
    columns = ["#", "operator", "local", "differ", "SQNR", "accumulated", "differ", "SQNR", "verdict"]
    columns += ["module"] * any(operator.module for operator in shown)
    # Only blocks with the same verdicts fold, and never one with a suspect.
    gists = ((each.op, each.verdict, each.verdict == "suspect" and each.site) for each in shown)
    folded = fold([Row(each.subgraph, each.module, gist) for each, gist in zip(shown, gists, strict=True)])
    rows = (_row(shown[entry])[: len(columns)] for entry in folded if isinstance(entry, int))
    terminal.table(rows, columns, right=(0, 2, 3, 4, 5, 6, 7))
    for entry in folded:
        if not isinstance(entry, int):
            terminal.say(f"  {entry}; --output saves their figures", "dim")


def _differs(operator: OperatorResult) -> bool:
    errors = operator.local, operator.accumulated
    return operator.verdict == "suspect" or any(error and error.differing for error in errors)


def _row(operator: OperatorResult) -> tuple[object, ...]:
    errors = *wording.cells(operator.local), *wording.cells(operator.accumulated)
    return (
        operator.site,
        operator.composite or operator.op,
        *errors,
        _verdict(operator.verdict),
        operator.module or "",
    )


def _verdict(verdict: str) -> object:
    return terminal.styled(verdict, _STYLES[verdict])
