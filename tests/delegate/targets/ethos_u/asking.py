"""Vela's answers for many small models. Starting it anew for each would take half an hour."""

import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

from tests.delegate.targets.probe import side_by_side
from tfemu.analysis.confirmation import values, vela
from tfemu.analysis.confirmation.answer import Answer
from tfemu.analysis.confirmation.child import Child
from tfemu.delegate.targets import find_target
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

VELA = Child(partial(import_module, "ethosu.vela.vela"))
_BATCH = 48


def _compile(content, arguments):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.tflite").write_bytes(content)
        import_module("ethosu.vela.vela").main([f"{folder}/m.tflite", f"--output-dir={folder}", *arguments])
        return Path(folder, "m_vela.tflite").read_bytes()


def compiled(model, target):
    """Return the compiled file, or None."""
    return VELA.attempt(
        _compile, write_model(model), find_target(target).memory.configuration.arguments
    ).result


def answer(model, target):
    named = vela.with_unique_names(model)
    content = compiled(named, target)
    return vela.answer_from(named, read_model(content)) if content else Answer("it does not compile")


def probe_answers(probes, target, is_expected_to_fail):
    """Probes of one operator compile side by side, and a batch that fails is halved. LiteRT must run them."""
    valid = [at for at, each in enumerate(probes) if _is_valid(each.model)]
    sound = [at for at in valid if not is_expected_to_fail(probes[at])]
    batches = [sound[start : start + _BATCH] for start in range(0, len(sound), _BATCH)]
    batches += [[at] for at in sorted(set(valid) - set(sound))]
    answers = [None] * len(probes)
    while batches:
        batch = batches.pop()
        found = answer(side_by_side([probes[at] for at in batch]), target)
        if found.failure and len(batch) > 1:
            batches += [batch[::2], batch[1::2]]
            continue
        for position, at in enumerate(batch):
            answers[at] = (
                found if found.failure else Answer(on_cpu=((0, 0),) * ((0, position) in found.on_cpu))
            )
    return answers


def _is_valid(model):
    return values.cpu_outputs(model, values.seeded_inputs(model)) is not None
