"""What compiling gives: a subgraph as stages of layers, for one set of input shapes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from tfemu.delegate.arithmetic import REFERENCE, Arithmetic
from tfemu.delegate.graph import EagerLayer, Graph, Site, Spec, Value
from tfemu.parsers.model import Array, Shape


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    preserve_all_tensors: bool = False
    overwrite_inputs: bool = False
    """Whether a run may update an input in place, as a key-value cache wants. The output is then that."""
    keep_main_inputs: bool = False
    """Whether the main subgraph is exempt from that, because its caller may set an input only once."""
    arithmetic: Arithmetic = REFERENCE
    arithmetic_overrides: Mapping[Site, Arithmetic] = field(default_factory=dict)
    refused: Mapping[Site, str] = field(default_factory=dict)
    """Operators to leave to LiteRT although we might lower them, each with the reason."""
    disabled_passes: frozenset[str] = frozenset()
    """Names from the table of passes in docs/architecture.md."""

    # Runs find these two out.
    reshaped_variables: frozenset[int] = frozenset()
    """The resource variables that have changed shape, and so have no buffer."""
    capacity_doublings: int = 0
    """How often a tensor that grows in a loop has needed more room."""

    def overwrites(self, subgraph: int) -> bool:
        return self.overwrite_inputs and not (subgraph == 0 and self.keep_main_inputs)

    def arithmetic_at(self, site: Site) -> Arithmetic:
        return self.arithmetic_overrides.get(site, self.arithmetic)


class BufferKind(Enum):
    TENSOR = auto()
    """A variable tensor, by its subgraph and index."""
    RESOURCE = auto()
    """A resource variable, by its handle."""
    ASSIGNED = auto()
    """Whether a resource variable has a value yet."""
    CALLED = auto()
    """Whether CALL_ONCE has run a subgraph."""
    BUDGET = auto()


class BufferName(NamedTuple):
    kind: BufferKind
    key: tuple[int, ...] = ()


@dataclass(eq=False, kw_only=True)
class Buffer(Value):
    """An input of a graph that stands for state."""

    name: BufferName

    @classmethod
    def named(cls, name: BufferName, spec: Spec) -> "Buffer":
        return cls(spec, name=name)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    """Consecutive operators. Tensors pass between stages by their indices, as plain arrays."""

    operators: tuple[int, ...]
    shapes: Mapping[int, Shape] = field(default_factory=dict)
    """The shapes that it was compiled for."""
    pinned: Mapping[int, Array] = field(default_factory=dict)
    """The contents that it was compiled for, such as the shape that a RESHAPE is given."""
    expected: Mapping[int, Shape]
    """The shapes of what it writes. Where data decides one, this is the file's."""

    @property
    def is_static(self) -> bool:
        """Whether the expected shapes are sure."""
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphStage(Stage):
    graph: Graph
    """It takes the tensors of `inputs`, then buffers. It gives those of `outputs`, then the `counts`."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    counts: tuple[tuple[int, int], ...]
    """A tensor and an axis of it, of which only so many leading elements are real."""
    labels: Mapping[Site, tuple[str, ...]]
    """The layers that each operator was lowered to, in the subgraphs that it took in too."""
    may_outgrow: bool
    """Whether a run may raise OverCapacity. It has then changed nothing, and can start again."""

    @property
    def is_static(self) -> bool:
        return not self.counts


@dataclass(frozen=True, eq=False, kw_only=True)
class EagerStage(Stage):
    layer: EagerLayer
    outputs: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class DeferredStage(Stage):
    """An operator that can be lowered only when the model runs."""

    needs: int | None
    """The tensor whose contents it waits for, or None if it waits for true shapes."""


@dataclass(frozen=True, eq=False)
class Module:
    """Most modules are one GraphStage. Any stage after one that is not static rests on expected shapes."""

    subgraph: int
    input_shapes: Mapping[int, Shape]
    order: tuple[int, ...]
    """The operators that are left to run, in the order of execution."""
    refusals: Mapping[int, str]
    folded: Mapping[int, tuple[str, ...]]
    """The other operators, with their layers."""
    constants: Mapping[int, Value]
    """What is still needed of their results."""
    constant_bytes: int
    """The size of the constants that are no view of the file."""
    shapes: Mapping[int, Shape]
    """The shapes that tensors are expected to have."""
    stages: tuple[Stage, ...] = ()

    @property
    def inlined(self) -> set[int]:
        """The subgraphs that its graphs have taken in."""
        sites = (site for stage in self.stages if isinstance(stage, GraphStage) for site in stage.labels)
        return {number for number, _ in sites} - {self.subgraph}
