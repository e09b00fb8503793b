"""A model's twin: the same network with other number types, as before and after quantisation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfemu.analysis.comparison.engines import Engine
from tfemu.analysis.comparison.pairing import pair_tensors
from tfemu.errors import InputError
from tfemu.parsers.inputs.ports import Port, entry_subgraph, input_ports, output_ports
from tfemu.parsers.inputs.values import real_values, store_real
from tfemu.parsers.model import Array, Model, Subgraph, Tensor


@dataclass(frozen=True)
class Twin:
    name: str
    engine: Engine
    content: bytes
    number: int
    inputs: Mapping[int, int]
    """From the model's index of a tensor to the twin's, in the order of the twin's inputs."""
    outputs: Mapping[int, int]
    results: Mapping[int, int]
    """For every tensor that has a partner. Those that a conversion joins share one."""
    tensors: Mapping[int, Tensor]
    """The twin's own description of each of those tensors."""

    def inputs_for(self, subgraph: Subgraph, inputs: Sequence[Array]) -> list[Array]:
        given = dict(zip(subgraph.inputs, inputs, strict=True))
        return [self.stored(given[a], subgraph.tensors[a], b) for a, b in self.inputs.items()]

    def stored(self, array: Array, tensor: Tensor, index: int) -> Array:
        """Return the values of one of the model's tensors as the twin's tensor `index` stores them."""
        return (
            array if array.dtype.hasobject else store_real(real_values(array, tensor), self.tensors[index])[0]
        )


def match_twin(
    name: str, engine: Engine, content: bytes, model: Model, twin: Model, signature: str | None
) -> Twin:
    ours, theirs = (each.subgraphs[entry_subgraph(each, signature)] for each in (model, twin))
    inputs, outputs = (
        _match_ports(ports(model, signature), ports(twin, signature), name, kind)
        for kind, ports in (("inputs", input_ports), ("outputs", output_ports))
    )
    matched = pair_tensors(ours, theirs, inputs, outputs)
    tensors = {index: theirs.tensors[index] for each in (inputs, outputs, matched) for index in each.values()}
    return Twin(name, engine, content, entry_subgraph(twin, signature), inputs, outputs, matched, tensors)


def _match_ports(ours: Sequence[Port], theirs: Sequence[Port], name: str, kind: str) -> dict[int, int]:
    by_name = {port.name: port for port in ours}
    if by_name.keys() == {port.name for port in theirs}:
        ours = [by_name[port.name] for port in theirs]
    if [port.tensor.shape for port in ours] != [port.tensor.shape for port in theirs]:
        listed = (", ".join(map(str, ports)) for ports in (theirs, ours))
        raise InputError("{} is no twin of the model: its {} are {}, not {}".format(name, kind, *listed))
    return {a.index: b.index for a, b in zip(ours, theirs, strict=True)}
