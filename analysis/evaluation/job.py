"""The work on one chunk of samples, wherever it runs."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath

import numpy as np

from tfemu.analysis.comparison.engines import Engine, Run
from tfemu.analysis.comparison.exposing import without_padding
from tfemu.analysis.comparison.frames import Call, Steps, Tensors
from tfemu.analysis.comparison.output_limits import Limits, step_of
from tfemu.analysis.comparison.pairs import pair_up
from tfemu.analysis.comparison.tracing import guarded
from tfemu.analysis.comparison.twins import Twin
from tfemu.analysis.evaluation.datasets import Item
from tfemu.analysis.evaluation.tally import Outcome
from tfemu.errors import InputError, RunError
from tfemu.parsers.inputs import Given, Preprocessing, Sample, Sources, prepare_inputs
from tfemu.parsers.inputs.ports import entry_subgraph, output_ports
from tfemu.parsers.model import Array, Model
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.isolation import Crash

_TOP = 5
_model = lru_cache(maxsize=2)(read_model)
_thread = threading.local()


@dataclass(frozen=True)
class Job:
    content: bytes
    signature: str | None
    side: Engine
    against: Engine | Twin
    preprocessing: Preprocessing
    limits: Limits
    scores: int | None
    """The output tensor that ranks the classes."""

    def __call__(self, items: Sequence[Item]) -> list[Outcome]:
        model = _model(self.content)
        outcomes: dict[int, Outcome] = {}
        samples = {}
        for position, item in enumerate(items):
            try:
                samples[position] = self.prepare(item).arrays
            except InputError as error:
                outcomes[position] = Outcome(item.name, unreadable=str(error))
        steps = list(samples.values())
        got = _run(self.side, self.content, entry_subgraph(model, self.signature), steps)
        for position, ours, theirs in zip(samples, got, self._expected(model, steps), strict=True):
            if isinstance(ours, str) or isinstance(theirs, str):
                outcomes[position] = Outcome(
                    items[position].name, failure=str(ours if isinstance(ours, str) else theirs)
                )
            else:
                outcomes[position] = self._judge(model, items[position], ours, theirs)
        return [outcomes[position] for position in range(len(items))]

    def prepare(self, item: Item) -> Sample:
        if item.content is None:
            raise InputError(item.problem)
        sources: Sources = (
            item.content
            if isinstance(item.content, list)
            else Given(item.name, item.content, PurePath(item.name).suffix.lower())
        )
        return prepare_inputs(_model(self.content), sources, self.preprocessing, signature=self.signature)

    def _expected(self, model: Model, steps: Steps) -> list[Tensors | str]:
        number, twin = entry_subgraph(model, self.signature), self.against
        if not isinstance(twin, Twin):
            return _run(twin, self.content, number, steps)
        twin_steps = [twin.inputs_for(model.subgraphs[number], inputs) for inputs in steps]
        return [
            result if isinstance(result, str) else {a: result[b] for a, b in twin.outputs.items()}
            for result in _run(twin.engine, twin.content, twin.number, twin_steps)
        ]

    def _judge(self, model: Model, item: Item, got: Tensors, expected: Tensors) -> Outcome:
        subgraph = model.subgraphs[entry_subgraph(model, self.signature)]
        error, complaints = 0.0, []
        for port in output_ports(model, self.signature):
            ours, theirs = got[port.index], expected[port.index]
            if ours.shape != theirs.shape:
                error = np.inf
                complaints.append(
                    f"output {port.name!r} has shape {list(ours.shape)}, not {list(theirs.shape)}"
                )
                continue
            twin = (
                self.against.tensors[self.against.outputs[port.index]]
                if isinstance(self.against, Twin)
                else None
            )
            pair = pair_up(port.tensor, {Call(0, (0,)): (ours, theirs)}, twin)
            error = max(error, pair.largest_distance())
            broken = self.limits.broken(pair, step_of(subgraph, port.index))
            complaints += [f"output {port.name!r} {complaint}" for complaint in broken]
        tops = [[] if self.scores is None else _top(side[self.scores]) for side in (got, expected)]
        return Outcome(item.name, item.true_class, tops, error, failure="; ".join(complaints))


def _top(scores: Array) -> list[int]:
    """Of equal scores the first wins, as with argmax."""
    return [int(number) for number in np.argsort(-scores.ravel().astype(np.float64), kind="stable")[:_TOP]]


def _run(engine: Engine, content: bytes, number: int, steps: Steps) -> list[Tensors | str]:
    """Return each sample's outputs, or why it has none."""
    try:
        return list(guarded(run_apart, engine, content, number, steps))
    except RunError as error:
        if len(steps) == 1:
            return [f"{engine.name} {error}" if isinstance(error, Crash) else str(error)]
    return [result for inputs in steps for result in _run(engine, content, number, [inputs])]


def run_apart(engine: Engine, content: bytes, number: int, steps: Steps) -> list[Tensors]:
    """Run samples that have nothing to do with each other. Each thread keeps its last two models open."""
    subgraph = _model(content).subgraphs[number]
    opened: list[tuple[object, Run]] = vars(_thread).setdefault("opened", [])
    key = engine, content, number
    run = next((each for held, each in opened if held == key), None)
    if run is None:
        run = engine.open_stateless(_model(content), number)
        opened[:] = [*opened[-1:], (key, run)]
    feeds = (dict(zip(subgraph.inputs, inputs, strict=True)) for inputs in steps)
    return [without_padding(subgraph, run(each, subgraph.outputs)) for each in feeds]
