"""From the user's text or token numbers to what a language model starts from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tfemu.analysis.generation.tokenizer import Tokenizer, load_tokenizer, tokenizer_content
from tfemu.errors import InputError, MissingDependency
from tfemu.parsers.model import Model


@dataclass(frozen=True)
class Prompt:
    tokens: tuple[int, ...]
    tokenizer: Tokenizer | None

    @property
    def stops(self) -> frozenset[int]:
        return self.tokenizer.stops if self.tokenizer else frozenset()

    def text(self, tokens: Sequence[int]) -> str | None:
        return self.tokenizer.decode(tokens) if self.tokenizer else None


def read_prompt(model: Model, given: str | Sequence[int], tokenizer_file: Path | None = None) -> Prompt:
    content = tokenizer_content(model, tokenizer_file)
    if isinstance(given, str):
        if content is None:
            raise InputError(
                "the model comes without a tokenizer; give one with --tokenizer, or use --tokens"
            )
        tokenizer = load_tokenizer(content)
        return Prompt(tuple(tokenizer.encode(given)), tokenizer)
    # Numbers need no tokenizer, which then only spells the answer out.
    with suppress(*(() if tokenizer_file else (MissingDependency,))):
        return Prompt(tuple(given), None if content is None else load_tokenizer(content))
    return Prompt(tuple(given), None)
