"""The layer graph: values with concrete shapes, and the layers that compute them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from typing import Any, TypeAlias

import numpy as np

from tfemu.errors import ModelError
from tfemu.parsers.model import Array, Shape, Tensor

DType: TypeAlias = np.dtype[Any]
Site: TypeAlias = tuple[int, int]
"""A subgraph's index and the index of an operator in it."""

_OPERATORS_PER_SUBGRAPH = 1 << 32
# NumPy takes longer to name a type than a small layer takes to run.
_name_of = cache(str)


@dataclass(frozen=True)
class Spec:
    """The shape and element type of a value."""

    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{_name_of(self.dtype)}{list(self.shape)}"


@dataclass(eq=False)
class Value:
    """An array that is written once. Its identity is its name."""

    spec: Spec
    constant: Array | None = None
    tensor: Tensor | None = None
    """The model's tensor that it stands for, which lowerings read the quantisation from."""

    @classmethod
    def of(cls, array: Array, tensor: Tensor | None = None) -> "Value":
        """Return a constant. Kernels recognise one by its being read-only."""
        constant = np.asarray(array, order="C").view()
        constant.flags.writeable = False
        return cls(Spec(constant.shape, constant.dtype), constant, tensor)

    @property
    def is_constant(self) -> bool:
        """Ask this of a tensor's value, since reading `constant` expands packed weights."""
        return self.constant is not None

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def rank(self) -> int:
        return self.spec.rank

    @property
    def size(self) -> int:
        return self.spec.size


class Layer:
    """A pure computation with static shapes. Each kind is a frozen dataclass.

    Scales are already folded into its fields, so a kernel needs nothing but the layer and arrays.
    """

    def infer(self, *inputs: Any, **_: Any) -> Spec | list[Spec]:
        """Return what the layer makes of one `Spec` for each input, or raise ModelError.

        Kernels trust every combination of shapes and types that this accepts.
        """
        raise NotImplementedError

    @property
    def label(self) -> str:
        """The name that reports show."""
        return type(self).__name__

    @property
    def title(self) -> str:
        """The name that messages give."""
        return self.label

    @property
    def graphs(self) -> "tuple[Graph, ...]":
        """The graphs that it holds and runs."""
        return ()

    @property
    def has_effects(self) -> bool:
        """Whether it does more than compute its outputs. Such layers stay, and keep their order."""
        return False


class EagerLayer:
    """A whole operator that runs on plain arrays, between graphs.

    It is for what a `Layer` cannot be: results of no bounded size, and state that is no array.
    """

    @property
    def label(self) -> str:
        return type(self).__name__


@dataclass(frozen=True, eq=False)
class Node:
    layer: Layer
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    origins: frozenset[int]
    """The operators that it came from, and any `inlined_origin`. Fusion takes the union."""

    @classmethod
    def of(cls, layer: Layer, inputs: Sequence[Value], origins: Iterable[int]) -> "Node":
        """Return a node with fresh, inferred outputs."""
        outputs = tuple(Value(spec) for spec in infer(layer, inputs))
        return cls(layer, tuple(inputs), outputs, frozenset(origins))

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def operators(self) -> list[int]:
        """Its origins in the graph's own subgraph."""
        return sorted(origin for origin in self.origins if origin < _OPERATORS_PER_SUBGRAPH)

    @property
    def inlined(self) -> list[Site]:
        """Its origins in the subgraphs that those operators call."""
        pairs = (divmod(origin, _OPERATORS_PER_SUBGRAPH) for origin in sorted(self.origins))
        return [(number - 1, index) for number, index in pairs if number]

    @property
    def description(self) -> str:
        """How a message names it."""
        inner = "".join(f", from operator {index} of subgraph {n}" for n, index in self.inlined[-1:])
        return f"operator {min(self.origins)} ({self.layer.title}{inner})"


def inlined_origin(subgraph: int, operator: int) -> int:
    """Number an operator of a called subgraph. It sorts after the caller's own operators."""
    return (subgraph + 1) * _OPERATORS_PER_SUBGRAPH + operator


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in execution order. An output may also be an input, a constant or another output."""

    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    donated: Mapping[int, int] = field(default_factory=dict)
    """For the position of an input that nobody needs after a run, the output that may take its memory."""

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def consumers(self) -> defaultdict[Value, list[Node]]:
        """Return the nodes that read each value, each node once."""
        readers = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                readers[value].append(node)
        return readers

    def with_nodes(self, nodes: Iterable[Node], substitutes: Mapping[Value, Value] | None = None) -> "Graph":
        """Return the graph with these nodes, reading each substitute in place of its key."""
        if not substitutes:
            return replace(self, nodes=tuple(nodes))

        def current(values: tuple[Value, ...]) -> tuple[Value, ...]:
            return tuple(substitutes.get(value, value) for value in values)

        rewired = (replace(node, inputs=current(node.inputs)) for node in nodes)
        return replace(self, nodes=tuple(rewired), outputs=current(self.outputs))


def require(condition: object, message: str) -> None:
    """Raise ModelError unless the condition holds."""
    if not condition:
        raise ModelError(message)


def require_rank(shape: Shape, rank: int, role: str) -> None:
    require(len(shape) == rank, f"its {role} must have rank {rank}, not the shape {list(shape)}")


def infer(layer: Layer, inputs: Sequence[Value]) -> list[Spec]:
    specs = layer.infer(*(value.spec for value in inputs))
    return specs if isinstance(specs, list) else [specs]


def verify(graph: Graph) -> None:
    """Check that each value is written once, before it is read, with the spec that its layer infers."""
    written = set(graph.inputs)
    for node in graph.nodes:
        where = f"{node.layer.label} from operators {sorted(node.origins)}"
        ready = all(value in written or value.constant is not None for value in node.inputs)
        require(ready, f"{where} reads a value before it is written")
        require(written.isdisjoint(node.outputs), f"{where} writes a value a second time")
        inferred, held = infer(node.layer, node.inputs), [value.spec for value in node.outputs]
        if inferred != held:
            shown = [", ".join(map(str, specs)) for specs in (inferred, held)]
            raise ModelError(f"{where} makes {shown[0]}, but the graph expects {shown[1]}")
        written.update(node.outputs)
    complete = all(value in written or value.constant is not None for value in graph.outputs)
    require(complete, "an output of the graph is never written")
