"""From a stored sample to what the model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from tfemu.analysis.evaluation.datasets import Item
from tfemu.analysis.evaluation.running import model_of
from tfemu.analysis.evaluation.streams import Clip, Stream
from tfemu.errors import InputError
from tfemu.parsers.inputs import Given, Preprocessing, Sources, prepare_inputs
from tfemu.parsers.inputs.pictures import Picture
from tfemu.parsers.inputs.sound import is_sound, read_sound
from tfemu.parsers.model import Array


@dataclass(frozen=True)
class Example:
    name: str
    position: int
    steps: Sequence[tuple[Array, ...]]
    """The inputs of each run. Only a sound has several."""
    notes: tuple[str, ...]
    truth: Any = None
    picture: Picture | None = None
    clip: Clip | None = None

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.steps[0]


@dataclass(frozen=True)
class Preparer:
    content: bytes
    signature: str | None
    preprocessing: Preprocessing
    stream: Stream | None

    def __call__(self, item: Item) -> Example:
        content = item.content
        if content is None:
            raise InputError(item.problem)
        if self.stream and isinstance(content, bytes) and is_sound(content):
            try:
                steps, notes, clip = self.stream.steps(read_sound(content))
            except InputError as error:
                raise InputError(
                    f"{item.name} does not suit input {self.stream.listener}: {error}"
                ) from error
            note = f"{self.stream.port.name}: {'; '.join([item.name, *notes])}"
            return Example(item.name, item.position, steps, (note,), item.truth, clip=clip)
        if self.stream and self.stream.features:
            raise InputError(f"{item.name} is no WAV, FLAC, Ogg or AIFF sound, which --features needs")
        suffix = PurePath(item.name).suffix.lower()
        sources: Sources = content if isinstance(content, list) else Given(item.name, content, suffix)
        sample = prepare_inputs(model_of(self.content), sources, self.preprocessing, signature=self.signature)
        return Example(item.name, item.position, [sample.arrays], sample.notes, item.truth, sample.picture)
