"""What `run` and `compare` do with a data set."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from tfemu.analysis.text import json_text
from tfemu.cli import terminal
from tfemu.errors import InputError

if TYPE_CHECKING:
    from tfemu.analysis.comparison.engines import Engine
    from tfemu.analysis.comparison.output_limits import Limits
    from tfemu.analysis.comparison.sides import Choices
    from tfemu.analysis.evaluation.evaluating import Evaluator
    from tfemu.analysis.evaluation.result import Evaluation
    from tfemu.analysis.evaluation.setting import Data
    from tfemu.analysis.evaluation.tally import Outcome
    from tfemu.parsers.inputs import Preprocessing
    from tfemu.parsers.model import Model

RESULT_SUFFIXES = (".html", ".csv", ".json")


@dataclass(frozen=True)
class Request:
    """The options that only a data set takes. Each field has its flag's name."""

    dataset: Path | None
    classes: Path | None
    task: str | None
    features: Path | None
    hop: float | None
    sample_rate: int | None
    pool: str | None
    scheduler: str | None
    resume: Path | None

    def checked(self, inputs: list[str] | None, steps: int | None, others: Mapping[str, object]) -> Request:
        """`others` are further flags that need a data set. A sound that is to be streamed is a set of one."""
        if self.dataset and inputs:
            raise InputError("give --dataset or --input, not both")
        is_streamed = self.features or self.hop or self.sample_rate or self.pool
        request = (
            replace(self, dataset=Path(inputs[0])) if is_streamed and inputs and not inputs[1:] else self
        )
        stray = [name for name, value in {**vars(self), **others}.items() if value is not None]
        if stray and not request.dataset:
            raise InputError(f"--{stray[0].replace('_', '-')} needs --dataset")
        if request.dataset and steps:
            raise InputError("--steps cannot go with --dataset")
        return request

    def data(
        self, preprocessing: Preprocessing, labels: Path | None, threshold: float, feed: list[str] | None
    ) -> Data:
        from tfemu.analysis.evaluation.setting import Data
        from tfemu.analysis.evaluation.streams import Streaming

        assert self.dataset
        task, pool = (str(choice) if choice else None for choice in (self.task, self.pool))
        streaming = Streaming(self.features, self.hop, self.sample_rate, tuple(feed or ()), pool)
        return Data(self.dataset, preprocessing, self.classes, labels, task, threshold, streaming)


@dataclass(frozen=True)
class Delivery:
    title: str
    outputs: Sequence[Path]
    sources: Sequence[Path]
    json: bool
    workers: int | None


def compare(
    model: Model,
    choices: Choices,
    limits: Limits,
    layers: bool | None,
    data: Data,
    request: Request,
    delivery: Delivery,
) -> NoReturn:
    from tfemu.analysis.comparison.dumps import Dump
    from tfemu.analysis.evaluation.evaluating import Evaluator

    side, (against, *_) = choices.sides(model)
    if isinstance(side, Dump) or isinstance(against, Dump):
        raise InputError("a dump is of one input, so it cannot be a side for a data set")
    sides = side, against
    evaluator = Evaluator(
        model, choices.signature, sides, data, limits, resume=request.resume, ranks_layers=layers
    )
    _deliver(_evaluate(evaluator, request, delivery), evaluator, delivery)


def run(
    model: Model, signature: str | None, engine: Engine, data: Data, request: Request, delivery: Delivery
) -> NoReturn:
    from tfemu.analysis.comparison.output_limits import Limits
    from tfemu.analysis.evaluation.evaluating import Evaluator
    from tfemu.analysis.evaluation.saving import OutputSaver
    from tfemu.parsers.inputs.ports import output_ports

    arrays = [path for path in delivery.outputs if path.suffix.lower() not in RESULT_SUFFIXES]
    if arrays and request.resume:
        raise InputError(
            f"--resume cannot go with --output {arrays[0]}, since a resume file holds no outputs"
        )
    saver = OutputSaver(arrays, output_ports(model, signature), data.path, delivery.sources)
    evaluator = Evaluator(
        model, signature, (engine, None), data, Limits(), resume=request.resume, keeps_outputs=bool(arrays)
    )
    evaluation = _evaluate(evaluator, request, delivery, saver.add)
    saver.finish()
    _deliver(evaluation, evaluator, delivery)


def _evaluate(
    evaluator: Evaluator,
    request: Request,
    delivery: Delivery,
    take: Callable[[Outcome], None] = lambda _: None,
) -> Evaluation:
    from tfemu.analysis.files import check_output

    read = [*delivery.sources, *evaluator.dataset.files()]
    for path in filter(None, [*delivery.outputs, request.resume]):
        if path.suffix and not path.is_dir():
            check_output(path, read)
    done, count = evaluator.progress.tally.done, evaluator.dataset.count
    if done:
        terminal.warn(f"resuming after {done:,} of {count:,} samples")
    try:
        with terminal.progress("Evaluating", count - done) as advance:

            def note(outcome: Outcome) -> None:
                take(outcome)
                advance()

            return evaluator.run(delivery.workers, request.scheduler, note)
    except KeyboardInterrupt:
        hint = "" if evaluator.job.keeps_outputs else "; the same command goes on from there"
        terminal.warn(f"stopped after {evaluator.progress.tally.done:,} samples{hint}")
        raise


def _deliver(evaluation: Evaluation, evaluator: Evaluator, delivery: Delivery) -> NoReturn:
    from tfemu.analysis.evaluation.formats import to_csv, to_html
    from tfemu.analysis.files import write_output
    from tfemu.cli.views.dataset import print_evaluation

    renderers: dict[str, Callable[[], str]] = {
        ".html": lambda: to_html(evaluation, evaluator, delivery.title),
        ".csv": lambda: to_csv(evaluation),
        ".json": lambda: json_text(evaluation.to_dict()),
    }
    for path in delivery.outputs:
        if render := renderers.get(path.suffix.lower()):
            write_output(path, render(), delivery.sources)
    if delivery.json:
        terminal.print_json(evaluation.to_dict())
    else:
        print_evaluation(evaluation)
        terminal.saved(delivery.outputs)
    for warning in evaluation.warnings:
        terminal.warn(warning)
    raise typer.Exit(0 if evaluation.passed else 1)
