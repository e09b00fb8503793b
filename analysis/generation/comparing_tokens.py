"""Two sides of a language model on the same tokens: their distributions, and then their operators."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfemu.analysis.comparison.comparing import Comparer
from tfemu.analysis.comparison.engines import Engine
from tfemu.analysis.comparison.examination import Progress
from tfemu.analysis.comparison.frames import Call
from tfemu.analysis.comparison.metrics import measure
from tfemu.analysis.comparison.output_limits import Limits, step_of
from tfemu.analysis.comparison.pairs import Pair, pair_up
from tfemu.analysis.comparison.sides import Choices
from tfemu.analysis.comparison.twins import Twin
from tfemu.analysis.generation.decoding import follow, generate, inputs_at, log_probabilities, top_token
from tfemu.analysis.generation.language import LanguageModel, TokenCall, find_language_model
from tfemu.analysis.generation.prompts import Prompt
from tfemu.analysis.generation.result import Examined, StepwiseComparison, TokenResult
from tfemu.analysis.generation.sides import on_first_that_runs, run_guarded, runnable_sides
from tfemu.analysis.text import counted
from tfemu.parsers.inputs import Sample
from tfemu.parsers.inputs.values import real_values
from tfemu.parsers.model import Array, Model, Tensor
from tfemu.parsers.reader import read_model

_MOST_DIVERGENCE, _MOST_QUANTIZED_DIVERGENCE = 0.1, 1.0
"""In nats, on average. One flipped code can grow, block by block, to the whole noise of quantisation."""


def compare_prompt(
    model: Model, choices: Choices, limits: Limits, prompt: Prompt, steps: int, progress: Progress
) -> StepwiseComparison:
    """The second side chooses the tokens, and the first is given the same."""
    language = find_language_model(model)
    language.check(prompt.tokens)
    side, candidates = runnable_sides(model, replace(choices, signature=language.decode.key))
    notes: list[str] = []

    def lead(against: Engine | Twin) -> tuple[list[int], list[Array], Tensor | None]:
        engine, own = (
            (against.engine, read_model(against.content)) if isinstance(against, Twin) else (against, model)
        )
        decoded = run_guarded(generate, engine, own, prompt.tokens, steps, prompt.stops)
        return (
            decoded.tokens,
            decoded.logits,
            None if own is model else find_language_model(own).logits.tensor,
        )

    answer, expected, twin = on_first_that_runs(candidates, lead, notes)
    got = run_guarded(follow, side, model, prompt.tokens, answer)
    pairs = [
        pair_up(language.logits.tensor, {Call(0, (0,)): both}, twin)
        for both in zip(got, expected, strict=True)
    ]
    tokens = [_token(pair, position, prompt) for position, pair in enumerate(pairs, len(prompt.tokens) - 1)]
    tensors = model.subgraphs[language.decode.subgraph].tensors
    is_quantized = any(tensor.quantization or tensor.block_quantization for tensor in tensors)
    most = _MOST_QUANTIZED_DIVERGENCE if twin or is_quantized else _MOST_DIVERGENCE
    step = step_of(model.subgraphs[language.decode.subgraph], language.logits.index)
    limits.check_outputs(model.subgraphs[language.decode.subgraph])
    failures = [
        f"the logits after token {token.position} break a limit: their row {complaint}"
        for token, pair in zip(tokens, pairs, strict=True)
        for complaint in limits.broken(pair, step)
    ][:1]
    if not (mean := statistics.fmean(token.divergence for token in tokens)) <= most:
        failures.append(f"the divergence is {mean:.3g} on average, and rounding explains {most:g}")

    examined: list[Examined] = []
    for call in _calls_to_examine(language, len(prompt.tokens), _most_telling(tokens, most).position):
        arrays = run_guarded(inputs_at, side, model, prompt.tokens, answer, call.start)
        inputs = (
            f"{counted(len(prompt.tokens), 'token')} of prompt, and then those that the second side chooses",
        )
        comparer = Comparer(model, replace(choices, signature=call.signature.key), Limits())
        examined.append(
            Examined(str(call), call.start, comparer.compare([Sample(tuple(arrays), inputs)], progress))
        )
        if not examined[-1].comparison.passed:
            break
    return StepwiseComparison(tokens, examined, tuple(failures), tuple(notes), tuple(language.warnings()))


def _token(pair: Pair, position: int, prompt: Prompt) -> TokenResult:
    error, got = measure(pair), real_values(pair.got, pair.tensor)
    expected = pair.expected if pair.of_twin else real_values(pair.expected, pair.tensor)
    ours, theirs = log_probabilities(got), log_probabilities(expected)
    with np.errstate(invalid="ignore"):
        terms = np.where(theirs == -np.inf, 0, np.exp(theirs) * (theirs - ours))
    # Logits that are NaN on both sides are no distribution to agree on.
    divergence = math.inf if np.isnan(terms).any() else max(float(terms.sum()), 0)
    choices = top_token(got), top_token(expected)
    texts = prompt.text(choices[:1]), prompt.text(choices[1:])
    return TokenResult(error.max_abs, error.sqnr_db, position, *choices, *texts, divergence)


def _most_telling(tokens: Sequence[TokenResult], most: float) -> TokenResult:
    """Return the first at which the sides part, or else that at which they are furthest apart."""
    parted = (token for token in tokens if token.divergence > most)
    flipped = (token for token in tokens if token.got != token.expected)
    return next(parted, None) or next(flipped, None) or max(tokens, key=lambda token: token.divergence)


def _calls_to_examine(language: LanguageModel, prompt_length: int, position: int) -> Iterator[TokenCall]:
    """A wrong prefill shows only in later logits, so the first call of each prefill signature goes first."""
    seen = {language.decode.key}
    for call in language.calls(prompt_length):
        if call.start == position or call.signature.key not in seen:
            yield call
        if call.start == position:
            return
        seen.add(call.signature.key)
