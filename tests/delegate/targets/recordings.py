"""Real tools' answers on the project's own probes, kept so that every test run checks the rules.

A recording is a file with a line for each model: its digest, and the `Answer` without its defaults. `null` is
a model on which the tool cannot be judged. Each target's slow tests ask the tool again, and with
TFEMU_RECORD=1 they write the file anew.
"""

import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path

from tfemu.analysis.confirmation.answer import Answer, disagreements
from tfemu.delegate.placement import assess
from tfemu.runtime.inference import infer_shapes

FOLDER = Path(__file__).with_name("recorded")
_DEFAULTS = asdict(Answer())


def digest(model):
    """Identify a model by its structure and integers. Floats may differ in their last bit between hosts."""
    parts = []
    for graph in model.subgraphs:
        parts += [list(map(int, graph.inputs)), list(map(int, graph.outputs))]
        for tensor in graph.tensors:
            values = bytes(tensor.data).hex() if tensor.is_constant and tensor.type_name == "int32" else ""
            scales = len(tensor.quantization.scales) if tensor.quantization else 0
            parts.append([tensor.type_name, list(map(int, tensor.shape)), tensor.is_constant, scales, values])
        for each in graph.operators:
            operands = list(map(int, each.inputs + each.outputs))
            parts.append([each.name, each.version, operands, list(each.options or ())])
    return hashlib.sha256(json.dumps(parts, default=str).encode())


def _key(case):
    hashed = digest(case.model)
    hashed.update(case.label.encode())
    return hashed.hexdigest()[:12]


def recorded(name, cases):
    """Return the recorded answer for each case, which has a `label` and a `model`."""
    lines = (line.split(" ", 1) for line in (FOLDER / f"{name}.txt").read_text(encoding="utf-8").splitlines())
    answers = {key: _answer(json.loads(text)) for key, text in lines}
    keys = [_key(case) for case in cases]
    missing = [case.label for case, key in zip(cases, keys, strict=True) if key not in answers]
    assert not missing, f"record {name} again, as {len(missing)} probes are new: {missing[:5]}"
    return [answers[key] for key in keys]


def record(name, cases, answers):
    lines = {_key(case): _fields(answer) for case, answer in zip(cases, answers, strict=True)}
    text = "".join(f"{key} {json.dumps(fields, separators=(',', ':'))}\n" for key, fields in lines.items())
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.txt").write_text(text, encoding="utf-8")


def assert_recording_is_true(name, cases, answers):
    """Hold a recording to the tool's answers of today. The words of a failure may vary."""
    if os.environ.get("TFEMU_RECORD"):
        record(name, cases, answers)

    def gist(answer):
        return answer and asdict(answer) | {"failure": bool(answer.failure), "wrong": bool(answer.wrong)}

    triples = zip(cases, answers, recorded(name, cases), strict=True)
    assert [case.label for case, today, kept in triples if gist(today) != gist(kept)] == []


def differing(target, cases, answers):
    """Return "LABEL: KIND" for each disagreement between the target's rules and the answers."""
    return [
        f"{case.label}: {each.kind.value}"
        for case, answer in zip(cases, answers, strict=True)
        if answer is not None
        for each in disagreements(assess(infer_shapes(case.model), target), answer)
    ]


def _fields(answer):
    return answer and {key: value for key, value in asdict(answer).items() if value != _DEFAULTS[key]}


def _answer(fields):
    if fields is not None and "on_cpu" in fields:
        fields["on_cpu"] = tuple(map(tuple, fields["on_cpu"]))
    return None if fields is None else Answer(**fields)
