"""Quantising adds error everywhere. Between twins, only what loses most of its signal is suspect."""

from collections.abc import Sequence
from dataclasses import replace

from tfemu.analysis.comparison.outputs import TWIN_LEAST_SQNR_DB, holds_probabilities, shown_in
from tfemu.analysis.comparison.result import OperatorResult, Verdict
from tfemu.analysis.scales import STANDS_FOR_INFINITY, destroying_scales, rescaled_for
from tfemu.parsers.inputs.values import integer_range, quantization_of
from tfemu.parsers.model import Subgraph


def with_suspects(subgraph: Subgraph, rows: Sequence[OperatorResult], any_lost: bool) -> list[OperatorResult]:
    """Return the rows with their final verdicts. `any_lost` tells whether an output is ruined."""
    shown = shown_in(subgraph, subgraph.outputs)
    judged = {row.index: row for row in rows}

    def blame(position: int, reason: str) -> None:
        judged[position] = replace(judged[position], verdict=Verdict.SUSPECT, reason=reason)

    for row in rows:
        if reason := _objection(subgraph, row, any_lost or row.tensor in shown):
            culprit = rescaled_for(subgraph, row.index)
            blame(
                culprit, reason if culprit == row.index else f"{row.label} rescales its operand, and {reason}"
            )
    for position, reason in destroying_scales(subgraph):
        blame(position, reason)
    for row in rows:
        if row.local and row.op == "QUANTIZE" and row.local.is_below(TWIN_LEAST_SQNR_DB):
            reader = judged[rescaled_for(subgraph, row.index)]
            if reader.index != row.index and reader.verdict is Verdict.SUSPECT:
                reason = f"it only rescales for {reader.label}, which answers for it"
                judged[row.index] = replace(row, verdict=Verdict.UNCHECKED, reason=reason)
    return list(judged.values())


def _objection(subgraph: Subgraph, row: OperatorResult, matters: bool) -> str:
    """A tensor may be small for this input, and vanish within a step. That counts if an output shows it."""
    error = row.local
    if not (error and error.differing) or row.tensor is None:
        return ""
    worst = error.worst
    if worst and abs(worst.expected) >= STANDS_FOR_INFINITY > abs(worst.got):
        return f"it gives {worst.got:.3g} where its twin gives {worst.expected:.3g}, as for a mask or padding"
    if not error.is_finite:
        return "it gives NaN or infinity where its twin does not, or the reverse"
    if not error.is_below(TWIN_LEAST_SQNR_DB):
        return ""
    left = "no signal" if error.sqnr_db is None else f"a signal-to-noise ratio of {error.sqnr_db:.1f} dB"
    # A mean near zero is sound if its error is finer than the terms that made it.
    terms = (
        quantization_of(subgraph.tensors[subgraph.operators[row.index].inputs[0]])
        if row.op == "MEAN"
        else None
    )
    if terms and error.max_abs < terms.scale and not matters:
        return ""
    if (
        worst
        and (error.max_steps or 0) > 1
        and worst.got_stored in integer_range(subgraph.tensors[row.tensor])
    ):
        return f"its range ends at {worst.got:.3g} and clips {worst.expected:.3g}, which leaves {left}"
    if error.max_steps is None or error.max_steps > 1:
        return f"its own noise leaves {left}"
    quantization = quantization_of(subgraph.tensors[row.tensor])
    if quantization and matters and error.peak and not holds_probabilities(subgraph, row.tensor):
        return f"its scale of {quantization.scale:.3g} leaves {left}, for values up to {error.peak:.3g}"
    return ""
