"""What every kind of container is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum


class Content(Enum):
    MODEL = "model"
    WEIGHTS = "weights"
    SENTENCEPIECE = "SentencePiece tokenizer"
    HUGGING_FACE = "Hugging Face tokenizer"
    CONTAINER = "container"
    OTHER = "data"


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    """It comes from the file: never use it as a path."""
    content: Content
    size: int
    read: Callable[[], memoryview]
    """Gives a view where the bytes are stored as they are."""


@dataclass(frozen=True, eq=False)
class Container:
    kind: str
    members: Sequence[Member]
    repack: Callable[[Mapping[Member, bytes]], bytes]
    """Returns the whole file, with these members replaced and all else kept."""
