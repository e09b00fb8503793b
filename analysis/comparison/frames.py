"""The tensors that one side held during a run, filed by the call in which it held them."""

from collections.abc import Sequence
from typing import NamedTuple

from tfemu.parsers.model import Array

Tensors = dict[int, Array]
Steps = Sequence[Sequence[Array]]
"""The inputs of each of several runs. State carries from one to the next."""


class Call(NamedTuple):
    """One run of a subgraph."""

    subgraph: int
    path: tuple[int, ...]
    """The step, and then an operator's index and an iteration for each call on the way here."""

    @property
    def is_outermost(self) -> bool:
        return len(self.path) == 1


Frames = dict[Call, Tensors]
"""The inputs and results of each call, and its variables as they were before it."""


def input_frames(number: int, inputs: Sequence[int], steps: Steps) -> Frames:
    return {
        Call(number, (step,)): dict(zip(inputs, arrays, strict=True)) for step, arrays in enumerate(steps)
    }


def outermost(frames: Frames) -> Frames:
    return {call: frame for call, frame in frames.items() if call.is_outermost}


def merged(first: Frames, second: Frames) -> Frames:
    """Return the tensors of both. Where both have one, the second's counts."""
    return {call: first.get(call, {}) | second.get(call, {}) for call in first | second}
