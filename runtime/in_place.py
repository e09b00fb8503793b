"""Values that take over the memory of a dead one, so that updating a large tensor copies only the change.

As with sub-tensors the layers stay in the graph, and skip each copy whose source is its destination.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.control import Load, Store
from tfemu.delegate.layers.indexing import UpdateSlice
from tfemu.runtime.subtensors import SubTensor


def plan_in_place(graph: Graph, places: Mapping[Value, SubTensor]) -> dict[Value, SubTensor]:
    """Return the places, with each root that can do so moved into another's memory."""
    loads, updates = (
        [(at, node) for at, node in enumerate(graph.nodes) if isinstance(node.layer, kind)]
        for kind in (Load, UpdateSlice)
    )
    if not (loads or updates or graph.donated):
        return dict(places)
    sharing = _Sharing(graph, places)
    for at, node in updates:
        sharing.update_in_place(at, node)
    for at, node in loads:
        sharing.read_in_place(at, node)
    for given, taker in graph.donated.items():
        sharing.reuse(graph.inputs[given], graph.outputs[taker])
    return sharing.places


class _Sharing:
    """A root's family is the root and every value that lies in it."""

    def __init__(self, graph: Graph, places: Mapping[Value, SubTensor]) -> None:
        self.places, self._graph = dict(places), graph
        self._heirs = {graph.inputs[given]: graph.outputs[taker] for given, taker in graph.donated.items()}
        self._families: defaultdict[Value, set[Value]] = defaultdict(set)
        self._uses: defaultdict[Value, list[int]] = defaultdict(list)
        """For each root, the positions of the nodes that read or write its family."""
        self._last_update: dict[Value, int] = {}
        for at, node in enumerate(graph.nodes):
            for value in node.inputs + node.outputs:
                self._families[self._root(value)].add(value)
                self._uses[self._root(value)].append(at)

    def update_in_place(self, at: int, node: Node) -> None:
        x, *others = node.inputs
        old, new = self._root(x), self._root(node.output)
        is_dead = max(self._uses[old]) == at and not self._results(old)
        is_free = old.constant is None and old not in map(self._root, others) and self._may_hold(old, new)
        if is_dead and is_free and self._fills_root(x) and self._fills_root(node.output):
            self._merge(new, old)
            self._last_update[old] = at

    def read_in_place(self, at: int, load: Node) -> None:
        """The copy can be the buffer itself if, while it lives, nothing but its own Store touches that."""
        (buffer,), root = load.inputs, self._root(load.output)
        if self._results(root) or not self._fills_root(load.output):
            return
        end = max(self._uses[root])
        touches = [use for use in self._uses[buffer] if at < use <= end]
        # An update must not reach the buffer unless it is stored, nor change what was stored before it.
        is_stored = self._last_update.get(root, -1) <= max(touches, default=-1)
        if is_stored and all(self._stores(self._graph.nodes[use], root) for use in touches):
            self._merge(root, buffer)

    def reuse(self, given: Value, result: Value) -> None:
        """A result is written straight into the donated input, if that is dead by then."""
        root = self._root(result)
        if root.constant is not None or root in self._graph.inputs or given.spec != result.spec:
            return
        is_dead = max(self._uses[given], default=-1) < min(self._uses[root]) and not self._results(given)
        if is_dead and self._fills_root(result) and self._may_hold(given, root):
            self._merge(root, given)

    def _root(self, value: Value) -> Value:
        return self.places[value].root if value in self.places else value

    def _fills_root(self, value: Value) -> bool:
        whole = value not in self.places or self.places[value].is_dense
        return whole and 0 < value.size == self._root(value).size and not value.dtype.hasobject

    def _results(self, root: Value) -> set[Value]:
        return {value for value in self._graph.outputs if self._root(value) is root}

    def _may_hold(self, old: Value, new: Value) -> bool:
        if old not in self._graph.inputs:
            return True
        return old in self._heirs and self._results(new) <= {self._heirs[old]}

    def _stores(self, node: Node, root: Value) -> bool:
        stored = node.inputs[0]
        return isinstance(node.layer, Store) and self._root(stored) is root and self._fills_root(stored)

    def _merge(self, root: Value, into: Value) -> None:
        for value in (family := self._families.pop(root) | {root}):
            self.places[value] = replace(self.places.get(value) or SubTensor.whole(value), root=into)
        self._families[into] |= family
        self._uses[into] += self._uses.pop(root)
