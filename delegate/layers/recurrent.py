"""The loop over time that recurrent operators share, and the normalisation of an LSTM's gates."""

from dataclasses import dataclass

import numpy as np

from tfemu.delegate.graph import Graph, Layer, Spec, require
from tfemu.delegate.quantization import Rounding


@dataclass(frozen=True, eq=False)
class Scan(Layer):
    """Runs `body` for each step of a rank-3 sequence, whose first two axes are time and batch in some order.

    The inputs are the sequence, the initial states, and any other values that the body reads. The body takes
    the same with one step in place of the sequence, and makes the next states. The outputs are the
    sequence of the first state, and then the final states.
    """

    body: Graph
    time_axis: int
    backwards: bool = False

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    def infer(self, sequence: Spec, *others: Spec) -> list[Spec]:
        require(sequence.rank == 3, f"a sequence must have rank 3, not the shape {list(sequence.shape)}")
        step = Spec((sequence.shape[1 - self.time_axis], sequence.shape[2]), sequence.dtype)
        states = [value.spec for value in self.body.outputs]
        fits = [step, *others] == [value.spec for value in self.body.inputs]
        require(fits and list(others[: len(states)]) == states, "its states do not fit its steps")
        return [Spec((*sequence.shape[:2], states[0].shape[1]), states[0].dtype), *states]


@dataclass(frozen=True)
class Standardize(Layer):
    """(x - mean) / standard deviation, along each row.

    float32 adds `guard` to the variance. int16 takes it in place of a variance below 1, and makes int32
    with ten fraction bits. It is also given each row's sum of squares, which some kernels let overflow.
    """

    guard: float
    rounding: Rounding = Rounding.DOUBLE

    def infer(self, x: Spec, *squares: Spec) -> Spec:
        require(x.rank == 2 and x.dtype in (np.float32, np.int16), f"{x} cannot be standardised")
        if x.dtype == np.float32:
            return x
        require(squares == (Spec((x.shape[0], 1), np.dtype(np.int64)),), f"{x} needs its sums of squares")
        require(self.rounding.is_twofold, f"it cannot round as {self.rounding.value}")
        return Spec(x.shape, np.dtype(np.int32))
