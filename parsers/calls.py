"""The subgraphs that an operator calls."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from tfemu.parsers import options
from tfemu.parsers.model import Model, Operator

# For each operator that calls: its options, and those of their fields that hold subgraph indices.
_CALLS: dict[str, tuple[type[Any], tuple[str, ...]]] = {
    "CALL": (options.CallOptions, ("subgraph",)),
    "CALL_ONCE": (options.CallOnceOptions, ("init_subgraph_index",)),
    "IF": (options.IfOptions, ("then_subgraph_index", "else_subgraph_index")),
    "WHILE": (options.WhileOptions, ("cond_subgraph_index", "body_subgraph_index")),
    "STABLEHLO_CASE": (options.StablehloCaseOptions, ("branch_subgraph_indices",)),
    "STABLEHLO_COMPOSITE": (options.StableHLOCompositeOptions, ("decomposition_subgraph_index",)),
    "STABLEHLO_CUSTOM_CALL": (options.StablehloCustomCallOptions, ("called_computations",)),
    "STABLEHLO_REDUCE": (options.StablehloReduceOptions, ("body_subgraph_index",)),
    "STABLEHLO_REDUCE_WINDOW": (options.StablehloReduceWindowOptions, ("body_subgraph_index",)),
    "STABLEHLO_SCATTER": (options.StablehloScatterOptions, ("update_computation_subgraph_index",)),
    "STABLEHLO_SORT": (options.StablehloSortOptions, ("comparator_subgraph_index",)),
    "STABLEHLO_WHILE": (options.StablehloWhileOptions, ("cond_subgraph_index", "body_subgraph_index")),
}


def entries_of(model: Model) -> list[int]:
    """Return the subgraphs that a caller may run."""
    return sorted({0, *(signature.subgraph for signature in model.signatures)})


def results_of(model: Model, subgraph: int) -> list[int]:
    """Return the tensors that a caller may read after a run."""
    named = (i for each in model.signatures if each.subgraph == subgraph for i in each.outputs.values())
    return [*model.subgraphs[subgraph].outputs, *named]


def loop_results(model: Model, subgraph: int) -> dict[tuple[int, int], int]:
    """For the body of each loop and each tensor that it makes, return the WHILE's output that it ends in."""
    loops = (operator for operator in model.subgraphs[subgraph].operators if operator.code == "WHILE")
    return {
        (number, made): result
        for operator in loops
        for number in called_subgraphs(operator)[1:]
        for made, result in zip(model.subgraphs[number].outputs, operator.outputs, strict=False)
        if made not in model.subgraphs[number].inputs
    }


def called_subgraphs(operator: Operator) -> tuple[int, ...]:
    """Return the subgraphs that the operator itself calls, in the order of its options."""
    called: list[int] = []
    for value in _call_fields(operator).values():
        called += value if isinstance(value, tuple) else [value]
    return tuple(called)


def reachable(model: Model, starts: Iterable[int], follows: Callable[[Operator], bool] = bool) -> list[int]:
    """Return the subgraphs, and those that they call through the operators that `follows` admits."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for number in found:  # The list grows as callees are found.
        operators = filter(follows, model.subgraphs[number].operators)
        callees = {callee for operator in operators for callee in called_subgraphs(operator)} - seen
        callees = {callee for callee in callees if 0 <= callee < len(model.subgraphs)}
        seen |= callees
        found += sorted(callees)
    return found


def renumber_calls(operator: Operator, numbers: Mapping[int, int]) -> Operator:
    changes = {
        name: tuple(numbers[index] for index in value) if isinstance(value, tuple) else numbers[value]
        for name, value in _call_fields(operator).items()
    }
    if not changes:
        return operator
    return replace(operator, options=operator.options_as(_CALLS[operator.code][0])._replace(**changes))


def _call_fields(operator: Operator) -> dict[str, Any]:
    if operator.code not in _CALLS:
        return {}
    kind, names = _CALLS[operator.code]
    return {name: getattr(operator.options_as(kind), name) for name in names}
