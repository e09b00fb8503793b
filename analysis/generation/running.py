"""What `tfemu run` makes of a prompt."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfemu.analysis.comparison.caveats import known_faults
from tfemu.analysis.comparison.engines import Emulator
from tfemu.analysis.generation.decoding import generate, log_probabilities
from tfemu.analysis.generation.language import find_language_model
from tfemu.analysis.generation.prompts import Prompt
from tfemu.parsers.inputs.values import real_values
from tfemu.parsers.model import Array, Model


@dataclass(frozen=True)
class Generation:
    prompt: Prompt
    tokens: list[int]
    logits: Array
    """Real values, with a row for each token."""
    ending: str
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        chances = (
            np.exp(log_probabilities(row)[token]) for row, token in zip(self.logits, self.tokens, strict=True)
        )
        return {
            "schema": 1,
            "prompt": list(self.prompt.tokens),
            "tokens": self.tokens,
            "text": self.prompt.text(self.tokens),
            "probabilities": list(map(float, chances)),
            "ending": self.ending,
            "warnings": self.warnings,
        }


def run_prompt(
    emulator: Emulator, model: Model, prompt: Prompt, steps: int, advance: Callable[[], None]
) -> Generation:
    language = find_language_model(model)
    language.check(prompt.tokens)
    decoded = generate(emulator, model, prompt.tokens, steps, prompt.stops, advance)
    logits = np.stack([real_values(row, language.logits.tensor) for row in decoded.logits])
    numbers = [each.subgraph for each in (language.decode, *language.prefills)]
    known = known_faults(model, numbers, [emulator])
    warnings = [
        *language.warnings(),
        *known.warnings,
        *(f"the device may differ: {each}" for each in known.caveats),
    ]
    if np.isnan(logits).any():
        warnings.append(f"the logits hold NaN from step {np.isnan(logits).any(axis=1).argmax() + 1} on")
    is_stopped, is_done = decoded.tokens[-1] in prompt.stops, len(decoded.tokens) == steps
    ending = "stop token" if is_stopped else "steps" if is_done else "full cache"
    return Generation(prompt, decoded.tokens, logits, ending, warnings)
