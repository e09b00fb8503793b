"""Any model over several steps: which outputs come back as which inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfemu.analysis.comparison.engines import Engine
from tfemu.analysis.comparison.exposing import without_padding
from tfemu.analysis.comparison.frames import Steps, Tensors
from tfemu.analysis.generation.language import zeros_for
from tfemu.errors import InputError
from tfemu.parsers.inputs import Given, Preprocessing, Sample, Sources, prepare_samples
from tfemu.parsers.inputs.ports import Port, input_ports, input_position, output_ports
from tfemu.parsers.inputs.values import quantization_of, real_values, store_real
from tfemu.parsers.model import Array, Model, Tensor
from tfemu.parsers.names import suggestion

Files = list[Path] | dict[str, Path] | None


@dataclass(frozen=True)
class Feedback:
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    sources: Mapping[int, int]
    """From an input's position to that of the output that feeds it."""

    @classmethod
    def of(cls, model: Model, signature: str | None, pairs: Sequence[str]) -> "Feedback":
        """Each pair is OUTPUT=INPUT. Without any, an output feeds the input that has its name."""
        inputs, outputs = input_ports(model, signature), output_ports(model, signature)
        positions = {port.name: position for position, port in enumerate(outputs)}
        named = {n: positions[port.name] for n, port in enumerate(inputs) if port.name in positions}
        sources: dict[int, int] = {} if pairs else named
        for pair in pairs:
            output, equals, fed = pair.rpartition("=")
            if not equals:
                raise InputError(f"--feed takes OUTPUT=INPUT, not {pair!r}")
            if (position := input_position(inputs, fed)) in sources:
                raise InputError(f"input {inputs[position]} is fed twice")
            sources[position] = _output_position(outputs, output)
        for position, source in sources.items():
            taker, giver = inputs[position], outputs[source]
            if taker.tensor.size != giver.tensor.size or _kind(taker.tensor) != _kind(giver.tensor):
                raise InputError(f"output {giver} cannot feed input {taker}")
        return cls(inputs, outputs, sources)

    def samples(
        self,
        model: Model,
        signature: str | None,
        files: Files,
        choices: Preprocessing,
        seed: int,
        steps: int | None,
    ) -> list[Sample]:
        """Return a sample for each step. A batch is a sequence, and a fed input starts from zeros."""
        samples = prepare_samples(model, self._with_zeros(files), choices, seed=seed, signature=signature)
        if steps and 1 < len(samples) < steps:
            raise InputError(f"the input has {len(samples):,} samples, too few for {steps:,} steps")
        arrays, notes = list(samples[0].arrays), list(samples[0].notes)
        for position, source in self.sources.items():
            port = self.inputs[position]
            if files is None:
                arrays[position], notes[position] = zeros_for(port.tensor), f"{port.name}: zeros"
            notes[position] += f", and then output {self.outputs[source].name!r}"
        first = replace(samples[0], arrays=tuple(arrays), notes=tuple(notes))
        return [first] * (steps or 1) if len(samples) == 1 else [first, *samples[1:steps]]

    def fed(self, arrays: Sequence[Array], outputs: Sequence[Array]) -> tuple[Array, ...]:
        """Return a step's inputs, given the outputs of the one before."""
        found = list(arrays)
        for position, source in self.sources.items():
            taker, giver, array = self.inputs[position].tensor, self.outputs[source].tensor, outputs[source]
            if quantization_of(taker) or taker.dtype != giver.dtype:
                array = store_real(real_values(array, giver), taker)[0]
            found[position] = (
                array.reshape(arrays[position].shape) if array.size == arrays[position].size else array
            )
        return tuple(found)

    def _with_zeros(self, files: Files) -> Sources:
        free = [port.name for position, port in enumerate(self.inputs) if position not in self.sources]
        if isinstance(files, list) and len(files) == len(free) and files[0].suffix.lower() != ".npz":
            files = dict(zip(free, files, strict=True))
        if not isinstance(files, dict):
            return files
        left = self.sources.keys() - {input_position(self.inputs, name) for name in files}
        return {
            **files,
            **{self.inputs[n].name: Given("zeros", zeros_for(self.inputs[n].tensor)) for n in left},
        }


def _kind(tensor: Tensor) -> str:
    return "f" if quantization_of(tensor) else tensor.dtype.kind


def _output_position(outputs: Sequence[Port], name: str) -> int:
    for names in (
        [port.name for port in outputs],
        [port.tensor.name for port in outputs],
        map(str, range(len(outputs))),
    ):
        if name in (known := list(names)):
            return known.index(name)
    raise InputError(
        f"the model has no output {name!r}{suggestion(name, (port.name for port in outputs), repr)}"
    )


def run_steps(
    engine: Engine, model: Model, number: int, feedback: Feedback, steps: Steps
) -> list[tuple[tuple[Array, ...], Tensors]]:
    """Return each step's inputs and outputs. For a real engine this runs in a child process."""
    subgraph = model.subgraphs[number]
    run, found = engine.open(model, number, subgraph), list[tuple[tuple[Array, ...], Tensors]]()
    for arrays in steps:
        inputs = feedback.fed(arrays, [found[-1][1][i] for i in subgraph.outputs]) if found else tuple(arrays)
        shown = run(dict(zip(subgraph.inputs, inputs, strict=True)), subgraph.outputs)
        found.append((inputs, without_padding(subgraph, shown)))
    return found
