"""The work on one chunk of samples, wherever it runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfemu.analysis.comparison.engines import Engine
from tfemu.analysis.comparison.frames import Call, Steps
from tfemu.analysis.comparison.output_limits import Limits, step_of
from tfemu.analysis.comparison.pairs import pair_up
from tfemu.analysis.comparison.twins import Twin
from tfemu.analysis.evaluation.classes import UNKNOWN
from tfemu.analysis.evaluation.classification import Classification
from tfemu.analysis.evaluation.datasets import Item
from tfemu.analysis.evaluation.examples import Example, Preparer
from tfemu.analysis.evaluation.layers import Layers, measure_layers
from tfemu.analysis.evaluation.running import Outputs, model_of, run_side
from tfemu.analysis.evaluation.tally import Outcome
from tfemu.analysis.evaluation.task import Task
from tfemu.analysis.generation.feedback import Feedback
from tfemu.errors import Error, InputError, RunError
from tfemu.parsers.inputs.ports import entry_subgraph, output_ports
from tfemu.parsers.inputs.values import real_values
from tfemu.parsers.model import Subgraph, Tensor


class Finished(NamedTuple):
    outcomes: list[Outcome]
    layers: Layers
    layer_problem: str


@dataclass(frozen=True)
class Job:
    prepare: Preparer
    task: Task
    scores: Classification | None
    side: Engine
    against: Engine | Twin | None
    limits: Limits
    ranks_layers: bool = False
    keeps_outputs: bool = False

    def __call__(self, items: Sequence[Item]) -> Finished:
        outcomes: dict[int, Outcome] = {}
        examples: list[tuple[Item, Example]] = []
        for item in items:
            try:
                examples.append((item, self.prepare(item)))
            except InputError as error:
                outcomes[item.position] = Outcome(item.name, unreadable=str(error))
        judged: list[Steps] = []
        for (item, example), results in zip(examples, self.run([each for _, each in examples]), strict=True):
            try:
                outputs = _succeeded(results)
                outcomes[item.position] = self._judge(item, example, outputs)
                judged.append(self._inputs_taken(example, outputs[0]))
            except RunError as error:
                outcomes[item.position] = Outcome(item.name, failure=str(error))
        return Finished([outcomes[item.position] for item in items], *self._layers(judged))

    @property
    def sides(self) -> list[Engine | Twin]:
        return [self.side, self.against] if self.against else [self.side]

    def run(self, examples: Sequence[Example]) -> Iterator[Sequence[Outputs | str]]:
        """Yield each example's outputs on each side, or why it has none."""
        content, signature, steps = (
            self.prepare.content,
            self.prepare.signature,
            [each.steps for each in examples],
        )
        return zip(
            *(run_side(side, content, signature, self._feedback, steps) for side in self.sides), strict=True
        )

    def real(self, side: Engine | Twin, outputs: Outputs) -> Outputs:
        tensors = self._output_tensors(side)
        return [[real_values(*pair) for pair in zip(arrays, tensors, strict=True)] for arrays in outputs]

    @property
    def _subgraph(self) -> Subgraph:
        model = model_of(self.prepare.content)
        return model.subgraphs[entry_subgraph(model, self.prepare.signature)]

    @property
    def _feedback(self) -> Feedback | None:
        return self.prepare.stream.feedback if self.prepare.stream else None

    def _output_tensors(self, side: Engine | Twin) -> list[Tensor]:
        subgraph = self._subgraph
        if isinstance(side, Twin):
            return [side.tensors[side.outputs[index]] for index in subgraph.outputs]
        return [subgraph.tensors[index] for index in subgraph.outputs]

    def _judge(self, item: Item, example: Example, outputs: Sequence[Outputs]) -> Outcome:
        real = [self.real(*pair) for pair in zip(self.sides, outputs, strict=True)]
        answers = [self.task.read(each, example) for each in real]
        scores = self.scores
        classes = answers if scores is self.task else [scores.read(each, example) for each in real if scores]
        error, complaints = self._distance(*outputs) if self.against else (0, [])
        details: dict[str, Any] = {
            "answers": list(map(scores.describe, classes) if scores else map(self.task.describe, answers)),
            "records": {"agreement": self.task.agree(answers[0], answers[1], example)}
            if self.against
            else {},
        }
        if example.truth is not None:
            try:
                records = (self.task.judge(answer, example) for answer in answers)
                details["records"] |= dict(zip(("side", "against"), records, strict=False))
                details["truth"] = self.task.describe_truth(example)
            except InputError as problem:
                details["unlabelled"] = str(problem)
        elif item.unlabelled:
            details["unlabelled"] = item.unlabelled
        return Outcome(
            item.name,
            example.truth if scores and example.truth is not None else UNKNOWN,
            list(map(scores.top, classes)) if scores else [[] for _ in answers],
            error,
            failure="; ".join(complaints),
            details=details,
            outputs=outputs[0] if self.keeps_outputs else None,
        )

    def _distance(self, got: Outputs, expected: Outputs) -> tuple[float, list[str]]:
        """Return the largest error of any output, and the limits that are broken."""
        twins = self._output_tensors(self.against) if isinstance(self.against, Twin) else None
        error, complaints = 0.0, []
        for at, port in enumerate(output_ports(model_of(self.prepare.content), self.prepare.signature)):
            steps = {
                Call(0, (n,)): (a[at], b[at]) for n, (a, b) in enumerate(zip(got, expected, strict=True))
            }
            if unlike := [(list(a.shape), list(b.shape)) for a, b in steps.values() if a.shape != b.shape]:
                error = np.inf
                complaints.append(f"output {port.name!r} has shape {unlike[0][0]}, not {unlike[0][1]}")
                continue
            pair = pair_up(port.tensor, steps, twins[at] if twins else None)
            error = max(error, pair.largest_distance())
            broken = self.limits.broken(pair, step_of(self._subgraph, port.index))
            complaints += [f"output {port.name!r} {complaint}" for complaint in broken]
        return error, complaints

    def _inputs_taken(self, example: Example, outputs: Outputs) -> Steps:
        fed, (first, *later) = self._feedback, example.steps
        return [first, *map(fed.fed, later, outputs)] if fed else example.steps

    def _layers(self, samples: Sequence[Steps]) -> tuple[Layers, str]:
        if not (self.ranks_layers and self.against):
            return {}, ""
        model = model_of(self.prepare.content)
        try:
            return measure_layers(model, self.prepare.signature, self.side, self.against, samples), ""
        except Error as error:
            return {}, str(error)


def _succeeded(results: Sequence[Outputs | str]) -> list[Outputs]:
    if failures := [each for each in results if isinstance(each, str)]:
        raise RunError(failures[0])
    return [each for each in results if not isinstance(each, str)]
