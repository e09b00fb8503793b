"""A data set's result on the terminal."""

from typing import Any

from tfemu.analysis.evaluation import tables
from tfemu.analysis.evaluation.result import Evaluation
from tfemu.analysis.text import counted
from tfemu.cli import terminal

_LAYERS_SHOWN = 15
_SAMPLES_SHOWN = 20


def print_evaluation(evaluation: Evaluation) -> None:
    tally, against = evaluation.tally, evaluation.against
    terminal.say(evaluation.heading, "bold")
    terminal.table([note] for note in (*evaluation.inputs, *evaluation.notes))
    _print(tables.metrics(evaluation))
    if against and evaluation.has_answers:
        terminal.say(f"  {counted(tally.flips, 'answer')} flipped.", "yellow" if tally.flips else "")
    _print(tables.errors(evaluation))
    _print(tables.layers(evaluation, _LAYERS_SHOWN))
    _print(_samples(evaluation))
    for table in tables.problems(evaluation, _SAMPLES_SHOWN):
        _print(table)
    if against and not evaluation.has_layers and evaluation.lowest:
        terminal.say()
        terminal.say("Add --layers to rank the operators by the error that each adds.", "dim")
    elif not (against or evaluation.labelled):
        terminal.say()
        terminal.say("A metric needs labels, from --truth, or a second side, from `tfemu compare`.", "dim")


def _samples(evaluation: Evaluation) -> tables.Table | None:
    answered = [each for each in evaluation.samples if any(each.answers)]
    if not evaluation.against and len(answered) <= _SAMPLES_SHOWN and answered:
        return tables.samples(evaluation, "Samples", answered)
    if not (evaluation.against or evaluation.labelled):
        return tables.samples(
            evaluation, "First samples; --output FILE.csv has them all", answered[:_SAMPLES_SHOWN]
        )
    if not evaluation.samples and evaluation.tally.worst:  # A resume file held only totals.
        columns = "sample", "error", "answer", "against", "true class"
        return tables.Table("Worst samples", columns, list(map(_cells, evaluation.tally.worst)))
    return tables.samples(evaluation, "Worst samples", evaluation.lowest)


def _cells(sample: dict[str, Any]) -> list[str]:
    classes = (sample[key] for key in ("answer", "against_answer", "true_class"))
    return [
        sample["sample"],
        f"{sample['error']:.3g}",
        *("" if each is None else str(each) for each in classes),
    ]


def _print(table: tables.Table | None) -> None:
    if table:
        terminal.heading(table.title)
        terminal.table(table.rows, table.columns, table.right)
