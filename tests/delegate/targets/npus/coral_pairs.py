"""Published models, each beside its compiled form or the compiler's log.

TFEMU_CORAL_PAIRS names their folder, which has one named OWNER+NAME for each repository.
Nothing here looks at a prediction, so no pair is dropped because we differ on it.
"""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tfemu.analysis.confirmation.answer import Answer
from tfemu.errors import ModelError
from tfemu.parsers.model import ABSENT, Model
from tfemu.parsers.reader import read_model

FOLDER = os.environ.get("TFEMU_CORAL_PAIRS")
_GOOGLES = {f"google-coral+{name}" for name in ("test_data", "edgetpu", "coralmicro", "project-bodypix")}
_CODE = "edgetpu-custom-op"


@dataclass(frozen=True)
class Pair:
    label: str
    is_googles: bool
    model: Model
    answer: Answer
    maps_all: bool
    """Whether `-a` shows: in several partitions, or in a log alone that holds nothing back."""

    @property
    def target(self):
        return "edgetpu:multiple-subgraphs=true" if self.maps_all else "edgetpu"


class NoPairError(Exception):
    """Why the files are no answer."""


def pairs(dropped):
    """Yield each distinct graph and answer, Google's first. Count the rest in `dropped`."""
    compiled = (path for end in ("tflite", "log") for path in Path(FOLDER).rglob(f"*_edgetpu.{end}"))
    sources = {path.with_name(path.stem.removesuffix("_edgetpu") + ".tflite") for path in compiled}
    seen = set()
    for source in sorted(filter(Path.exists, sources), key=lambda x: (not _is_googles(x), x)):
        try:
            pair = _read(source)
        except NoPairError as error:
            dropped[str(error)] += 1
            continue
        if (key := (_structure(pair.model), pair.answer)) in seen:
            dropped["the same graph and answer as another"] += 1
        else:
            seen.add(key)
            yield pair


def _is_googles(source):
    return source.relative_to(FOLDER).parts[0] in _GOOGLES


def _read(source):
    compiled, log = (source.with_name(f"{source.stem}_edgetpu.{end}") for end in ("tflite", "log"))
    try:
        model = read_model(source.read_bytes())
        after = read_model(compiled.read_bytes()) if compiled.exists() else None
    except ModelError as error:
        raise NoPairError("a file is not a valid model") from error
    text = log.read_text("utf-8", "replace") if log.exists() else ""
    if not (text or (after and any(each.name == _CODE for each in after.subgraphs[0].operators))):
        raise NoPairError("neither compiled code nor a log")
    answer = _answer(model, after) if after else _logged_answer(model, text)
    label = str(source.relative_to(FOLDER).with_suffix(""))
    maps_all = answer.partitions > 1 if after else "More than one subgraph" not in text
    return Pair(label, _is_googles(source), model, answer, maps_all)


def _answer(model, compiled):
    """The compiler keeps the interface, and the tensors that the CPU writes."""
    before, after = model.subgraphs[0], compiled.subgraphs[0]
    left = [_identity(after, each) for each in after.operators if each.name != _CODE]
    on_cpu = tuple((0, at) for at, each in enumerate(before.operators) if _identity(before, each) in left)
    if _interface(before) != _interface(after) or len(on_cpu) != len(left):
        raise NoPairError("the source is not what was compiled")
    return Answer(on_cpu=on_cpu + _other_subgraphs(model), partitions=len(after.operators) - len(left))


def _logged_answer(model, text):
    rows = re.findall(r"^([A-Z][A-Z\d_]+) +(\d+) +(.+)", text, re.MULTILINE)
    logged = Counter(code for code, count, _ in rows for _ in range(int(count)))
    if logged != Counter(each.code for each in model.subgraphs[0].operators):
        raise NoPairError("the source is not what was compiled")
    return Answer(count_on_cpu=sum(int(count) for _, count, why in rows if not why.startswith("Mapped")))


def _other_subgraphs(model):
    graphs = list(enumerate(model.subgraphs))[1:]
    return tuple((number, at) for number, graph in graphs for at in range(len(graph.operators)))


def _described(tensor):
    return tensor.name, tensor.shape, tensor.type


def _interface(graph):
    return [sorted(_described(graph.tensors[at]) for at in end) for end in (graph.inputs, graph.outputs)]


def _identity(graph, operator):
    return (operator.name, *(_described(graph.tensors[at]) for at in operator.outputs))


def _structure(model):
    """All but the names, weights and scales."""
    graph = model.subgraphs[0]
    kinds = [(each.shape, each.type) for each in graph.tensors]
    return repr(
        [
            (each.name, each.options, [kinds[at] for at in each.inputs + each.outputs if at != ABSENT])
            for each in graph.operators
        ]
    )
