"""The schemes, and a choice of precisions as a recipe in the quantizer's own JSON format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Any, TypeAlias

from tfemu.analysis.quantizing.layers import Choice, Precision, weights_of
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph

Rule: TypeAlias = dict[str, Any]
Recipe: TypeAlias = list[Rule]
"""Of the rules that match an operator and that it has a kernel for, the last wins."""

_BLOCK = 32
_IN_BLOCKS = ("FULLY_CONNECTED", "EMBEDDING_LOOKUP")
_EVERYTHING = ".*"
_LONGEST_SCOPE = 10_000  # The quantizer cuts a scope off here before it matches it.


class Scheme(StrEnum):
    STATIC_INT8 = "static-int8"
    DYNAMIC_INT8 = "dynamic-int8"
    INT4 = "int4"


def make_recipe(model: Model, number: int, scheme: Scheme, choice: Choice, float_io: bool) -> Recipe:
    subgraph = model.subgraphs[number]
    recipe = list(_scheme_rules(model, scheme))
    scopes: dict[tuple[str, Precision], list[str]] = {}
    for index, precision in sorted(choice.items()):
        operator = subgraph.operators[index]
        same = scopes.setdefault((operator.name, precision), [])
        same += [_scope(subgraph, operator.outputs), *_sharers(model, number, operator)]
    recipe += [_rule(_matching(names), "*", precision) for (_, precision), names in scopes.items()]
    if scheme is Scheme.STATIC_INT8:
        recipe += _interface_rules(subgraph, choice, float_io)
    return recipe


def _scheme_rules(model: Model, scheme: Scheme) -> Iterator[Rule]:
    yield _rule(_EVERYTHING, "*", Precision.INT8 if scheme is Scheme.STATIC_INT8 else Precision.INT8_WEIGHTS)
    if scheme is not Scheme.INT4:
        return
    yield _rule(_EVERYTHING, "CONV_2D", Precision.INT4_WEIGHTS)
    yield from (
        _rule(_EVERYTHING, code, Precision.INT4_WEIGHTS, f"BLOCKWISE_{_BLOCK}") for code in _IN_BLOCKS
    )
    for code in _IN_BLOCKS:
        uneven = [
            _scope(subgraph, operator.outputs)
            for subgraph in model.subgraphs
            for operator in subgraph.operators
            if operator.code == code and (weights := weights_of(subgraph, operator))
            if weights.shape[-1] % _BLOCK
        ]
        if uneven:
            # The quantizer files rules under their regex, so a layer's later rule must have another.
            yield _rule(f"(?:{_matching(uneven)})", code, Precision.INT4_WEIGHTS)


def _interface_rules(subgraph: Subgraph, choice: Choice, float_io: bool) -> Iterator[Rule]:
    """The inputs, and the outputs, are as wide as the widest layer beside them, or its gain would be lost."""
    for operation, tensors in ("INPUT", subgraph.inputs), ("OUTPUT", subgraph.outputs):
        beside = {
            precision
            for index, precision in choice.items()
            if set(tensors) & {*subgraph.operators[index].inputs, *subgraph.operators[index].outputs}
        }
        is_float = float_io or bool(beside - {Precision.INT16})
        widest = Precision.FLOAT if is_float else Precision.INT16 if beside else Precision.INT8
        yield _rule("^", operation, widest)


def _sharers(model: Model, number: int, operator: Operator) -> Iterator[str]:
    """Yield the scopes of other subgraphs' operators on the same weights, which would be stored twice."""
    weights = weights_of(model.subgraphs[number], operator)
    for subgraph in model.subgraphs[:number] + model.subgraphs[number + 1 :] if weights else ():
        for other in subgraph.operators:
            if weights and (theirs := weights_of(subgraph, other)) and theirs.data is weights.data:
                yield _scope(subgraph, other.outputs)


def _scope(subgraph: Subgraph, outputs: Sequence[int]) -> str:
    names = (subgraph.tensors[index].name for index in outputs if index != ABSENT)
    return "".join(f"{name};" for name in names if name)[:_LONGEST_SCOPE]


def _matching(scopes: Iterable[str]) -> str:
    return f"^(?:{'|'.join(map(re.escape, scopes))})$"


def _rule(regex: str, operation: str, precision: Precision, granularity: str = "CHANNELWISE") -> Rule:
    rule = {"regex": regex, "operation": operation}
    if precision is Precision.FLOAT:
        return rule | {"algorithm_key": "no_quantize"}
    config: dict[str, Any] = {"compute_precision": "INTEGER", "explicit_dequantize": False}
    config["weight_tensor_config"] = _integers(
        4 if precision is Precision.INT4_WEIGHTS else 8, True, granularity
    )
    if precision in (Precision.INT8, Precision.INT16):
        is_wide = precision is Precision.INT16
        config["activation_tensor_config"] = _integers(16 if is_wide else 8, is_wide, "TENSORWISE")
    return {**rule, "algorithm_key": "min_max_uniform_quantize", "op_config": config}


def _integers(bits: int, symmetric: bool, granularity: str) -> dict[str, Any]:
    return {"num_bits": bits, "symmetric": symmetric, "granularity": granularity, "dtype": "INT"}
