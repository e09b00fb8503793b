"""The builder on which a rewrite makes its operators, and the patch that results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfemu.delegate.rewrites.core.draft import Draft, Edit
from tfemu.delegate.rewrites.core.folding import static_value
from tfemu.delegate.rewrites.core.knowledge import Bounds, annotate
from tfemu.delegate.rewrites.core.rewrite import Declined, Rewrite, require
from tfemu.delegate.rewrites.core.sizes import Open, count_open, stored
from tfemu.delegate.rewrites.core.versions import lowest_version
from tfemu.delegate.rewrites.core.wires import Op, Wire, constant_wire, wire_like
from tfemu.parsers import options as schema
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Array, Operator, Shape

OPEN_SIZE = "it would fix a size that the model leaves open"
_RESHAPES = "RESHAPE SQUEEZE EXPAND_DIMS"
# A missing table reads as zeros, but Vela and Micro expect these operators to have one.
_DEFAULT_OPTIONS = {
    "ADD": schema.AddOptions(),
    "SUB": schema.SubOptions(),
    "MUL": schema.MulOptions(),
    "DIV": schema.DivOptions(),
}


@dataclass(frozen=True, eq=False)
class Patch:
    """One application of a rewrite. It can be applied, undone and applied again."""

    rewrite: Rewrite
    anchor: Op
    draft: Draft
    replaced: tuple[Op, ...]
    body: tuple[Op, ...]
    """The new operators."""
    consulted: tuple[Op, ...]
    """The operators that the rewrite looked through. They stay if something else reads them."""
    results: Mapping[Wire, Wire]
    """What holds each replaced output's values now: the same wire, or another that its readers move to."""
    moved: Mapping[Op, Op]
    """Those readers, before and after."""
    steps: int | None
    """How far it may round differently: in steps, where results are quantised. None if it is exact."""
    domains: Mapping[Wire, Bounds]
    """The values that are valid in an input, such as a list of indices."""

    def apply(self) -> Edit:
        return self.draft.edit([*self.replaced, *self.moved], [*self.body, *self.moved.values()])

    def fits(self) -> bool:
        """Whether the draft still has all that this was made from."""
        needed = (*self.replaced, *self.consulted, *self.moved)
        forwarded = (old for old, new in self.results.items() if old is not new)
        return all(op in self.draft.ops for op in needed) and all(
            reader in needed for wire in forwarded for reader in wire.readers
        )


def make_patch(rewrite: Rewrite, draft: Draft, op: Op) -> Patch:
    """Offer an operator to a rewrite, or raise Declined. The draft does not change."""
    require(not rewrite.operators or op.name in rewrite.operators)
    require(rewrite.any_shape or not any(w.is_ragged for w in op.wires), "its shapes depend on the data")
    require(rewrite.any_shape or not op.is_opaque, "tfemu cannot compute it")
    require(rewrite.any_shape or all(wire.tensor.size or wire.is_constant for wire in op.wires))
    builder = PatchBuilder(draft)
    result = rewrite.function(builder, op)
    if result is not None:
        builder.replace(op, *([result] if isinstance(result, Wire) else result))
    return builder.finish(rewrite, op)


class PatchBuilder:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._body: dict[Op, None] = {}
        self._placed = 0
        self._unplaced: list[Op] = []
        self._replaced: dict[Op, None] = {}
        self._consulted: dict[Op, None] = {}
        self._results: dict[Wire, Wire] = {}
        self._substitutes: dict[Wire, Wire] = {}
        self._domains: dict[Wire, Bounds] = {}
        self._steps: int | None = None
        self._rounds_int16 = False

    # Reading the draft

    def through(self, wire: Wire, names: str) -> Op | None:
        """Return the wire's writer if it has one of these names. Call this before using its inputs."""
        op = wire.writer
        if op is None or op.name not in names.split() or not op.is_understood:
            return None
        if op not in self._body:
            self._consulted[op] = None
        return op

    def value(self, wire: Wire | None) -> Array:
        """Return the values of a constant, or of what follows from constants. Otherwise decline."""
        if wire is None:
            raise Declined
        return static_value(wire, self.draft.emulator)

    def integers(self, wire: Wire | None) -> list[int]:
        return [int(each) for each in self.value(wire).ravel()]

    # What the proof must know

    def rounds(self, steps: int = 1, *, even_in_int16: bool = False) -> None:
        """Declare that floats may differ in their last digits, and quantised results by so many steps.

        An int16 result gets no step unless it is asked for. TFLite's kernel sets agree to the bit on int16
        models, and one step in each layer adds up to a dozen at the output.
        """
        self._steps = max(steps, self._steps or 0)
        self._rounds_int16 |= even_in_int16

    def assume(self, wire: Wire, low: int, high: int) -> None:
        """Declare that the replaced operator fails unless this input lies within these bounds."""
        self._domains[wire] = int(low), int(high)

    # Making tensors and operators

    def constant(self, values: ArrayLike, like: Wire) -> Wire:
        """Return a constant of stored values, with the type and the scale of another tensor."""
        return constant_wire(np.asarray(values, like.dtype), like.type, like.quantization)

    def ints(self, values: Any) -> Wire:
        """Return an int32 parameter: a number, a list or a list of lists."""
        require(not count_open(np.array(values, object).ravel()), OPEN_SIZE)
        return constant_wire(np.asarray(values, np.int32), TensorType.INT32)

    def emit(self, code: str, inputs: Sequence[Wire | None], out: Wire, options: Any = None) -> Wire:
        """Add an operator that writes a new wire, and return that wire."""
        op = Op(Operator(code, (), (), options or _DEFAULT_OPTIONS.get(code)), tuple(inputs), (out,))
        op.operator = replace(op.operator, version=lowest_version(op) or 1)
        return self.add(op).out

    def again(
        self, op: Op, inputs: Sequence[Wire | None], shape: Shape | Wire, options: Any = None, **changes: Any
    ) -> Wire:
        """Add the same operator on other inputs, given its output or only that one's shape.

        Its options are the same, but for the `changes`, unless others are given.
        """
        out = shape if isinstance(shape, Wire) else wire_like(op.out, shape)
        require(isinstance(shape, Wire) or op.out.is_plain, "its output has a scale for each channel")
        new = Op(replace(op.operator, options=options or op.options_with(**changes)), tuple(inputs), (out,))
        lowest = lowest_version(new) or op.operator.version
        same_types = [wire.type for wire in new.wires] == [wire.type for wire in op.wires]
        new.operator = replace(
            new.operator, version=min(lowest, op.operator.version) if same_types else lowest
        )
        return self.add(new).out

    def twin(self, op: Op) -> list[Wire]:
        """Add an operator as it is given, but writing new wires, and return those."""
        outputs = tuple(wire_like(wire, wire.shape) for wire in op.outputs)
        return list(self.add(replace(op, outputs=outputs, is_unread=False)).outputs)

    def add(self, op: Op) -> Op:
        for wire in op.outputs:
            wire.writer = op
        annotate(op)
        self._body[op] = None
        self._unplaced.append(op)
        return op

    def reshape(self, x: Wire, shape: Iterable[int]) -> Wire:
        """Reshape, if that changes anything. Reshapes in a row become one, and a constant stays one."""
        sizes = tuple(shape)
        if x.shape == sizes:
            return x
        require(x.is_plain, "one of its tensors has several scales, or is packed or sparse")
        if x.is_constant:
            require(not count_open(sizes), OPEN_SIZE)
            tensor = replace(x.tensor, shape=sizes, shape_signature=None, has_rank=True)
            return Wire(tensor, sizes, is_static=True)
        while (earlier := x.writer) and earlier.name in _RESHAPES.split() and x.shape != sizes:
            if not (
                earlier.inputs[0].is_coded_like(x)
                and earlier.inputs[0].is_plain
                and self.through(x, _RESHAPES)
            ):
                break
            x = earlier.inputs[0]
        return x if x.shape == sizes else self.copy(x, sizes)

    def copy(self, x: Wire, shape: Shape | None = None) -> Wire:
        """Add a RESHAPE whatever comes before it, even one that changes nothing."""
        sizes = x.shape if shape is None else shape
        require(count_open(sizes) <= 1, OPEN_SIZE)
        wanted = tuple(-1 if isinstance(size, Open) else size for size in sizes)
        return self.emit(
            "RESHAPE", [x, self.ints(wanted)], wire_like(x, sizes), schema.ReshapeOptions(wanted)
        )

    # Putting them in place

    def replace(self, op: Op, *results: Wire) -> None:
        """Let these wires take the place of the operator's outputs."""
        for old, new in zip(op.outputs, results, strict=True):
            if not old.is_ragged and stored(old.shape) != stored(new.shape):
                assert op.is_opaque, (op, new)
                raise Declined("the file stores a wrong shape for its output")
            require(new.is_coded_like(old), "its input and its output have different scales")
            self._bind(old, self._substitutes.get(new, new))
        self.remove(op)
        for old, new in zip(op.outputs, results, strict=True):
            if new.writer in self._body and new.writer and new.writer.name == "RESHAPE":
                self._merge_reshapes_after(old, new)

    def remove(self, op: Op) -> None:
        """Remove an operator whose outputs nothing reads. What was last made takes its place."""
        self._replaced[op] = None
        for each in self._unplaced:
            self._placed += 1
            each.key = (*op.key, self._placed)
        self._unplaced.clear()

    def is_replaced(self, op: Op) -> bool:
        return op in self._replaced

    def finish(self, rewrite: Rewrite, anchor: Op) -> Patch:
        require(self._replaced)
        substitutes = {wire: self._final(wire) for wire in self._substitutes}
        for op in self._body:
            op.operands = op.reading(substitutes).operands
            op.outputs = tuple(substitutes.get(wire, wire) for wire in op.outputs)
        results = {old: substitutes.get(old, old) for old in self._results}
        readers = (op for old, new in results.items() if old is not new for op in old.readers)
        is_strict = not self._rounds_int16 and any(wire.type == TensorType.INT16 for wire in results)
        return Patch(
            rewrite,
            anchor,
            self.draft,
            tuple(self._replaced),
            tuple(self._body),
            tuple(op for op in self._consulted if op not in self._replaced),
            results,
            {op: op.reading(substitutes) for op in readers if op not in self._replaced},
            0 if is_strict and self._steps else self._steps,
            self._domains,
        )

    def _final(self, wire: Wire) -> Wire:
        while wire in self._substitutes:
            wire = self._substitutes[wire]
        return wire

    def _bind(self, old: Wire, new: Wire) -> None:
        """The old wire lives on if a new operator can write it, which keeps its name and its readers."""
        is_fresh = new.writer in self._body and new not in self._substitutes
        if old.is_output and not is_fresh:
            new, is_fresh = self.copy(new), True
        self._results[old] = new
        if is_fresh:
            self._substitutes[new] = old
        else:
            self._substitutes[old] = new

    def _merge_reshapes_after(self, old: Wire, new: Wire) -> None:
        for reader in old.readers:
            if (
                reader.name not in _RESHAPES.split()
                or reader.inputs[0] is not old
                or reader in self._replaced
            ):
                continue
            out = reader.out
            if out.is_coded_like(old) and reader.is_understood and count_open(out.shape) <= 1:
                merged = self.reshape(new, out.shape)
                if merged is not new or not out.is_output:
                    self.replace(reader, merged)
