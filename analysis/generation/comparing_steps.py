"""Two sides over several steps: operator by operator, and each left to its own state."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tfemu.analysis.comparison.comparing import MOST_SAMPLES, Comparer
from tfemu.analysis.comparison.engines import Engine
from tfemu.analysis.comparison.examination import Progress
from tfemu.analysis.comparison.frames import Call, Steps, Tensors
from tfemu.analysis.comparison.judging import Sides
from tfemu.analysis.comparison.output_limits import Limits
from tfemu.analysis.comparison.outputs import OutputJudge
from tfemu.analysis.comparison.sides import Choices
from tfemu.analysis.comparison.twins import Twin
from tfemu.analysis.generation.feedback import Feedback, run_steps
from tfemu.analysis.generation.result import Examined, StepResult, StepwiseComparison
from tfemu.analysis.generation.sides import on_first_that_runs, run_guarded, runnable_sides
from tfemu.parsers.inputs import Sample
from tfemu.parsers.inputs.ports import entry_subgraph, input_ports, output_ports
from tfemu.parsers.model import Model
from tfemu.parsers.reader import read_model


def compare_steps(
    model: Model,
    choices: Choices,
    limits: Limits,
    feedback: Feedback,
    samples: Sequence[Sample],
    progress: Progress,
) -> StepwiseComparison:
    number, notes = entry_subgraph(model, choices.signature), list[str]()
    subgraph, steps = model.subgraphs[number], [sample.arrays for sample in samples]
    limits.check_outputs(subgraph)
    side, candidates = runnable_sides(model, choices)
    got = run_guarded(run_steps, side, model, number, feedback, steps)

    def outputs(against: Engine | Twin) -> list[Tensors]:
        if isinstance(against, Twin):
            return _twin_outputs(against, model, choices.signature, feedback, steps)
        return [shown for _, shown in run_guarded(run_steps, against, model, number, feedback, steps)]

    expected, twin = on_first_that_runs(candidates, outputs, notes), candidates[0]
    described = {a: twin.tensors[b] for a, b in twin.outputs.items()} if isinstance(twin, Twin) else {}

    fed = [replace(samples[0], arrays=inputs) for inputs, _ in got[:MOST_SAMPLES]]
    notes += [f"the operators were examined in the first {len(fed)} steps"] * (len(fed) < len(got))
    comparison = Comparer(model, choices, Limits()).compare(fed, progress)

    results, failures = [], []
    for step, ((_, ours), theirs) in enumerate(zip(got, expected, strict=True)):
        call = Call(number, (step,))
        judge = OutputJudge(model, number, limits, Sides({call: ours}, {call: theirs}, described), None)
        errors = [judge.error(port) for port in feedback.outputs]
        for port, error in zip(feedback.outputs, errors, strict=True):
            failures += [
                f"in step {step + 1}, {each}" for each in judge.judge(port, error, comparison.operators)[1]
            ]
        ratios = [error.sqnr_db for error in errors if error and error.sqnr_db is not None]
        largest = (error.max_abs if error and error.is_finite else math.inf for error in errors)
        results.append(StepResult(max(largest, default=0), min(ratios, default=None)))
    return StepwiseComparison(
        results, [Examined("every step", None, comparison)], tuple(failures[:1]), tuple(notes)
    )


def _twin_outputs(
    twin: Twin, model: Model, signature: str | None, feedback: Feedback, steps: Steps
) -> list[Tensors]:
    """Return the twin's outputs under the model's indices. Its ports may be in another order."""
    own = read_model(twin.content)
    subgraph, ours = own.subgraphs[twin.number], model.subgraphs[entry_subgraph(model, signature)]
    sources = {
        subgraph.inputs.index(twin.inputs[ours.inputs[taker]]): subgraph.outputs.index(
            twin.outputs[ours.outputs[giver]]
        )
        for taker, giver in feedback.sources.items()
    }
    mirrored = Feedback(input_ports(own, signature), output_ports(own, signature), sources)
    found = run_steps(
        twin.engine, own, twin.number, mirrored, [twin.inputs_for(ours, each) for each in steps]
    )
    return [{a: shown[b] for a, b in twin.outputs.items()} for _, shown in found]
