"""Coral's published models, each beside its compiled form. TFEMU_CORAL_PAIRS names their folder."""

import hashlib
import os
from pathlib import Path

from tfemu.analysis.confirmation.answer import Answer
from tfemu.parsers.reader import read_model

FOLDER = os.environ.get("TFEMU_CORAL_PAIRS")
_CODE = "edgetpu-custom-op"


def pairs():
    """Yield the label, the model and the compiler's answer of each distinct pair."""
    seen = set()
    for path in sorted(Path(FOLDER).rglob("*_edgetpu.tflite")):
        source = path.with_name(path.name.replace("_edgetpu.tflite", ".tflite"))
        if source.exists():
            before, after = source.read_bytes(), path.read_bytes()
            if (key := hashlib.sha256(before + after).digest()) not in seen:
                seen.add(key)
                model = read_model(before)
                yield str(source.relative_to(FOLDER)), model, _answer(model, read_model(after))


def _answer(model, compiled):
    """The compiler keeps the names of the tensors that the CPU writes."""
    (before,), (after,) = model.subgraphs, compiled.subgraphs
    left = [_identity(after, each) for each in after.operators if each.name != _CODE]
    on_cpu = tuple((0, at) for at, each in enumerate(before.operators) if _identity(before, each) in left)
    assert len(on_cpu) == len(left)
    return Answer(on_cpu=on_cpu, partitions=len(after.operators) - len(left))


def _identity(graph, operator):
    return (operator.name, *(graph.tensors[at].name for at in operator.outputs))
