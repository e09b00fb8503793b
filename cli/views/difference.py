"""The difference between two models, on the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfemu.analysis.text import site
from tfemu.cli import terminal

_OPERATORS_SHOWN = 30
_LABELS = {
    "macs": "MACs",
    "delegated_macs": "delegated MACs",
    "peak_activation_bytes": "bytes of live tensors",
    "boundary_bytes": "bytes crossing",
    "sram_bytes": "SRAM bytes",
    "warnings": "operators with a warning",
}


def print_difference(found: Mapping[str, Any], old: str, new: str) -> None:
    terminal.say(f"{old} -> {new}", "bold")
    _print_pairs(_labelled(found["totals"]))
    terminal.say(f"  The weights and scales {'are the same' if found['same_constants'] else 'differ'}.")
    if found["interface"]:
        terminal.heading("Inputs and outputs")
        terminal.table(
            [
                (name, before or "absent", "->", after or "absent")
                for name, (before, after) in found["interface"].items()
            ]
        )
    terminal.heading("Operators")
    if found["operator_counts"]:
        _print_pairs(found["operator_counts"])
    rows = [
        (sign, site(each["subgraph"], each["index"]), each["op"], ", ".join(each["outputs"]))
        for change in found["changes"]
        for sign, side in (("-", "old"), ("+", "new"))
        for each in change[side]
    ]
    if rows:
        terminal.table(rows[:_OPERATORS_SHOWN])
    else:
        terminal.say("  They have the same kinds and results, in the same order.")
    if len(rows) > _OPERATORS_SHOWN:
        terminal.say(f"  and {len(rows) - _OPERATORS_SHOWN:,} more; see --json", "dim")
    for target in found["targets"]:
        terminal.heading(target["target"])
        _print_pairs(
            _labelled(target["figures"]) | {f"{op} on the CPU": pair for op, pair in target["on_cpu"].items()}
        )


def _labelled(figures: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    return {_LABELS.get(key, key.replace("_", " ")): pair for key, pair in figures.items()}


def _print_pairs(pairs: Mapping[str, Sequence[Any]]) -> None:
    rows = [(name, _shown(old), _shown(new), _change(old, new)) for name, (old, new) in pairs.items()]
    terminal.table(rows, ("", "old", "new", "change"), right=(1, 2, 3))


def _shown(value: int | None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    return "-" if value is None else f"{value:,}"


def _change(old: int | None, new: int | None) -> str:
    if old is None or new is None or old == new or isinstance(old, bool):
        return ""
    return f"{new - old:+,}" + (f" ({new / old - 1:+.1%})" if old else "")
