"""A data set, split into the samples that calibrate and the others, which judge."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfemu.analysis.comparison.engines import Engine
from tfemu.analysis.comparison.tracing import guarded
from tfemu.analysis.evaluation.examples import Example
from tfemu.analysis.evaluation.running import model_of, run_apart
from tfemu.analysis.evaluation.scoring import Scorer
from tfemu.analysis.generation.feedback import Feedback
from tfemu.analysis.quantizing.goals import Outputs
from tfemu.analysis.text import counted
from tfemu.errors import InputError
from tfemu.parsers.inputs.ports import Port, entry_subgraph, input_ports, output_ports
from tfemu.parsers.inputs.values import quantization_of, real_values, store_real
from tfemu.parsers.model import Array

_MOST_CALIBRATING = 100
_MOST_CALIBRATION_STEPS = 1000


@dataclass(frozen=True)
class Samples:
    """Examples as the float model takes them, for it and for any quantised form of it."""

    examples: Sequence[Example]
    signature: str | None
    feedback: Mapping[int, int]
    """From an input's position to that of the output that feeds it in a sound's next step."""

    @property
    def names(self) -> list[str]:
        return [example.name for example in self.examples]

    @property
    def steps(self) -> int:
        return sum(len(example.steps) for example in self.examples)

    def outputs(self, engine: Engine, content: bytes) -> Outputs:
        model = model_of(content)
        inputs, outputs = input_ports(model, self.signature), output_ports(model, self.signature)
        fed = Feedback(inputs, outputs, self.feedback) if self.feedback else None
        stored = [[list(map(_stored, step, inputs)) for step in each.steps] for each in self.examples]
        results = guarded(run_apart, engine, content, entry_subgraph(model, self.signature), fed, stored)
        tensors = [port.tensor for port in outputs]
        return [[list(map(real_values, step, tensors)) for step in steps] for steps in results]

    def calls(self, engine: Engine, content: bytes) -> list[list[Array]]:
        """Return the float model's inputs for single runs, with the state that is fed back in place."""
        calls = [[list(step) for step in example.steps] for example in self.examples]
        for steps, outputs in zip(calls, self.outputs(engine, content), strict=True) if self.feedback else ():
            for step, before in zip(steps[1:], outputs, strict=False):
                for position, source in self.feedback.items():
                    step[position] = before[source].reshape(step[position].shape)
        flat = [step for steps in calls for step in steps]
        return flat[:: -(-len(flat) // _MOST_CALIBRATION_STEPS)]


def _stored(values: Array, port: Port) -> Array:
    return store_real(values, port.tensor)[0] if quantization_of(port.tensor) else values


def split_samples(
    source: Scorer, signature: str | None, most: int, seed: int
) -> tuple[Samples, Samples, list[str]]:
    """Return those that calibrate, those that judge, and notes. A data set is often sorted, so draw them."""
    order = np.random.default_rng(seed).permutation(source.count)[:most]
    turns = {int(position): turn for turn, position in enumerate(order)}
    examples: dict[bytes, Example] = {}
    notes = []
    for example in source.examples(turns):
        digest = hashlib.sha256(b"".join(_content(x) for step in example.steps for x in step)).digest()
        if (first := examples.setdefault(digest, example)) is not example:
            notes.append(f"sample {example.name} is left out: it is a copy of sample {first.name}")
    drawn = sorted(examples.values(), key=lambda each: turns[each.position])
    if len(drawn) < 2:
        cause = next((f"; {note}" for note in (*source.problems, *notes)), "")
        raise InputError(
            f"the data set has {counted(len(drawn), 'usable sample')}, "
            f"and it takes one to calibrate and another to judge{cause}"
        )
    if source.count > most:
        notes.append(f"{most:,} of the {source.count:,} samples were drawn; see --samples")
    count, feedback = (
        min(len(drawn) // 2, _MOST_CALIBRATING),
        source.feedback.sources if source.feedback else {},
    )
    judging = sorted(drawn[count:], key=lambda each: each.position)
    return Samples(drawn[:count], signature, feedback), Samples(judging, signature, feedback), notes


def _content(array: Array) -> bytes:
    return repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
