"""A data set through two sides, from start or resume to result."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from tfemu.analysis.comparison.dumps import Dump
from tfemu.analysis.comparison.engines import Emulator
from tfemu.analysis.comparison.output_limits import Limits
from tfemu.analysis.comparison.sides import Choices, content_of
from tfemu.analysis.comparison.twins import Twin
from tfemu.analysis.evaluation.classes import Classes
from tfemu.analysis.evaluation.datasets import Item, open_dataset
from tfemu.analysis.evaluation.job import Job
from tfemu.analysis.evaluation.resuming import ResumeFile
from tfemu.analysis.evaluation.tally import Evaluation, Outcome
from tfemu.analysis.evaluation.workers import cores, in_order
from tfemu.errors import InputError, RunError
from tfemu.parsers.inputs import Preprocessing
from tfemu.parsers.inputs.labels import model_labels, read_labels
from tfemu.parsers.inputs.ports import entry_subgraph, input_ports, output_ports
from tfemu.parsers.inputs.shapes import squeezed
from tfemu.parsers.model import Model

_SECONDS_BETWEEN_SAVES = 2
_HOPELESS_FAILURES = 50
_CHUNK_BYTES = 32 << 20
_CHUNK_SAMPLES = (4, 64)


@dataclass(frozen=True)
class Data:
    path: Path
    preprocessing: Preprocessing
    class_file: Path | None = None
    label_file: Path | None = None


class Evaluator:
    def __init__(
        self, model: Model, choices: Choices, limits: Limits, data: Data, resume: Path | None
    ) -> None:
        side, (against, *_) = choices.sides(model)
        if isinstance(side, Dump) or isinstance(against, Dump):
            raise InputError("a dump is of one input, so it cannot be a side for a data set")
        limits.check_outputs(model.subgraphs[entry_subgraph(model, choices.signature)])
        ports = input_ports(model, choices.signature)
        vectors = (
            port for port in output_ports(model, choices.signature) if len(squeezed(port.tensor.shape)) == 1
        )
        scores = next((port for port in vectors if port.tensor.dtype.kind in "iuf"), None)
        classes = None
        if scores:
            count = scores.tensor.size
            labels = (
                read_labels(data.label_file, count) if data.label_file else model_labels(model, scores, count)
            )
            classes = Classes(count, labels)
        self.dataset = open_dataset(data.path, ports, classes, data.class_file)
        content, index = content_of(model), scores.index if scores else None
        self._job = Job(content, choices.signature, side, against, data.preprocessing, limits, index)
        self._resume = ResumeFile.of(self._facts(), resume)
        self.tally = self._resume.load()
        weight = len(content) + sum(port.tensor.size * port.tensor.dtype.itemsize for port in ports)
        self._chunk_size = min(max(_CHUNK_BYTES // weight, _CHUNK_SAMPLES[0]), _CHUNK_SAMPLES[1])

    def run(self, workers: int | None, scheduler: str | None, advance: Callable[[], None]) -> Evaluation:
        chunks = -(-(self.dataset.count - self.tally.done) // self._chunk_size)
        workers = max(min(workers or cores(), chunks), 1)
        self._resume.save(self.tally)  # A place that cannot be written should not wait for the interrupt.
        try:
            with closing(in_order(self._job, self._chunks(), workers, scheduler)) as results:
                self._collect(results, advance)
        finally:
            self._resume.save(self.tally)
        self._resume.finish()
        if not self.tally.compared:
            first = (self.tally.failed or self.tally.unreadable)[0]
            raise RunError(f"no sample could be compared; for {first['sample']}, {first['reason']}")
        job, notes = self._job, tuple(self.dataset.notes)
        return Evaluation(
            job.side.name, job.against.name, self.tally, job.scores is not None, self._inputs(), notes
        )

    def _inputs(self) -> tuple[str, ...]:
        """Say how the first readable sample was prepared. A wrong guess there costs both sides accuracy."""
        for item in self.dataset.items(0):
            with suppress(InputError):
                return self._job.prepare(item).notes
        return ()

    def _collect(self, results: Iterable[list[Outcome]], advance: Callable[[], None]) -> None:
        saved_at = time.monotonic()
        for outcomes in results:
            updated = deepcopy(self.tally)  # An interrupt must not find a sample half counted.
            for outcome in outcomes:
                updated.add(outcome)
                advance()
            self.tally = updated
            if not updated.compared and updated.failed_count >= _HOPELESS_FAILURES:
                return
            if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                self._resume.save(updated)
                saved_at = time.monotonic()

    def _chunks(self) -> Iterator[list[Item]]:
        items = self.dataset.items(self.tally.done)
        while chunk := list(islice(items, self._chunk_size)):
            yield chunk

    def _facts(self) -> Iterator[object]:
        job, true_classes = self._job, self.dataset.true_classes
        yield from (version("tfemu"), job.content, job.signature, job.preprocessing, job.limits)
        for side in job.side, job.against:
            yield side.content if isinstance(side, Twin) else side.name
            if isinstance(side, Emulator):
                yield (
                    side.settings.arithmetic.to_dict(),
                    sorted([*side.settings.refused, *side.settings.on_cpu]),
                )
        yield None if true_classes is None else true_classes.tobytes()
        yield from self.dataset.stamps()
