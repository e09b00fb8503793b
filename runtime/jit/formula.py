"""Elementwise work as data, so that it can end any routine's loop nest and be part of its key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfemu.delegate.graph import DType
from tfemu.parsers.model import Array, Shape
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.task import Argument, element_strides
from tfemu.runtime.jit.vector import Index, Vec, padded
from tfemu.runtime.views import View

Function = TypeVar("Function", bound=Callable[..., Any])
Strides = tuple[int, ...]
Position = Sequence[Index]
Lanes = Sequence[tuple[int, ...]]
"""For each lane, how far it lies from a position along the last few axes."""

_OUTPUT, _PARAMETERS = 0, 1
# Constants up to this size share one argument, which saves registers.
_LARGEST_PARAMETER = 1 << 15


def along_last_axis(count: int) -> Lanes:
    return [(lane,) for lane in range(count)]


@dataclass(frozen=True)
class Term:
    """The result of one of a formula's steps."""

    step: int


class Access(NamedTuple):
    """An array with one element for each position, or a table if it has no strides."""

    argument: int
    byte_offset: int
    dtype: DType
    strides: Strides | None

    def pointer(self, code: Code, position: Position) -> Ptr:
        start = (code.argument(self.argument, np.uint8) + self.byte_offset).view(self.dtype)
        return start.at(position, self.strides) if self.strides else start

    def offsets(self, lanes: Lanes) -> list[int]:
        assert self.strides
        return [sum(map(int.__mul__, lane, self.strides[-len(lane) :])) for lane in lanes]


class Call(NamedTuple):
    """`function(code, *arguments)`, with each Term among them replaced by its value."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    @property
    def terms(self) -> list[int]:
        return [argument.step for argument in self.arguments if isinstance(argument, Term)]

    def evaluate(self, code: Code, values: Mapping[int, Any]) -> Any:
        return self.function(code, *(values[a.step] if isinstance(a, Term) else a for a in self.arguments))

    def __repr__(self) -> str:
        return f"{self.function.__module__}.{self.function.__qualname__}{self.arguments}"


@dataclass(frozen=True)
class Formula:
    steps: tuple[Access | Call | None, ...]
    """None stands for the value that the routine itself computes."""
    result: Term
    output: Access
    arguments: int
    """How many arguments it takes. The routine's own follow them."""

    @cached_property
    def cost(self) -> int:
        """Roughly, its instructions for each register of results."""
        return 1 + sum(getattr(step.function, "cost", 1) for step in self.steps if isinstance(step, Call))

    @property
    def layouts(self) -> list[Strides]:
        """The strides of its output, and then of each array that it reads."""
        accesses = [self.output, *(step for step in self.steps if isinstance(step, Access))]
        return [access.strides for access in accesses if access.strides is not None]

    def with_layouts(self, layouts: Sequence[Strides]) -> "Formula":
        """Return it for other axes. The layouts take the places of `layouts`."""
        output, *others = layouts
        steps = tuple(
            step._replace(strides=others.pop(0))
            if isinstance(step, Access) and step.strides is not None
            else step
            for step in self.steps
        )
        return replace(self, steps=steps, output=self.output._replace(strides=output))

    def writer(self, code: Code, fixed: Sequence["Index | None"], lanes: Lanes) -> Callable[..., None]:
        """Compute now what depends only on the `fixed` coordinates, the others being None.

        Return a function of a whole position, and of the routine's own value, that stores one vector.
        """
        loose = [axis for axis, coordinate in enumerate(fixed) if coordinate is None]
        known = [0 if coordinate is None else coordinate for coordinate in fixed]
        early: dict[int, Any] = {}
        for number, step in enumerate(self.steps):
            if isinstance(step, Access) and not (step.strides and any(step.strides[axis] for axis in loose)):
                early[number] = _load(code, step, known, lanes)
            elif isinstance(step, Call) and all(term in early for term in step.terms):
                early[number] = step.evaluate(code, early)

        def write(position: Position, source: Vec | None = None) -> None:
            values = dict(early)
            for number, step in enumerate(self.steps):
                if number in values:
                    continue
                if isinstance(step, Access):
                    values[number] = _load(code, step, position, lanes)
                elif isinstance(step, Call):
                    values[number] = step.evaluate(code, values)
                elif source:
                    # Spare lanes repeat a real one, so that they cannot fail a check.
                    values[number] = source.resize(len(lanes)).resize(padded(len(lanes)))
            self.output.pointer(code, position).scatter(values[self.result.step], self.output.offsets(lanes))

        return write


def _load(code: Code, access: Access, position: Position, lanes: Lanes) -> Vec | Ptr:
    pointer = access.pointer(code, position)
    return pointer if access.strides is None else pointer.gather(access.offsets(lanes))


def costs(instructions: int) -> Callable[[Function], Function]:
    """Mark a step that takes more than one instruction."""

    def mark(function: Function) -> Function:
        function.__dict__["cost"] = instructions
        return function

    return mark


class Sketch:
    """Collects the steps and the arguments of a formula that writes `out`."""

    def __init__(self, out: View) -> None:
        self.out = out
        self.faults: list[str] = []
        self._steps: list[Access | Call | None] = []
        self._views: list[View] = []
        self._parameters = bytearray()

    def source(self) -> Term:
        return self._add(None)

    def read(self, view: View) -> Term:
        """Return a view's element at each position, broadcasting it."""
        if view.is_constant and view.nbytes <= _LARGEST_PARAMETER:
            return self.parameter(view.values, view.dtype)
        return self.read_in_place(view)

    def read_in_place(self, view: View) -> Term:
        self._views.append(view)
        return self._add(Access(_PARAMETERS + len(self._views), 0, view.dtype, self._strides(view)))

    def parameter(self, values: ArrayLike, dtype: DTypeLike) -> Term:
        """As `read`, for constants."""
        array = np.asarray(values).astype(dtype, order="C")
        return self._add(Access(_PARAMETERS, self._pack(array), array.dtype, self._strides(View.of(array))))

    def table(self, entries: Array) -> Term:
        """Return a pointer to constants."""
        return self._add(Access(_PARAMETERS, self._pack(entries), entries.dtype, None))

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Term:
        """Add a call of a module's function. Arguments other than terms are fixed in the code."""
        return self._add(Call(function, arguments))

    def finish(self, result: Term) -> tuple[Formula, list[Argument]]:
        arguments: list[Argument] = [
            self.out,
            View.of(np.frombuffer(self._parameters, np.uint8).copy()),
            *self._views,
        ]
        output = Access(_OUTPUT, 0, self.out.dtype, element_strides(self.out))
        return Formula(tuple(self._steps), result, output, len(arguments)), arguments

    def _add(self, step: Access | Call | None) -> Term:
        self._steps.append(step)
        return Term(len(self._steps) - 1)

    def _pack(self, array: Array) -> int:
        self._parameters += bytes(-len(self._parameters) % 8)
        self._parameters += array.tobytes()
        return len(self._parameters) - array.nbytes

    def _strides(self, view: View) -> Strides:
        return (0,) * (self.out.ndim - view.ndim) + element_strides(view)


def merge_axes(shape: Shape, layouts: Sequence[Strides]) -> tuple[Shape, list[Strides]]:
    """Drop axes of one, and join neighbours that every layout steps through evenly. One axis always stays."""
    merged: list[tuple[int, Strides]] = []
    for size, strides in zip(shape, zip(*layouts, strict=True), strict=True):
        if merged and merged[-1][1] == tuple(size * stride for stride in strides):
            merged[-1] = (merged[-1][0] * size, strides)
        elif size > 1:
            merged.append((size, strides))
    sizes, columns = zip(*(merged or [(1, (0,) * len(layouts))]), strict=True)
    return sizes, list(zip(*columns, strict=True))
