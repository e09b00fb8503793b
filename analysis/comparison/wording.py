"""Figures as words, for the terminal and the page."""

import math

from tfemu.analysis.comparison.metrics import Metrics
from tfemu.analysis.comparison.result import Comparison, OperatorResult
from tfemu.analysis.text import counted

_LEAST_STEPS_SHOWN, _MOST_STEPS_SHOWN = 0.05, 1e6


def steps(count: float) -> str:
    return f"{count:,} step{'' if count == 1 else 's'}" if isinstance(count, int) else f"{count:.1f} steps"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def cells(error: Metrics | None) -> tuple[str, str, str]:
    """Return the largest error, the share of values that differ, and the signal-to-noise ratio."""
    if error is None:
        return "-", "", ""
    if not error.differing:
        return "0", "", ""
    largest = steps(error.max_steps or 0) if _is_in_steps(error) else f"{error.max_abs:.3g}"
    if not error.is_finite:
        return "NaN" if error.nan[0] != error.nan[1] else "inf", percent(error.differing), ""
    return largest, percent(error.differing), "" if error.sqnr_db is None else f"{error.sqnr_db:.1f} dB"


def sort_keys(error: Metrics | None) -> tuple[float | str, ...]:
    """Return the numbers that `cells` shows, unrounded."""
    if error is None:
        return "", "", ""
    if not error.is_finite:
        return math.inf, error.differing, -math.inf
    largest = error.max_steps if _is_in_steps(error) else error.max_abs
    return largest or 0, error.differing, "" if error.sqnr_db is None else error.sqnr_db


def _is_in_steps(error: Metrics) -> bool:
    """A scale may be so coarse that a whole tensor is lost within a fraction of a step, or as fine."""
    return error.max_steps is not None and _LEAST_STEPS_SHOWN <= error.max_steps < _MOST_STEPS_SHOWN


def evidence(operator: OperatorResult) -> list[str]:
    """Say where to look in an operator's result."""
    if operator.tensor is None:
        return []
    # A name from PyTorch only spells the module's path out at length.
    name = f"in {operator.module}" if operator.module else repr(operator.name)
    lines = [f"Its output is tensor {operator.tensor}, {name} ({operator.type})."]
    if worst := operator.local and operator.local.worst:
        when = f" in run {worst.step + 1}" if worst.step else ""
        when += "" if worst.iteration is None else f" in iteration {worst.iteration + 1}"
        got, expected = _value(worst.got, worst.got_stored), _value(worst.expected, worst.expected_stored)
        lines.append(f"The worst element is {worst.index}{when}: {got}, where {expected} is expected.")
    if operator.covers:
        lines.append(
            f"Tensors before it are missing, so this is the work of operators {_runs(operator.covers)}."
        )
    if operator.layers:
        lines.append(f"It ran on {operator.engine} as {', '.join(dict.fromkeys(operator.layers))}.")
    return lines


def added_error(error: Metrics) -> str:
    largest, share, ratio = cells(error)
    return f"up to {largest}, SQNR {ratio}" if error.is_finite else f"{largest}; {share} of its values differ"


def figures(error: Metrics) -> str:
    parts = [f"max {error.max_abs:.3g}", f"mean {error.mean:+.3g}", f"RMSE {error.rmse:.3g}"]
    parts += [] if error.cosine is None else [f"cosine {error.cosine:.6f}"]
    parts[-1] += "" if error.is_finite else " (of the finite values)"
    counts = {"NaN": error.nan, "inf": error.inf}
    parts += [f"{name} {both[0]:,} against {both[1]:,}" for name, both in counts.items() if any(both)]
    parts += [f"saturated {' against '.join(map(percent, error.saturated))}"] if error.saturated else []
    return ", ".join(parts)


def tally(comparison: Comparison) -> str:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in comparison.counts.items() if count)
    return f"{counted(len(comparison.operators), 'operator')}: {counts}"


def other_failures(comparison: Comparison) -> list[str]:
    """Return those that the summary does not tell."""
    return [f"Also, {failure}." for failure in comparison.failures[0 if comparison.suspects else 1 :]]


def _runs(indices: tuple[int, ...]) -> str:
    starts = [index for index in indices if index - 1 not in indices]
    ends = [index for index in indices if index + 1 not in indices]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def _value(real: float, stored: int | None) -> str:
    return f"{real:.7g}" if stored is None else f"{stored} ({real:.5g})"
