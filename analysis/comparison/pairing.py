"""Which tensor of a twin stands for which of the model. The graph decides, and names only break ties."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import cache

import numpy as np

from tfemu.analysis.comparison.exposing import decoded_weights
from tfemu.parsers.constants import constant_array
from tfemu.parsers.inputs.values import quantization_of
from tfemu.parsers.model import ABSENT, Array, Operator, Subgraph, Tensor
from tfemu.parsers.operators import facts_of

_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
_COMMUTATIVE = ("ADD", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
_LONGEST_GAP = 24
_VALUES_SAMPLED = 256
_ALIKE = 0.5
"""Weights that are less far apart than this are the same ones, rounded."""


def converts(subgraph: Subgraph, operator: Operator) -> bool:
    """Tell whether an operator gives the same real values in another type."""
    if operator.code == "CAST":
        return all(subgraph.tensors[i].dtype.kind == "f" for i in operator.inputs + operator.outputs)
    return operator.code in ("QUANTIZE", "DEQUANTIZE")


class _Network:
    """A subgraph without its conversions, in which twins differ most."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.tensors = subgraph.tensors
        self.converted_from: dict[int, int] = {}
        self.operators: list[Operator] = []
        weights = decoded_weights(subgraph)
        for operator in subgraph.operators:
            if converts(subgraph, operator) or not weights.isdisjoint(operator.outputs):
                self.converted_from[operator.outputs[0]] = self.source(operator.inputs[0])
            elif operator.outputs:
                self.operators.append(operator)
        self.writers = {index: operator for operator in self.operators for index in operator.outputs}
        self.readers: dict[int, list[Operator]] = defaultdict(list)
        for operator in self.operators:
            for index in dict.fromkeys(self.data(operator)):
                self.readers[index].append(operator)
        self.sample = cache(lambda index: _sample(self.tensors[index]))

    def source(self, index: int) -> int:
        return self.converted_from.get(index, index)

    def data(self, operator: Operator) -> list[int]:
        sources = (self.source(index) for index in operator.inputs if index != ABSENT)
        return [i for i in sources if not (self.tensors[i].is_constant or self.tensors[i].is_variable)]

    def constants(self, operator: Operator) -> dict[int, int]:
        sources = {n: self.source(index) for n, index in enumerate(operator.inputs) if index != ABSENT}
        return {position: index for position, index in sources.items() if self.tensors[index].is_constant}

    def has_weights(self, operator: Operator) -> bool:
        looks_up = operator.code in ("EMBEDDING_LOOKUP", "GATHER")
        matrices = (i for i in self.constants(operator).values() if len(self.tensors[i].shape) > 1)
        return (looks_up or facts_of(operator.name).macs is not None) and any(True for _ in matrices)

    def kind(self, operator: Operator) -> Hashable:
        return operator.name, tuple(
            self.tensors[index].shape for index in operator.outputs if index != ABSENT
        )

    def name(self, operator: Operator) -> str:
        """Converters join the names of fused operators, number repeated ones, and used to add the type."""
        first = self.tensors[operator.outputs[0]].name.split(";")[0]
        return re.sub(r"(?<=[A-Za-z])\d+$|_(int8|int16|uint8|quantized)$", "", first)

    def activated(self, operator: Operator) -> Operator:
        """Return the activation that alone reads an operator's result, or else the operator."""
        readers = self.readers[operator.outputs[0]]
        return readers[0] if len(readers) == 1 and readers[0].code in _ACTIVATIONS else operator

    def frontier(self, indices: list[int], paired: Mapping[int, int]) -> set[int] | None:
        """Return the paired tensors from which these come, unless they are too far back."""
        behind = list(dict.fromkeys(indices))
        for index in behind:  # The list grows as operators are passed.
            if index not in paired and index in self.writers:
                behind += [each for each in self.data(self.writers[index]) if each not in behind]
            if len(behind) > _LONGEST_GAP:
                return None
        return {index for index in behind if index in paired}

    def ahead(self, index: int, paired: Mapping[int, int]) -> Iterator[Operator]:
        """Yield the operators without a partner that follow a tensor, the nearest first."""
        found = list(self.readers[index])
        for operator in found:  # The list grows as operators are passed.
            if operator.outputs[0] not in paired and len(found) <= _LONGEST_GAP:
                found += [each for i in operator.outputs for each in self.readers[i] if each not in found]
            yield operator


def pair_tensors(
    model: Subgraph, twin: Subgraph, inputs: Mapping[int, int], outputs: Mapping[int, int]
) -> dict[int, int]:
    """Return the twin's tensor for each of the model's that has one, starting from the inputs and outputs."""
    ours, theirs = _Network(model), _Network(twin)
    pairing = _Pairing(ours, theirs, inputs)
    for operator in ours.operators:
        pairing.forwards(operator)
    for a, b in outputs.items():
        pairing.pairs[ours.source(a)] = theirs.source(b)
    for operator in reversed(ours.operators):
        pairing.backwards(operator)
    pairs = pairing.pairs
    pairs |= {index: pairs[source] for index, source in ours.converted_from.items() if source in pairs}
    return {a: b for a, b in pairs.items() if not twin.tensors[b].is_constant}


class _Pairing:
    def __init__(self, ours: _Network, theirs: _Network, inputs: Mapping[int, int]) -> None:
        self._ours, self._theirs = ours, theirs
        self.pairs = dict(inputs)
        self._partners = {b: a for a, b in inputs.items()}
        self._our_names = {tensor.name for tensor in ours.tensors}
        self._without_data = [operator for operator in theirs.operators if not theirs.data(operator)]

    def forwards(self, operator: Operator) -> None:
        """Pair it with the like operator that reads the same tensors, perhaps across a gap."""
        ours, theirs = self._ours, self._theirs
        sources = ours.frontier(ours.data(operator), self.pairs)
        if sources is None or operator.outputs[0] in self.pairs:
            return
        wanted = {self.pairs[index] for index in sources}
        near = theirs.ahead(self.pairs[max(sources)], self._partners) if sources else self._without_data
        like = [each for each in near if self._are_like(operator, each)]
        if not (found := [each for each in like if self._read_the_same(operator, each)]):
            spanning = (each for each in like if theirs.frontier(theirs.data(each), self._partners) == wanted)
            found = [each for each in spanning if self._is_landmark(operator, each)]
        # Other weights may give the result in another basis. If they are only wrong, `backwards` pairs them.
        if found and ours.has_weights(operator):
            found = [each for each in found if self._distance(operator, each) < _ALIKE]
        if found:
            self._pair(
                operator, min(found, key=lambda each: self._doubt(operator, each)) if found[1:] else found[0]
            )

    def backwards(self, operator: Operator) -> None:
        """Pair the operators before one that was paired across a gap, or by its being an output."""
        ours, theirs = self._ours, self._theirs
        partner = theirs.writers.get(self.pairs.get(operator.outputs[0], ABSENT))
        if not partner or ours.kind(operator) != theirs.kind(partner):
            return
        for a, b in zip(ours.data(operator), theirs.data(partner), strict=False):
            mine, other = ours.writers.get(a), theirs.writers.get(b)
            is_free = mine and other and a not in self.pairs and self._are_like(mine, other)
            if mine and other and is_free and self._distance(operator, partner) < _ALIKE:
                self._pair(mine, other)

    def _pair(self, mine: Operator, other: Operator) -> None:
        # One converter fuses an activation that the other leaves apart.
        fused = [bool(getattr(each.options, "fused_activation_function", 0)) for each in (mine, other)]
        if fused == [False, True]:
            mine = self._ours.activated(mine)
        elif not fused[1] and (fused[0] or self._ours.activated(mine) is mine):
            other = self._theirs.activated(other) if fused[0] or self._clamps(mine) else other
        for a, b in zip(mine.outputs, other.outputs, strict=False):
            self.pairs[a], self._partners[b] = b, a

    def _clamps(self, operator: Operator) -> bool:
        """A range that starts at zero does the work of a RELU, which a converter may then drop."""
        tensor = self._ours.tensors[operator.outputs[0]]
        quantization = quantization_of(tensor)
        return bool(quantization and quantization.zero_point == np.iinfo(tensor.dtype).min)

    def _are_like(self, mine: Operator, other: Operator) -> bool:
        return other.outputs[0] not in self._partners and self._ours.kind(mine) == self._theirs.kind(other)

    def _read_the_same(self, mine: Operator, other: Operator) -> bool:
        order = sorted if mine.code in _COMMUTATIVE else list
        read = [self.pairs.get(index, ABSENT) for index in self._ours.data(mine)]
        return bool(order(read) == order(self._theirs.data(other)))

    def _is_landmark(self, mine: Operator, other: Operator) -> bool:
        """After a gap, a like shape proves little. It takes weights, the same name or a junction."""
        ours, theirs = self._ours, self._theirs
        if ours.has_weights(mine):
            return True
        shared = {self.pairs.get(index) for index in ours.data(mine)} & set(theirs.data(other))
        if shared and len(ours.data(mine)) == len(theirs.data(other)) > 1:
            return True
        # A tensor that a quantiser adds takes its name from its neighbour's, which keeps the full one.
        name = theirs.tensors[other.outputs[0]].name
        is_anothers = name in self._our_names and name != ours.tensors[mine.outputs[0]].name
        is_named = ours.name(mine) and ours.name(mine) == theirs.name(other) and not is_anothers
        return bool(is_named) and not facts_of(mine.name).moves_data

    def _doubt(self, mine: Operator, other: Operator) -> tuple[float, bool, bool]:
        distance = self._distance(mine, other)
        differences = mine.options != other.options, self._ours.name(mine) != self._theirs.name(other)
        return min(round(distance, 2), _ALIKE), *differences

    def _distance(self, mine: Operator, other: Operator) -> float:
        """Return how far apart two operators' constants are: 0 for equal ones, and about 1 for strangers."""
        ours, theirs = self._ours.constants(mine), self._theirs.constants(other)
        distances = []
        for position in ours.keys() & theirs.keys() - {facts_of(mine.name).bias}:
            (u, u_is_real), (v, v_is_real) = (
                self._ours.sample(ours[position]),
                self._theirs.sample(theirs[position]),
            )
            if not (u_is_real and v_is_real):
                u, v = (each / (np.linalg.norm(each) or 1) for each in (u, v))
            size = max(np.linalg.norm(u), np.linalg.norm(v)) or 1
            distances.append(float(np.linalg.norm(u - v) / size) if u.shape == v.shape else 1)
        return max(distances, default=0)


def _sample(tensor: Tensor) -> tuple[Array, bool]:
    """Return values from all over a constant, and whether they are real ones or lack their blocks' scales."""
    if tensor.dtype.kind not in "biuf" or not tensor.size:
        return np.zeros(0), True
    places = np.linspace(0, tensor.size - 1, min(tensor.size, _VALUES_SAMPLED)).astype(np.intp)
    values = constant_array(tensor).ravel()[places].astype(np.float64)
    if (quantization := tensor.quantization) and tensor.dtype.kind in "iu":
        channels = (
            np.unravel_index(places, tensor.shape)[quantization.axis] if quantization.per_channel else 0
        )
        values = (values - quantization.zero_points[channels]) * quantization.scales[channels]
    return np.nan_to_num(values).clip(-1e38, 1e38), not tensor.block_quantization
