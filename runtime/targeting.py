"""From a target to the settings under which a run follows its placement."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

from tfemu.delegate.arithmetic import Arithmetic
from tfemu.delegate.overflows import overflow_warnings
from tfemu.delegate.placement import FORCED, OperatorPlacement, Placement, assess
from tfemu.delegate.targets import TargetLike
from tfemu.delegate.targets.precision import arithmetic_for
from tfemu.delegate.targets.selection import Selector, select_operators
from tfemu.errors import Unsupported
from tfemu.parsers.model import Model
from tfemu.runtime.inference import infer_shapes
from tfemu.runtime.settings import Settings, Site


def settings_for(
    model: Model,
    target: TargetLike | None = None,
    force_cpu: Selector | Iterable[Selector] = (),
    base: Settings | None = None,
    precision: str | None = None,
) -> Settings:
    """Return `base`, changed to compute as the target and its CPU do."""
    base = base or Settings()
    if target is None:
        forced = dict.fromkeys(select_operators(model, force_cpu), FORCED)
        return replace(base, refused=forced, arithmetic=arithmetic_for(None, precision))
    placement = assess(infer_shapes(model), target, force_cpu)
    _require_it_runs(placement)
    refused = {
        (operator.subgraph, operator.index): _reason(operator, placement.target.name)
        for operator in placement.operators
        if operator.partition is None
    }
    arithmetic = arithmetic_for(placement.target, precision)
    of_backend = {
        backend.name: arithmetic_for(placement.target, precision, backend.name)
        for backend in placement.target.backends
        if backend.arithmetic
    }
    placed = {
        (operator.subgraph, operator.index): of_backend.get(operator.backend, arithmetic)
        for operator in placement.operators
        if operator.partition is not None
    }
    on_cpu: dict[Site, str] = {}
    # Without fallback a refusal must stay an error, whoever could compute the operator.
    if (cpu := placement.target.cpu_arithmetic) and base.fallback:
        on_cpu, refused = refused, {}
        placed |= dict.fromkeys(on_cpu, cpu)
    _warn_of_faults(model, placed)
    overrides = {site: own for site, own in placed.items() if own is not arithmetic}
    return replace(
        base,
        refused=refused,
        on_cpu=on_cpu,
        optimized_fallback=True,
        arithmetic=arithmetic,
        arithmetic_overrides=overrides,
    )


def _warn_of_faults(model: Model, placed: Mapping[Site, Arithmetic]) -> None:
    used = (each.for_operator(model.subgraphs[number], index) for (number, index), each in placed.items())
    cautions = (each.caution for each in used if each.caution)
    for caution in dict.fromkeys([*cautions, *islice(overflow_warnings(model), 1)]):
        warnings.warn(caution, stacklevel=4)


def _require_it_runs(placement: Placement) -> None:
    if not placement.runs:
        causes = "; ".join(failure.finding.message for failure in placement.failures if failure.fatal)
        refused = [each for each in placement.operators if each.failed and not placement.target.fallback]
        causes += "".join(f"; {each.name}: {each.failed[0].message}" for each in refused[:1])
        raise Unsupported(f"the model does not run on {placement.target.name}: {causes}")


def _reason(operator: OperatorPlacement, target: str) -> str:
    if operator.forced:
        return FORCED
    return operator.stranded or f"{target} refuses it: {'; '.join(each.message for each in operator.failed)}"
