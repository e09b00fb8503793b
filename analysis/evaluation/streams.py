"""A sound as a stream: cut into frames, perhaps turned into features, and given to the model step by step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfemu.analysis.comparison.engines import Emulator
from tfemu.analysis.comparison.exposing import has_state
from tfemu.analysis.comparison.sides import content_of
from tfemu.analysis.evaluation.running import model_of, run_side
from tfemu.analysis.generation.feedback import Feedback
from tfemu.analysis.generation.language import zeros_for
from tfemu.analysis.text import counted
from tfemu.errors import InputError
from tfemu.limits import Limit
from tfemu.parsers.inputs.ports import Port, input_ports, output_ports
from tfemu.parsers.inputs.sound import Sound, fit_sound, resample
from tfemu.parsers.inputs.values import real_values, store
from tfemu.parsers.metadata import TensorMetadata
from tfemu.parsers.model import Array, Model
from tfemu.parsers.reader import read_model
from tfemu.runtime.settings import Settings

# These are micro_speech's, and the commonest among speech models.
_FEATURE_RATE = 16_000
_FEATURE_HOP_MS = 20


@dataclass(frozen=True)
class Streaming:
    """The user's choices."""

    features: Path | None = None
    hop_ms: float | None = None
    rate: int | None = None
    feed: tuple[str, ...] = ()
    pool: str | None = None


class Clip(NamedTuple):
    rate: int
    length: int
    hop: int


@dataclass(frozen=True, eq=False)
class Stream:
    port: Port
    """The model's input that takes the sound or its features."""
    listener: Port
    """The input that takes the sound: the same one, or the feature model's."""
    feedback: Feedback
    keeps_state: bool
    choices: Streaming
    features: bytes | None
    engine: Emulator

    @classmethod
    def of(cls, model: Model, signature: str | None, choices: Streaming, settings: Settings) -> "Stream":
        feedback = _with_state_inputs(Feedback.of(model, signature, choices.feed))
        free = [port for at, port in enumerate(feedback.inputs) if at not in feedback.sources]
        if len(free) != 1:
            raise InputError(
                f"a sound goes to one input, and the model has {', '.join(map(str, free)) or 'none'} free; "
                "name those that hold state with --feed OUTPUT=INPUT"
            )
        (port,), front = free, read_model(choices.features) if choices.features else None
        listener = _feature_input(front, port, choices) if front else port
        keeps_state = has_state(model) or bool(feedback.sources)
        features = content_of(front) if front else None
        return cls(port, listener, feedback, keeps_state, choices, features, Emulator("tfemu", settings))

    @property
    def sound_output(self) -> int | None:
        """The position of the output that is a waveform as long as the input, if there is one."""
        outputs = enumerate(() if self.features else self.feedback.outputs)
        free = (at for at, port in outputs if port.tensor.size == self.port.tensor.size)
        return next((at for at in free if at not in self.feedback.sources.values()), None)

    def steps(self, sound: Sound) -> tuple[list[tuple[Array, ...]], list[str], Clip]:
        """Return the inputs of each step, and what was done. An input that is fed back holds zeros."""
        own_rate = _FEATURE_RATE if self.features else sound.rate
        rate = self.choices.rate or self.listener.metadata.sample_rate or own_rate
        notes = [f"{len(sound.samples) / sound.rate:.2f} s of sound at {sound.rate} Hz"]
        notes += [f"resampled to {rate} Hz"] if rate != sound.rate else []
        samples = sound.samples if rate == sound.rate else resample(sound, rate)
        frames, hop, framing = self._frames(samples, rate)
        if self.features:
            frames, remarks = self._through_features(self.features, frames)
            framing += remarks
        if self.keeps_state:
            framing.append("state is kept from step to step")
        blanks = [zeros_for(port.tensor) for port in self.feedback.inputs]
        at = [port.index for port in self.feedback.inputs].index(self.port.index)
        steps = [(*blanks[:at], frame, *blanks[at + 1 :]) for frame in frames]
        return steps, notes + framing, Clip(rate, len(samples), hop)

    def _frames(self, samples: Array, rate: int) -> tuple[list[Array], int, list[str]]:
        port = replace(self.listener, metadata=TensorMetadata())  # The rate is settled.
        first, (_, *conversions) = fit_sound(Sound(samples, rate), port)
        window = first.size // (2 if port.tensor.shape[-1:] == (2,) else 1)
        hop_ms = self.choices.hop_ms or (_FEATURE_HOP_MS if self.features else None)
        hop = max(round(hop_ms * rate / 1000), 1) if hop_ms else window
        if self.features:
            # A short clip is padded as sound, since silence need not give features of zero.
            length = max(len(samples), window + (self._rows_a_step(self.features) - 1) * hop)
            starts = list(range(0, length - window + 1, hop))
        elif self.keeps_state or self.sound_output is not None:
            starts = list(range(0, max(len(samples) - window, 0) + hop, hop))
        else:
            starts = _flush_starts(len(samples), window, hop)
        Limit.TENSOR_BYTES.check(len(starts) * first.nbytes, "the frames of the sound")
        padded = np.pad(samples, ((0, max(starts[-1] + window - len(samples), 0)), (0, 0)))
        frames = [fit_sound(Sound(padded[start : start + window], rate), port)[0] for start in starts]
        notes = [note for note in conversions if not note.startswith("cut to")]
        if len(frames) > 1:
            guess = ", a guess that --hop replaces" if self.features and not self.choices.hop_ms else ""
            notes.append(
                f"{len(frames):,} frames of {window:,} samples, {1000 * hop / rate:g} ms apart{guess}"
            )
        return frames, hop, notes

    def _rows_a_step(self, features: bytes) -> int:
        return self.port.tensor.size // output_ports(model_of(features))[0].tensor.size

    def _through_features(self, features: bytes, frames: Sequence[Array]) -> tuple[list[Array], list[str]]:
        (outputs,) = run_side(self.engine, features, None, None, [[(frame,) for frame in frames]])
        if isinstance(outputs, str):
            raise InputError(f"the feature model failed: {outputs}")
        tensor, count = output_ports(model_of(features))[0].tensor, self._rows_a_step(features)
        rows, notes = store(
            np.stack([real_values(each[0], tensor).ravel() for each in outputs]), self.port.tensor, "auto"
        )
        if self.keeps_state:
            starts = list(range(0, len(rows) - count + 1, count))
        else:
            starts = _flush_starts(len(rows), count, max(count // 2, 1))
        windows = [rows[start : start + count].reshape(self.port.tensor.shape) for start in starts]
        taken = f"{counted(len(windows), 'step')} of {counted(count, 'frame')}"
        return windows, [f"features from {self.choices.features}", *notes, taken]


def _flush_starts(length: int, window: int, hop: int) -> list[int]:
    """The last window ends with the clip, so that none is mostly padding."""
    last = max(length - window, 0)
    return [*range(0, last, hop), last]


def _with_state_inputs(feedback: Feedback) -> Feedback:
    """By default, each input after the first takes the one output of its shape."""
    if feedback.sources:
        return feedback
    sources: dict[int, int] = {}
    for position, taker in list(enumerate(feedback.inputs))[1:]:
        form = taker.tensor.shape, taker.tensor.dtype
        alike = [
            at for at, port in enumerate(feedback.outputs) if (port.tensor.shape, port.tensor.dtype) == form
        ]
        if len(alike) != 1 or alike[0] in sources.values():
            return feedback
        sources[position] = alike[0]
    return replace(feedback, sources=sources)


def _feature_input(front: Model, taker: Port, choices: Streaming) -> Port:
    inputs, outputs = input_ports(front), output_ports(front)
    if len(inputs) != 1 or len(outputs) != 1:
        raise InputError(f"{choices.features} cannot give features: it must have one input and one output")
    if not 0 < outputs[0].tensor.size <= taker.tensor.size or taker.tensor.size % outputs[0].tensor.size:
        raise InputError(f"{choices.features} gives {outputs[0]}, and no number of those fills input {taker}")
    return inputs[0]
