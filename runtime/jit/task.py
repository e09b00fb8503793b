"""Generated functions, and calls of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from tfemu.runtime.jit.code import Code
from tfemu.runtime.views import View
from tfemu.runtime.weights import Packed

Argument: TypeAlias = View | Packed
"""What a routine is given the address of."""


class Routine(Protocol):
    """A frozen record that alone decides a function's code, so its `repr` is the key to that code.

    It holds shapes and strides. Weights and scales are arguments, so that equal layers share it.
    """

    def emit(self, code: Code) -> None:
        """Emit the work for the items from `code.begin` to `code.end`."""


class Complaint(NamedTuple):
    """What to say of a failed check: `explain(*arguments)`, with each View's array in its place.

    That is the text of a RunError, or else an error, which it may return or raise.
    """

    explain: Callable[..., object] = str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Task:
    """A routine with its arguments. Items are independent, so threads may share them out."""

    routine: Routine
    arguments: Sequence[Argument]
    items: int
    cycles: float
    """A rough cost of all items, to judge whether sharing them pays."""
    scratch_bytes: int = 0
    complaint: Complaint | None = None
    """For checks that the routine makes itself. A formula's checks bring their own."""


def element_strides(view: View) -> tuple[int, ...]:
    """Return strides in elements. An axis of one gets 0, so that equal layouts compare equal."""
    axes = zip(view.shape, view.strides, strict=True)
    return tuple(stride // view.itemsize if size > 1 else 0 for size, stride in axes)
