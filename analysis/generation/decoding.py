"""Prefill and then decode, on any engine. For real engines these functions run in a child process."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfemu.analysis.comparison.engines import Engine
from tfemu.analysis.generation.calling import open_signatures
from tfemu.analysis.generation.language import LanguageModel, TokenCall, find_language_model
from tfemu.parsers.inputs.values import real_values
from tfemu.parsers.model import Array, Model


@dataclass(frozen=True)
class Decoded:
    tokens: list[int]
    """Those that came after the prompt."""
    logits: list[Array]
    """The stored ones from which each was chosen."""


class _Decoder:
    def __init__(self, engine: Engine, model: Model) -> None:
        self.language: LanguageModel = find_language_model(model)
        self._call = open_signatures(engine, model)
        self._state: dict[str, Array] = {}

    def inputs(self, call: TokenCall, tokens: Sequence[int]) -> list[Array]:
        return call.signature.arrays(tokens[call.start : call.end], call.start, self._state)

    def run(self, call: TokenCall, tokens: Sequence[int]) -> None:
        outputs = self._call(call.signature.subgraph, self.inputs(call, tokens))
        self._state.update(zip((port.name for port in call.signature.outputs), outputs, strict=True))

    def predictions(self, tokens: Sequence[int], prompt_length: int) -> Iterator[Array]:
        """Yield the logits after the prompt and after each later token, which the caller may yet append."""
        for call in self.language.calls(prompt_length):
            self.run(call, tokens)
            if call.end >= prompt_length:
                yield self._state[self.language.logits.name].ravel().copy()


def generate(
    engine: Engine,
    model: Model,
    prompt: Sequence[int],
    steps: int,
    stops: Container[int],
    advance: Callable[[], None] | None = None,
) -> Decoded:
    """Choose the likeliest token each time, until there are enough, one is a stop or the cache is full."""
    decoder, tokens, found = _Decoder(engine, model), list(prompt), []
    for logits in decoder.predictions(tokens, len(prompt)):
        found.append(logits)
        tokens.append(top_token(real_values(logits, decoder.language.logits.tensor)))
        if advance:
            advance()
        if len(found) == steps or tokens[-1] in stops:
            break
    return Decoded(tokens[len(prompt) :], found)


def follow(engine: Engine, model: Model, prompt: Sequence[int], answer: Sequence[int]) -> list[Array]:
    """Return the logits before each token of the answer, whatever the engine would have chosen."""
    predictions = _Decoder(engine, model).predictions([*prompt, *answer], len(prompt))
    return [logits for _, logits in zip(answer, predictions, strict=False)]


def inputs_at(
    engine: Engine, model: Model, prompt: Sequence[int], answer: Sequence[int], start: int
) -> list[Array]:
    """Return the inputs of the call that starts at this token, with the engine's own cache."""
    decoder, tokens = _Decoder(engine, model), [*prompt, *answer]
    calls = decoder.language.calls(len(prompt))
    while (call := next(calls)).start < start:
        decoder.run(call, tokens)
    return [array.copy() for array in decoder.inputs(call, tokens)]


def top_token(logits: Array) -> int:
    """NaN ranks last."""
    return int(np.argmax(np.where(np.isnan(logits), -np.inf, logits)))


@np.errstate(invalid="ignore")
def log_probabilities(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - float(logits.max())
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))
