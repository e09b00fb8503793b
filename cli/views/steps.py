"""Runs and comparisons of several steps on the terminal."""

from tfemu.analysis.generation.result import StepResult, StepwiseComparison, TokenResult
from tfemu.analysis.generation.running import Generation
from tfemu.analysis.text import counted
from tfemu.cli import terminal
from tfemu.cli.views.comparison import print_findings, print_sides

_LONGEST_TABLE = 40
_ENDINGS = {
    "steps": "--steps allows more",
    "stop token": "the last is a stop token",
    "full cache": "the cache is full",
}


def print_generation(generation: Generation) -> None:
    data = generation.to_dict()
    terminal.say(f"Prompt of {counted(len(data['prompt']), 'token')}", "bold")
    terminal.say(f"  {' '.join(map(str, data['prompt']))}")
    terminal.heading(f"{counted(len(data['tokens']), 'token')} decoded; {_ENDINGS[data['ending']]}")
    terminal.say(f"  {' '.join(map(str, data['tokens']))}")
    if data["text"] is not None:
        terminal.heading("Text")
        for line in data["text"].split("\n"):
            terminal.say(f"  {line}")


def print_stepwise(result: StepwiseComparison, every_operator: bool) -> None:
    comparison = result.comparison
    print_sides(comparison)
    numbered = list(enumerate(result.steps, 1))
    terminal.heading(
        "Steps" if every_operator or len(numbered) <= _LONGEST_TABLE else "The worst steps; --all lists all"
    )
    if not every_operator:
        numbered = sorted(sorted(numbered, key=lambda each: -_badness(each[1]))[:_LONGEST_TABLE])
    if result.tokens:
        columns = "after token", "max error", "SQNR", "divergence", "choice", "against"
        terminal.table(map(_row, numbered), columns, right=range(4))
    else:
        terminal.table(map(_row, numbered), ("step", "max error", "SQNR"), right=range(3))
    terminal.say(f"  {result.drift}")
    if result.tokens:
        terminal.heading(f"At {result.examined[-1].label}")
    print_findings(comparison, every_operator, result.summary)


def _badness(step: StepResult) -> float:
    return step.divergence if isinstance(step, TokenResult) else step.max_abs


def _row(numbered: tuple[int, StepResult]) -> tuple[object, ...]:
    number, step = numbered
    error = f"{step.max_abs:.3g}", "" if step.sqnr_db is None else f"{step.sqnr_db:.1f} dB"
    if not isinstance(step, TokenResult):
        return number, *error
    got, expected = (
        str(token) if text is None else f"{token} {text!r}"
        for token, text in ((step.got, step.got_text), (step.expected, step.expected_text))
    )
    agrees = step.got == step.expected
    return (
        step.position,
        *error,
        f"{step.divergence:.3g}",
        got,
        "the same" if agrees else terminal.styled(expected, "yellow"),
    )
