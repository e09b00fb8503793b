"""Which function prepares which kind of layer."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from tfemu.delegate.discovery import import_until
from tfemu.delegate.graph import EagerLayer, Layer, Spec
from tfemu.parsers.model import Array
from tfemu.runtime import kernels as package
from tfemu.runtime.backend import Step
from tfemu.runtime.ledger import Ledger
from tfemu.runtime.state import State

Function = TypeVar("Function", bound=Callable[..., Any])


class Host(Protocol):
    """What an eager kernel may ask of the session."""

    state: State
    ledger: Ledger

    def will_assign(self, handle: int, spec: Spec) -> None:
        """Tell that a resource variable is about to hold this."""

    def call(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        """Run a subgraph, and return copies of its outputs."""


@dataclass(frozen=True)
class Kernel:
    prepare: Callable[..., Step]
    takes_windows: bool


_KERNELS: dict[type, Kernel] = {}
_EAGER_KERNELS: dict[type, Callable[..., Sequence[Array]]] = {}


def kernel(kind: type[Layer], *, takes_windows: bool = False) -> Callable[[Function], Function]:
    """Register `(layer, *inputs, *outputs) -> Step` for a layer kind and its subclasses.

    The function prepares once, and may read only the inputs that are constant. Its step computes.
    Arrays are C-contiguous unless it takes windows, and at least one output is not empty.
    """

    def register(function: Function) -> Function:
        _KERNELS[kind] = Kernel(function, takes_windows)
        return function

    return register


def eager_kernel(kind: type[EagerLayer]) -> Callable[[Function], Function]:
    """Register `(layer, host, *inputs) -> outputs`. It must not change its inputs or keep them."""

    def register(function: Function) -> Function:
        _EAGER_KERNELS[kind] = function
        return function

    return register


def is_constant(operand: Array) -> bool:
    return not operand.flags.writeable


def find_kernel(layer: Layer) -> Kernel | None:
    kind: type = type(layer)
    _discover(kind)
    return next((_KERNELS[base] for base in kind.__mro__ if base in _KERNELS), None)


def find_eager_kernel(layer: EagerLayer) -> Callable[..., Sequence[Array]]:
    kind: type = type(layer)
    _discover(kind)
    return _EAGER_KERNELS[kind]


@functools.cache
def _discover(kind: type) -> None:
    """A layer's kernel is usually in the module that is named as the layer's own."""
    family = kind.__module__.rpartition(".")[2]
    import_until(package, lambda: kind in _KERNELS or kind in _EAGER_KERNELS, [family])
