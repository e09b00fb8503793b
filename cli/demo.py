"""`tfemu demo`: run, report, compare and fix, on the model that comes with tfemu."""

from pathlib import Path

import typer

from tfemu import models
from tfemu.analysis.text import counted
from tfemu.cli import options, terminal

EXAMPLES = options.examples("tfemu demo")

_TARGETS = "armnn,xnnpack,gpu,ethos-u55"
_CLASSES_SHOWN = 3


def demo() -> None:
    """Run a small digit classifier, report on it, compare it with LiteRT, and fix it for the GPU."""
    terminal.say(f"{models.DIGITS_MODEL.name} is an int8 ShuffleNet that reads handwritten digits.")
    _run()
    _report()
    _compare()
    _fix()
    terminal.say()
    terminal.say(f"Try these on your own model, or on the files in {models.FOLDER.resolve()}", "dim")


def _shown(path: Path) -> str:
    """At the root of a clone, name the file so that the commands run as they are printed."""
    in_clone = Path(path.parent.name, path.name)
    return in_clone.as_posix() if in_clone.is_file() else path.name


def _announce(command: str, arguments: str) -> None:
    terminal.heading(f"tfemu {command} {_shown(models.DIGITS_MODEL)} {arguments}")


def _run() -> None:
    from tfemu import Interpreter
    from tfemu.analysis.results.outcome import Display, run_samples
    from tfemu.parsers.inputs import prepare_samples
    from tfemu.parsers.reader import read_model

    _announce("run", f"--input {_shown(models.DIGIT_PICTURE)}")
    model = read_model(models.DIGITS_MODEL)
    samples = prepare_samples(model, [models.DIGIT_PICTURE])
    display = Display(models.DIGITS_LABELS, _CLASSES_SHOWN, threshold=0)
    data = run_samples(
        Interpreter(model_content=model), model, samples, None, display, lambda: None
    ).to_dict()
    classes = (f"{item['label']} {item['score']:.3f}" for item in data["results"][0]["items"])
    engines = (f"{counted(sum(ops.values()), 'operator')} on {name}" for name, ops in data["engines"].items())
    terminal.table([("Top classes", ", ".join(classes)), ("Engines", ", ".join(engines))])


def _report() -> None:
    from tfemu import report
    from tfemu.cli.views.report import print_summary

    _announce("report", f"--target {_TARGETS}")
    result = report(models.DIGITS_MODEL, _TARGETS)
    print_summary(result)


def _compare() -> None:
    from tfemu import compare
    from tfemu.analysis.comparison.wording import tally

    _announce("compare", f"--input {_shown(models.DIGIT_PICTURE)}")
    comparison = compare(models.DIGITS_MODEL, [models.DIGIT_PICTURE])
    terminal.say(f"  {comparison.side} against {comparison.against}, {tally(comparison)}")
    terminal.say(f"  {comparison.summary}", "green" if comparison.passed else "red")
    if not comparison.passed:
        raise typer.Exit(1)


def _fix() -> None:
    from tfemu import fix
    from tfemu.cli.views.fix import print_before_and_after, print_changes

    _announce("fix", f"--target gpu --input {_shown(models.DIGIT_PICTURE)} --dry-run")
    result = fix(models.DIGITS_MODEL, "gpu", inputs=[models.DIGIT_PICTURE])
    print_changes(result)
    print_before_and_after(result)
    if not result.passed:
        raise typer.Exit(1)
