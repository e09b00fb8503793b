"""The result of running a model on some samples: one object for the terminal, JSON and saved files."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfemu.analysis.hazards import Hazard, hazard_warnings
from tfemu.analysis.results.findings import Recognition
from tfemu.analysis.results.recognize import Recognizer
from tfemu.analysis.results.running import Runner
from tfemu.analysis.summary import model_warnings
from tfemu.analysis.text import counted
from tfemu.parsers.calls import reachable
from tfemu.parsers.inputs import Sample
from tfemu.parsers.inputs.labels import read_labels
from tfemu.parsers.inputs.ports import Port, find_signature
from tfemu.parsers.inputs.values import real_values
from tfemu.parsers.model import Array, Model

_MOST_LISTED_VALUES = 4096


@dataclass(frozen=True)
class Display:
    label_file: Path | None
    top: int
    threshold: float


@dataclass(frozen=True)
class Outcome:
    samples: Sequence[Sample]
    ports: list[Port]
    outputs: list[list[Array]]
    findings: list[list[Recognition]]
    """Like `outputs`, a list for each sample."""
    plan: list[dict[str, Any]]
    warnings: list[str]

    def arrays(self) -> Iterator[tuple[str, Port, Array]]:
        """Yield each output, with a batch's samples along its first axis."""
        for position, port in enumerate(self.ports):
            arrays = joined(port.name, [outputs[position] for outputs in self.outputs])
            yield from ((name, port, array) for name, array in arrays.items())

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "preprocessing": list(self.samples[0].notes),
            "outputs": [_describe(name, port, array) for name, port, array in self.arrays()],
            "results": [
                {"sample": number, **finding.to_dict()}
                for number, findings in enumerate(self.findings)
                for finding in findings
            ],
            "engines": _operators_by_engine(self.plan),
            "operators": self.plan,
            "warnings": self.warnings,
        }


def run_samples(
    interpreter: Any,
    model: Model,
    samples: Sequence[Sample],
    signature: str | None,
    display: Display,
    advance: Callable[[], None],
    hazards: Iterable[Hazard] = (),
    fed: Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]] | None = None,
) -> Outcome:
    """With `fed`, the samples are steps: state stays, and it gives a step's inputs from the last outputs."""
    if display.label_file:
        read_labels(display.label_file)  # A mistyped name should not wait for the run.
    found = find_signature(model, signature)
    entry = found.subgraph if found else 0
    recognize = Recognizer(model, model.subgraphs[entry], display.label_file, display.top, display.threshold)
    runner = Runner(interpreter, model, signature)
    outputs: list[list[Array]] = []
    findings = []
    for sample in samples:
        arrays = fed(sample.arrays, outputs[-1]) if fed and outputs else sample.arrays
        outputs.append(runner(arrays, keeps_state=fed is not None))
        findings.append(recognize(runner.outputs, outputs[-1], sample.picture))
        advance()
    warnings = model_warnings(model) + recognize.warnings
    if found and signature is None and len(model.signatures) > 1:
        warnings.append(f"the model has several signatures, and {found.key!r} ran; see --signature")
    if display.label_file and not any(finding.labels for finding in findings[0]):
        warnings.append(f"{display.label_file} is not used: no output is a list of scores, boxes or a mask")
    reached = reachable(model, [entry])
    plan = [step for step in interpreter.execution_plan() if step["subgraph"] in reached]
    warnings += filter(None, dict.fromkeys(step["arithmetic"]["caution"] for step in plan))
    reproduced = {(step["subgraph"], step["index"]) for step in plan if step["arithmetic"]["caution"]}
    warnings += hazard_warnings((each for each in hazards if each.site not in reproduced), reached)
    if count := sum(not step["arithmetic"]["modelled"] for step in plan):
        warnings.append(
            f"there is no model of the target's arithmetic for {counted(count, 'operator')}, "
            "so the device may give other values"
        )
    return Outcome(samples, runner.outputs, outputs, findings, plan, warnings)


def joined(name: str, arrays: Sequence[Array]) -> dict[str, Array]:
    """Put samples along the first axis. If their shapes differ, each gets its number after the name."""
    if len(arrays) == 1:
        return {name: arrays[0]}
    if len({array.shape for array in arrays}) > 1:
        return {f"{name}.{number}": array for number, array in enumerate(arrays)}
    return {name: np.concatenate(arrays) if arrays[0].shape[:1] == (1,) else np.stack(arrays)}


def _describe(name: str, port: Port, stored: Array) -> dict[str, Any]:
    """The values and their statistics are real ones, dequantised if need be."""
    values = real_values(stored, port.tensor)
    record: dict[str, Any] = {"name": name, "type": port.tensor.type_name, "shape": list(stored.shape)}
    record |= dict.fromkeys(("min", "max", "mean"))
    if values.size and values.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            mean = float(values.mean(dtype=np.float64))
        record |= {"min": values.min().item(), "max": values.max().item(), "mean": mean}
    return record | {"values": values.ravel().tolist() if values.size <= _MOST_LISTED_VALUES else None}


def _operators_by_engine(plan: list[dict[str, Any]]) -> dict[str, dict[str, int]]:
    """Count the operators of each kind on each engine, the commonest first."""
    engines = Counter(step["engine"] for step in plan)
    return {
        engine: dict(Counter(step["op"] for step in plan if step["engine"] == engine).most_common())
        for engine, _ in engines.most_common()
    }
