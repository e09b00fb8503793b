"""What each operator of a subgraph lowers to, or why it does not. Nothing is run but constants."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tfemu.delegate.arithmetic import REFERENCE, Arithmetic
from tfemu.delegate.graph import Value
from tfemu.delegate.lowering.builder import NeedsValue
from tfemu.delegate.lowering.folding import Evaluate
from tfemu.delegate.lowering.walk import Composition, Walk
from tfemu.errors import ModelError, RunError, Unsupported
from tfemu.parsers.model import ABSENT, Model, Shape, Subgraph


@dataclass
class Survey:
    """An operator in neither `compositions` nor `refusals` can be lowered only once the model runs."""

    subgraph: Subgraph
    values: Mapping[int, Value]
    compositions: dict[int, Composition] = field(default_factory=dict)
    refusals: dict[int, str] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    """The invalid operators that a tolerant survey went past."""
    guessed: set[int] = field(default_factory=set)
    """Tensors whose shapes rest on the file's stored ones, because only a run can tell them."""

    def is_certain(self, operator: int) -> bool:
        return operator in self.compositions and self.guessed.isdisjoint(self.compositions[operator].inputs)

    def shape_warnings(self) -> dict[int, str]:
        """Return the operators that make other shapes than the file stores from inputs that do not.

        LiteRT overwrites stored shapes, so this is no error, but runtimes that trust them go wrong.
        """

        def differing(values: Mapping[int, Value]) -> list[int]:
            return [i for i, value in values.items() if value.shape != self.subgraph.tensors[i].shape]

        warnings = {}
        for index, composition in self.compositions.items():
            if self.is_certain(index) and not differing(composition.inputs):
                for i in differing(composition.outputs):
                    if stored := self.subgraph.tensors[i].shape:
                        made = list(composition.outputs[i].shape)
                        warnings[index] = (
                            f"tensor {i} has the shape {made}, but the file stores {list(stored)}"
                        )
        return warnings


def survey(
    model: Model,
    subgraph: int,
    evaluate: Evaluate | None,
    input_shapes: Mapping[int, Shape] | None = None,
    refused: Mapping[int, str] | None = None,
    arithmetic: Callable[[int], Arithmetic] = lambda _: REFERENCE,
    stand_ins: Mapping[int, Value] | None = None,
    tolerant: bool = False,
) -> Survey:
    """Lower every operator but the `refused`. An input with no shape in `input_shapes` is a guess.

    A constant that has a value in `stand_ins` is never read.
    """
    walk = Walk(model, subgraph, evaluate)
    walk.values.update(stand_ins or {})
    return survey_on(walk, input_shapes, refused, arithmetic, tolerant)


def survey_on(
    walk: Walk,
    input_shapes: Mapping[int, Shape] | None,
    refused: Mapping[int, str] | None,
    arithmetic: Callable[[int], Arithmetic],
    tolerant: bool = False,
) -> Survey:
    result = Survey(walk.subgraph, walk.values, refusals=dict(refused or {}))
    for index in walk.subgraph.inputs:
        walk.declare(index, (input_shapes or {}).get(index))
        if input_shapes is not None and index not in input_shapes:
            result.guessed.add(index)
    for index, operator in enumerate(walk.subgraph.operators):
        guessing = not result.guessed.isdisjoint(operator.inputs)
        try:
            if index not in result.refusals:
                result.compositions[index] = walk.lower(index, arithmetic(index))
        except Unsupported as refusal:
            result.refusals[index] = str(refusal)
        except NeedsValue:
            pass
        except (ModelError, RunError) as error:
            if not guessing:
                if not tolerant:
                    raise
                result.errors[index] = str(error)
        composition = result.compositions.get(index)
        written = [i for i in operator.outputs if i != ABSENT]
        if composition is None:
            for i in written:
                walk.declare(i)
        if guessing or composition is None or composition.eager:
            result.guessed.update(written)
    return result
