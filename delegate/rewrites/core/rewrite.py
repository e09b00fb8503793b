"""A rewrite: a function that replaces an operator, or says why it cannot."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from tfemu.delegate.rewrites.core.wires import Op, Wire

if TYPE_CHECKING:
    from tfemu.delegate.rewrites.core.builder import PatchBuilder

T = TypeVar("T")
RewriteFunction: TypeAlias = Callable[["PatchBuilder", Op], Wire | list[Wire] | None]
"""Returns what takes the place of the operator's outputs, or calls `replace` itself and returns None."""


class Kind(StrEnum):
    EXACT = "exact"
    ROUNDING = "rounding"
    INTERFACE = "interface"


class Declined(Exception):
    """The rewrite does not apply. It gives a reason where the operator is its kind but a condition fails."""


def require(condition: object, reason: str = "") -> None:
    if not condition:
        raise Declined(reason)


def found(value: T | None, reason: str = "") -> T:
    if value is None:
        raise Declined(reason)
    return value


@dataclass(frozen=True, eq=False)
class Rewrite:
    name: str
    summary: str
    """What it does, as an instruction. It is the first line of the function's docstring."""
    operators: frozenset[str]
    """Those that it is offered. If there are none, it is offered all."""
    function: RewriteFunction
    unprompted: bool = False
    """It saves work, so it is also tried where the target has no complaint."""
    repeats: bool = False
    """It may be applied again to the operators that it makes."""
    any_shape: bool = False
    """It is also offered operators whose shapes depend on the data."""


def rewrite(
    operators: str = "", *, unprompted: bool = False, repeats: bool = False, any_shape: bool = False
) -> Callable[[RewriteFunction], Rewrite]:
    def make(function: RewriteFunction) -> Rewrite:
        names = frozenset(operators.split())
        return Rewrite(*name_and_summary(function), names, function, unprompted, repeats, any_shape)

    return make


def name_and_summary(function: Callable[..., object]) -> tuple[str, str]:
    return function.__name__.replace("_", "-"), (function.__doc__ or "").partition("\n")[0]
