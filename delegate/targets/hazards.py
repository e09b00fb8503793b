"""Warnings that hold for any target that computes in float16."""

from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import data_pairs, input_type
from tfemu.delegate.targets.rule import Rule, at_most, none_of, rule
from tfemu.delegate.targets.target import table

FULL_PRECISION = "Compute in float32, or check this operator with `tfemu compare`."


# With this many terms, a mean of 32 reaches float16's largest value, 65504.
@rule("fp16-sum", "the number of terms in a sum", at_most(2048), f"Use MEAN. {FULL_PRECISION}")
def _terms(node: ModelNode) -> list[int]:
    return [x.size // y.size for x, y in data_pairs(node) if y.size and x.type_name == "float32"]


@rule("fp16-quotient", "the type of a floored quotient", none_of("float32"), FULL_PRECISION)
def _floored(node: ModelNode) -> list[str]:
    return [input_type(node)]


def half_precision(overflow: str) -> dict[str, tuple[Rule, ...]]:
    """Return the warnings for a target whose float16 sums overflow to `overflow`."""
    return table(
        ("SUM", [_terms.causing(f"a float16 sum above 65504 comes out as {overflow}")]),
        (
            "FLOOR_DIV FLOOR_MOD",
            [_floored.causing("float16 can round the quotient up (2303 // 48 gives 48)")],
        ),
    )
