"""Which function lowers which operator."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tfemu.delegate import lowering as package
from tfemu.delegate.discovery import import_until
from tfemu.delegate.graph import EagerLayer, Value, require

Lowered = Value | Sequence[Value] | EagerLayer
Function = TypeVar("Function", bound=Callable[..., Lowered])


@dataclass(frozen=True)
class Lowering:
    """A function of the builder and the operator's inputs. Those with a default may be absent."""

    function: Callable[..., Lowered]

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    def check_operands(self, operands: Sequence[Value | None]) -> None:
        """Check their count, and that none is absent where the function's signature needs one."""
        for position, parameter in enumerate(self._parameters):
            if parameter.kind is parameter.VAR_POSITIONAL:
                complete = parameter.annotation is not Value or None not in operands[position:]
                require(complete, "one of its inputs is missing")
                return
            present = position < len(operands) and operands[position] is not None
            require(present or parameter.default is None, f"input {position} ({parameter.name}) is missing")
        most = len(self._parameters)
        require(len(operands) <= most, f"it has {len(operands)} inputs, but takes at most {most}")


_LOWERINGS: dict[str, Lowering] = {}
_COMMON_FAMILIES = (
    "products.convolution",
    "elementwise.arithmetic",
    "elementwise.conversion",
    "products.matmul",
    "movement.reordering",
    "combining.pooling",
    "combining.softmax",
)


def lowers(*operators: str) -> Callable[[Function], Function]:
    """Register a lowering for builtins or custom operators, by name."""

    def register(function: Function) -> Function:
        _LOWERINGS.update(dict.fromkeys(operators, Lowering(function)))
        return function

    return register


def find_lowering(operator: str) -> Lowering | None:
    import_until(package, lambda: operator in _LOWERINGS, _COMMON_FAMILIES)
    return _LOWERINGS.get(operator)


@functools.cache
def lowerings() -> Mapping[str, Lowering]:
    import_until(package, lambda: False)
    return _LOWERINGS
