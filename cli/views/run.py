"""A run on the terminal."""

from collections import Counter
from pathlib import Path
from typing import Any

from tfemu.analysis.results.outcome import Outcome
from tfemu.analysis.text import counted, tensor_type
from tfemu.cli import terminal
from tfemu.cli.views.arithmetic import print_arithmetic

_SHOWN_VALUES = 12
_SHOWN_SAMPLES = 50


def print_outcome(outcome: Outcome, saved: list[Path]) -> None:
    data = outcome.to_dict()
    terminal.say("Inputs", "bold")
    terminal.table([note] for note in data["preprocessing"])
    _print_engines(data["engines"], data["operators"])
    print_arithmetic((step["op"], step["arithmetic"]) for step in data["operators"])
    terminal.heading("Outputs")
    terminal.table(
        (output["name"], tensor_type(output["type"], output["shape"]), _glimpse(output))
        for output in data["outputs"]
    )
    if len(outcome.samples) > 1 and data["results"]:
        _print_batch(data["results"])
    else:
        for result in data["results"]:
            _print_result(result)
    terminal.saved(saved)
    drawable = outcome.samples[0].picture and any(result["kind"] != "classes" for result in data["results"])
    if drawable and not saved:
        terminal.say()
        terminal.say("Add --output result.png to draw this on the picture.", "dim")


def _print_engines(engines: dict[str, dict[str, int]], plan: list[dict[str, Any]]) -> None:
    terminal.heading("Engines")
    terminal.table(
        (
            terminal.styled(engine, "yellow" if engine == "litert" else ""),
            counted(sum(counts.values()), "operator"),
            ", ".join(f"{count} {name}" for name, count in counts.items()),
        )
        for engine, counts in engines.items()
    )
    _print_reasons("Left to the target's CPU", [s for s in plan if s["engine"] != "litert" and s["reason"]])
    _print_reasons("Fell back to LiteRT", [step for step in plan if step["engine"] == "litert"])


def _print_reasons(title: str, fallen: list[dict[str, Any]]) -> None:
    if fallen:
        terminal.heading(title)
        # One reason for each kind of operator; `tfemu report` has them all.
        reasons = {step["op"]: step["reason"] for step in reversed(fallen)}
        counts = Counter(step["op"] for step in fallen)
        terminal.table(
            ((count, name, reasons[name] or "") for name, count in counts.most_common()), right=[0]
        )


def _glimpse(output: dict[str, Any]) -> str:
    values = output["values"]
    if values is not None and (len(values) <= _SHOWN_VALUES or output["mean"] is None):
        return " ".join(map(_cell, values[:_SHOWN_VALUES])) + (" ..." if len(values) > _SHOWN_VALUES else "")
    return ", ".join(
        f"{key} {_cell(output[key])}" for key in ("min", "max", "mean") if output[key] is not None
    )


def _cell(value: object) -> str:
    if isinstance(value, bytes):
        return repr(value.decode(errors="backslashreplace"))
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _print_result(result: dict[str, Any]) -> None:
    title = {"classes": "Top classes"}.get(result["kind"], result["kind"].capitalize())
    terminal.heading(title + (f" (labels from {result['labels']})" if result["labels"] else ""))
    if result["items"]:
        _print_items(result["items"])
    else:
        terminal.table([["None reaches the threshold; see --threshold."]])


def _print_batch(results: list[dict[str, Any]]) -> None:
    """Show the best class of each sample, or everything else that was found in it."""
    terminal.heading("Results")
    items = [
        {"sample": result["sample"], **item}
        for result in results
        for item in result["items"][: 1 if result["kind"] == "classes" else None]
    ]
    if items:
        _print_items(items[:_SHOWN_SAMPLES])
    if len(items) > _SHOWN_SAMPLES:
        terminal.say(f"  and {len(items) - _SHOWN_SAMPLES:,} more; see --json", "dim")


def _print_items(items: list[dict[str, Any]]) -> None:
    columns = list(items[0])
    rows = ([f"{cell:.3f}" if isinstance(cell, float) else cell for cell in item.values()] for item in items)
    terminal.table(
        rows, columns, right=[position for position, name in enumerate(columns) if name != "label"]
    )
