"""The error that each operator adds, summed over a data set."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfemu.analysis.comparison.engines import Engine
from tfemu.analysis.comparison.examination import Examination
from tfemu.analysis.comparison.exposing import has_state
from tfemu.analysis.comparison.frames import Steps
from tfemu.analysis.comparison.output_limits import Limits
from tfemu.analysis.comparison.result import OperatorResult, Verdict
from tfemu.analysis.comparison.twins import Twin
from tfemu.parsers.inputs.ports import entry_subgraph, output_ports
from tfemu.parsers.model import Model

Layers = Mapping[str, Mapping[str, Any]]
"""Sums for each operator's site, as plain JSON."""

_STEPS_AT_ONCE = 32
_KINDS = ("local", "accumulated")


def measure_layers(
    model: Model, signature: str | None, side: Engine, against: Engine | Twin, samples: Sequence[Steps]
) -> Layers:
    number, ports, layers = entry_subgraph(model, signature), output_ports(model, signature), dict[str, Any]()
    for steps in _batches(samples, has_state(model)):
        examination = Examination(model, number, side, against, steps, keeps_tensors=False)
        rows = examination.result(ports, Limits(), lambda done, total: None).operators
        layers = summed(layers, {row.site: _sums(row) for row in rows if row.local})
    return layers


def summed(first: Layers, second: Layers) -> dict[str, Any]:
    both = {**first, **second}
    for site in first.keys() & second.keys():
        a, b = first[site], second[site]
        sums = {kind: [x + y for x, y in zip(a[kind], b[kind], strict=True)] for kind in _KINDS}
        both[site] = {
            **a,
            **sums,
            "max_abs": max(a["max_abs"], b["max_abs"]),
            "suspect": a["suspect"] or b["suspect"],
        }
    return both


def ranked(layers: Layers) -> list[dict[str, Any]]:
    """Return the operators that add error, from the lowest local signal-to-noise ratio."""
    rows = [
        {key: value for key, value in sums.items() if key not in _KINDS}
        | {f"{kind}_sqnr_db": _ratio(*sums[kind]) for kind in _KINDS}
        for sums in layers.values()
        if sums["local"][1] or sums["suspect"]
    ]
    return sorted(
        rows, key=lambda row: (row["local_sqnr_db"] is not None, row["local_sqnr_db"] or 0, row["index"])
    )


def _batches(samples: Sequence[Steps], keeps_state: bool) -> Iterator[Steps]:
    """An examination carries state from step to step, so then each sample needs its own."""
    if keeps_state:
        yield from samples
        return
    steps = [inputs for each in samples for inputs in each]
    yield from (steps[start : start + _STEPS_AT_ONCE] for start in range(0, len(steps), _STEPS_AT_ONCE))


def _sums(row: OperatorResult) -> dict[str, Any]:
    return {
        "subgraph": row.subgraph,
        "index": row.index,
        "op": row.op,
        "name": row.name,
        "max_abs": row.local.max_abs if row.local else 0,
        "suspect": row.verdict is Verdict.SUSPECT,
        "local": row.local.energies if row.local else (0, 0),
        "accumulated": row.accumulated.energies if row.accumulated else (0, 0),
    }


def _ratio(signal: float, noise: float) -> float | None:
    is_known = 0 < signal < math.inf and 0 < noise < math.inf
    return 10 * (math.log10(signal) - math.log10(noise)) if is_known else None
