"""A data set through one side or two, from start or resume to result."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from tfemu.analysis.comparison.engines import Emulator, Engine
from tfemu.analysis.comparison.output_limits import Limits
from tfemu.analysis.comparison.twins import Twin
from tfemu.analysis.evaluation.datasets import Item
from tfemu.analysis.evaluation.job import Finished, Job
from tfemu.analysis.evaluation.progress import Progress
from tfemu.analysis.evaluation.result import Evaluation
from tfemu.analysis.evaluation.resuming import ResumeFile
from tfemu.analysis.evaluation.setting import Data, Setting
from tfemu.analysis.evaluation.tally import Outcome
from tfemu.analysis.evaluation.workers import cores, in_order
from tfemu.analysis.hazards import hazard_warnings
from tfemu.delegate.arithmetic import REFERENCE
from tfemu.errors import InputError, RunError
from tfemu.parsers.calls import reachable
from tfemu.parsers.inputs.ports import entry_subgraph, input_ports
from tfemu.parsers.model import Model
from tfemu.runtime.settings import Settings

_SECONDS_BETWEEN_SAVES = 2
_WORK_PER_SAVE = 20  # A long job's progress takes a while to write.
_HOPELESS_FAILURES = 50
_CHUNK_BYTES = 32 << 20
_CHUNK_SAMPLES = (4, 64)


class Evaluator:
    def __init__(
        self,
        model: Model,
        signature: str | None,
        sides: tuple[Engine, Engine | Twin | None],
        data: Data,
        limits: Limits,
        *,
        resume: Path | None = None,
        ranks_layers: bool | None = None,
        keeps_outputs: bool = False,
    ) -> None:
        """Layers are ranked against a twin by default. A job that keeps outputs starts from the beginning."""
        self._data, (side, against), number = data, sides, entry_subgraph(model, signature)
        limits.check_outputs(model.subgraphs[number])
        emulators = [each for each in sides if isinstance(each, Emulator)]
        plain = Settings(emulators[0].settings.backends) if emulators else Settings()
        setting = Setting(model, data, signature, plain)
        self.dataset, self._notes = setting.dataset, setting.notes
        self._warnings = [
            line for each in emulators for line in hazard_warnings(each.hazards, reachable(model, [number]))
        ]
        self._notes += [
            f"the arithmetic of {each.name}: {each.settings.arithmetic.verification}"
            for each in emulators
            if each.settings.arithmetic != REFERENCE
        ]
        ranks = isinstance(against, Twin) if ranks_layers is None else ranks_layers
        self.job = Job(
            setting.prepare, setting.task, setting.scores, side, against, limits, ranks, keeps_outputs
        )
        self._resume = ResumeFile.of(self._facts(ranks_layers), resume)
        self.progress = Progress() if keeps_outputs else self._resume.load()
        inputs = sum(port.tensor.size * port.tensor.dtype.itemsize for port in input_ports(model, signature))
        fitting = _CHUNK_BYTES // (len(setting.prepare.content) + inputs)
        self._chunk_size = min(max(fitting, _CHUNK_SAMPLES[0]), _CHUNK_SAMPLES[1])

    def run(
        self, workers: int | None, scheduler: str | None, advance: Callable[[Outcome], None]
    ) -> Evaluation:
        """`advance` is given each sample's outcome, in order."""
        chunks = -(-(self.dataset.count - self.progress.tally.done) // self._chunk_size)
        workers = max(min(workers or cores(), chunks), 1)
        self._resume.save(self.progress)  # A place that cannot be written should not wait for the interrupt.
        try:
            with closing(in_order(self.job, self._chunks(), workers, scheduler)) as results:
                self._collect(results, advance)
        finally:
            self._resume.save(self.progress)
        job, tally = self.job, self.progress.tally
        evaluation = Evaluation.of(
            self.progress,
            job.task,
            side=job.side.name,
            against=job.against.name if job.against else None,
            has_answers=job.scores is not None,
            has_layers=job.ranks_layers,
            inputs=self._inputs(),
            notes=tuple(self._notes),
            warnings=tuple(self._warnings),
        )
        self._resume.finish()
        if not tally.compared:
            first = (tally.failed or tally.unreadable)[0]
            verb = "compared" if job.against else "run"
            raise RunError(f"no sample could be {verb}; for {first['sample']}, {first['reason']}")
        if evaluation.unlabelled and not evaluation.labelled:
            first = evaluation.unlabelled[0]
            raise InputError(f"no sample has a usable label; for {first['sample']}, {first['reason']}")
        return evaluation

    def _inputs(self) -> tuple[str, ...]:
        """Say how the first readable sample was prepared. A wrong guess there costs both sides accuracy."""
        for item in self.dataset.items(0):
            with suppress(InputError):
                return self.job.prepare(item).notes
        return ()

    def _collect(self, results: Iterable[Finished], advance: Callable[[Outcome], None]) -> None:
        save_at = time.monotonic() + _SECONDS_BETWEEN_SAVES
        for finished in results:
            self.progress = self.progress.after(finished)
            for outcome in finished.outcomes:
                advance(outcome)
            if not self.progress.tally.compared and self.progress.tally.failed_count >= _HOPELESS_FAILURES:
                return
            if (start := time.monotonic()) > save_at:
                self._resume.save(self.progress)
                save_at = time.monotonic() + max(
                    _SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (time.monotonic() - start)
                )

    def _chunks(self) -> Iterator[list[Item]]:
        items = self.dataset.items(self.progress.tally.done)
        while chunk := list(islice(items, self._chunk_size)):
            yield chunk

    def _facts(self, ranks_layers: bool | None) -> Iterator[object]:
        """A choice that is left at its default adds nothing, so that stored files stay those of their job."""
        job, data, true_classes = self.job, self._data, self.dataset.true_classes
        yield from (
            version("tfemu"),
            job.prepare.content,
            job.prepare.signature,
            data.preprocessing,
            job.limits,
        )
        for side in job.sides:
            yield side.content if isinstance(side, Twin) else side.name
            if isinstance(side, Emulator):
                yield (
                    side.settings.arithmetic.to_dict(),
                    sorted([*side.settings.refused, *side.settings.on_cpu]),
                )
        yield None if true_classes is None else true_classes.tobytes()
        yield from self.dataset.stamps()
        choices = replace(
            data, path=Path(), preprocessing=Data(Path()).preprocessing, truth=None, label_file=None
        )
        if choices != Data(Path()) or ranks_layers is not None:
            yield choices, ranks_layers
            yield job.prepare.stream.features if job.prepare.stream else None
        if self.dataset.truth_files:
            yield getattr(job.task, "labels", None)
