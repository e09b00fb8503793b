"""`tfemu run` with a prompt. It is imported only then, since it needs NumPy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfemu.analysis.comparison.engines import Emulator
from tfemu.analysis.files import check_output, write_output
from tfemu.analysis.generation.prompts import Prompt
from tfemu.analysis.generation.running import run_prompt
from tfemu.analysis.results.saving import is_folder, save_arrays
from tfemu.analysis.text import json_text
from tfemu.cli import terminal
from tfemu.cli.step_options import DEFAULT_TOKENS
from tfemu.cli.views.steps import print_generation
from tfemu.errors import InputError
from tfemu.parsers.model import Model


def generate(
    emulator: Emulator,
    model: Model,
    prompt: Prompt,
    steps: int | None,
    outputs: Sequence[Path],
    sources: Sequence[Path],
    as_json: bool,
) -> None:
    for path in (path for path in outputs if not is_folder(path)):
        check_output(path, sources)
        if path.suffix.lower() not in (".json", ".npz"):
            raise InputError(f"cannot write {path}: tokens can be saved as .json, .npz or a folder")
    steps = steps or DEFAULT_TOKENS
    with terminal.progress("Decoding", steps) as advance:
        generation = run_prompt(emulator, model, prompt, steps, advance)
    for path in outputs:
        if path.suffix.lower() == ".json" and not is_folder(path):
            write_output(path, json_text(generation.to_dict()), sources)
        else:
            save_arrays(path, {"tokens": np.array(generation.tokens), "logits": generation.logits}, sources)
    if as_json:
        terminal.print_json(generation.to_dict())
    else:
        print_generation(generation)
        terminal.saved(outputs)
    for warning in generation.warnings:
        terminal.warn(warning)
