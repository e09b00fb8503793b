"""From a float model, a data set and a goal to a quantised model and its recipe."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tfemu.analysis.comparison.engines import Emulator
from tfemu.analysis.comparison.sides import content_of
from tfemu.analysis.evaluation.scoring import Scorer
from tfemu.analysis.evaluation.setting import Data
from tfemu.analysis.quantizing.goals import Goal, Judge, Metric, Outputs
from tfemu.analysis.quantizing.layers import Choice, Precision, find_layers
from tfemu.analysis.quantizing.quantizer import Quantizer
from tfemu.analysis.quantizing.recipes import Recipe, Scheme, make_recipe
from tfemu.analysis.quantizing.result import Quantised
from tfemu.analysis.quantizing.ruins import find_ruins, peaks_of_parts, ruinous_scales
from tfemu.analysis.quantizing.samples import Samples, split_samples
from tfemu.analysis.quantizing.search import Search
from tfemu.analysis.quantizing.sensitivity import Prober
from tfemu.analysis.quantizing.trials import Trial, Trials, settings_for_runs
from tfemu.delegate.targets import TargetLike, find_target
from tfemu.errors import InputError, Unsupported
from tfemu.parsers.inputs.ports import entry_subgraph
from tfemu.parsers.inputs.values import quantization_of
from tfemu.parsers.model import Model
from tfemu.parsers.reader import read_model
from tfemu.runtime.inference import infer_shapes


@dataclass(frozen=True)
class Request:
    scheme: Scheme
    goal: Goal
    target: TargetLike | None = None
    signature: str | None = None
    float_io: bool = False
    samples: int = 256
    trials: int = 20
    """For each way to widen layers."""
    seed: int = 0


@dataclass(frozen=True)
class Progress:
    on_stage: Callable[[str], None] = field(default=lambda _: None)
    on_probe: Callable[[int, int], None] = field(default=lambda *_: None)
    on_trial: Callable[[int, Trial], None] = field(default=lambda *_: None)


def quantize(path: Path, data: Data, request: Request, progress: Progress) -> Quantised:
    model, scheme, key = read_model(path), request.scheme, request.signature
    target = None if request.target is None else find_target(request.target)
    number = entry_subgraph(model, key)
    _require_suitable(model, scheme)
    quantizer = Quantizer(model)
    source = Scorer(model, data, key)
    calibrating, judging, notes = split_samples(source, key, request.samples, request.seed)
    layers = find_layers(infer_shapes(model), number)

    def recipe(choice: Choice) -> Recipe:
        return make_recipe(model, number, scheme, choice, request.float_io)

    progress.on_stage("Running the float model")
    engine, float_content = Emulator("tfemu", settings_for_runs(layers, judging.steps)), content_of(model)
    expected, calls = judging.outputs(engine, float_content), calibrating.calls(engine, float_content)
    metric = None if request.goal.max_drop is None else _metric(source, judging, expected, notes)
    judge = Judge(expected, metric)
    if scheme is Scheme.STATIC_INT8:
        progress.on_stage("Calibrating")
        everything = make_recipe(model, number, scheme, {}, float_io=False)
        quantizer.calibrate(everything, key, calls, is_stream=calibrating.steps > len(calibrating.examples))
    plain_content = quantizer.quantize(recipe({}))

    def content(choice: Choice) -> bytes:
        return quantizer.quantize(recipe(choice)) if choice else plain_content

    trials = Trials(content, scheme, number, layers, target, judging, judge, request.goal, progress.on_trial)
    plain, plain_model = trials({}), read_model(plain_content)
    quantised = [layers[index] for index, each in plain.precisions.items() if each != Precision.FLOAT]
    if not quantised or plain.is_float:
        raise Unsupported(plain.failure or f"the model has no operator that {scheme} would quantise")

    prober, sensitivities = Prober(model, plain_model, number, layers), dict[int, float]()
    if not plain.is_enough:
        progress.on_stage("Ranking the layers")
        candidates = [layer for layer in quantised if not layer.only_moves or layer.index in plain.fatal]
        sensitivities = prober.sensitivities(candidates, calls, progress.on_probe)
    subgraph, values = model.subgraphs[number], prober.values(calls[0])
    peaks = peaks_of_parts(subgraph, values)
    ruins = find_ruins(layers, subgraph, plain_model.subgraphs[number], values, sensitivities)
    del prober, values  # They hold every tensor of the model.
    if not plain.is_enough:
        Search(trials, sensitivities, request.trials).run()
    if trials.best.failure or trials.best.is_float:
        raise Unsupported(f"no quantised model could be run: {plain.failure}")
    return Quantised(
        model=path.name,
        scheme=scheme,
        goal=request.goal,
        target=target.name if target else None,
        signature=key,
        calibrating=calibrating.names,
        judging=judging.names,
        preprocessing=judging.examples[0].notes,
        notes=[*source.notes, *source.problems, *notes],
        layers=layers,
        sensitivities=sensitivities,
        ruins=ruins,
        still_ruined=ruinous_scales(layers, read_model(trials.best_content).subgraphs[number], peaks),
        trials=trials.made,
        best=trials.best,
        metric=metric.name if metric else None,
        float_metric=judge.float_metric,
        float_size=len(float_content),
        recipe=recipe(trials.best.choice),
        content=trials.best_content,
    )


def _metric(source: Scorer, judging: Samples, expected: Outputs, notes: list[str]) -> Metric:
    own = source.metric(judging.examples, expected, expected)
    if not own.labelled:
        notes.append(f"there are no labels, so {own.name} takes the float model's answers for the right ones")
    return Metric(own.name, lambda outputs: source.metric(judging.examples, outputs, expected).value)


def _require_suitable(model: Model, scheme: Scheme) -> None:
    tensors = (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors)
    if coded := next((each for each in tensors if quantization_of(each) or each.block_quantization), None):
        raise InputError(
            f"the model is already quantised, as its tensor {coded.name!r} is; give the float one"
        )
    if scheme is Scheme.STATIC_INT8 and len({each.subgraph for each in model.signatures}) > 1:
        raise InputError(
            f"{scheme} must calibrate each of the model's {len(model.signatures)} signatures, and a data set "
            f"feeds only one; use {Scheme.DYNAMIC_INT8} or {Scheme.INT4}"
        )
