"""From a float model, a data set and a goal to a quantised model and its recipe."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tfemu.analysis.comparison.engines import Emulator
from tfemu.analysis.evaluation.datasets import Answers
from tfemu.analysis.evaluation.opening import open_dataset
from tfemu.analysis.evaluation.setting import Data
from tfemu.analysis.quantizing.goals import Goal, Scorer
from tfemu.analysis.quantizing.layers import Choice, Precision, find_layers
from tfemu.analysis.quantizing.quantizer import Quantizer
from tfemu.analysis.quantizing.recipes import Recipe, Scheme, make_recipe
from tfemu.analysis.quantizing.result import Quantised
from tfemu.analysis.quantizing.ruins import find_ruins
from tfemu.analysis.quantizing.samples import split_samples
from tfemu.analysis.quantizing.search import Search
from tfemu.analysis.quantizing.sensitivity import Prober
from tfemu.analysis.quantizing.trials import Trial, Trials, outputs_of, settings_for_runs
from tfemu.delegate.targets import TargetLike, find_target
from tfemu.errors import InputError, Unsupported
from tfemu.parsers.content import stored_content
from tfemu.parsers.inputs.ports import entry_subgraph, input_ports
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
    dataset = open_dataset(data.path, input_ports(model, key), Answers())
    split = split_samples(model, key, dataset, data.preprocessing, request.samples, request.seed)
    calibrating, judging = ([each.inputs for each in part] for part in (split.calibrating, split.judging))
    layers = find_layers(infer_shapes(model), number)

    def recipe(choice: Choice) -> Recipe:
        return make_recipe(model, number, scheme, choice, request.float_io)

    progress.on_stage("Running the float model")
    engine = Emulator("tfemu", settings_for_runs(layers, len(judging)))
    metric = None
    scorer = Scorer(outputs_of(engine, bytes(stored_content(model)), number, judging), metric)
    if scheme is Scheme.STATIC_INT8:
        progress.on_stage("Calibrating")
        quantizer.calibrate(make_recipe(model, number, scheme, {}, float_io=False), key, calibrating)
    plain_content = quantizer.quantize(recipe({}))

    def content(choice: Choice) -> bytes:
        return quantizer.quantize(recipe(choice)) if choice else plain_content

    trials = Trials(content, scheme, number, layers, target, judging, scorer, request.goal, progress.on_trial)
    plain, plain_model = trials({}), read_model(plain_content)
    quantised = [layers[index] for index, each in plain.precisions.items() if each != Precision.FLOAT]
    if not quantised or plain.is_float:
        raise Unsupported(plain.failure or f"the model has no operator that {scheme} would quantise")

    prober, sensitivities = Prober(model, plain_model, number, layers), dict[int, float]()
    if not plain.is_enough:
        progress.on_stage("Ranking the layers")
        candidates = [layer for layer in quantised if not layer.only_moves or layer.index in plain.fatal]
        sensitivities = prober.sensitivities(candidates, calibrating, progress.on_probe)
    values = prober.values(calibrating[0]) if sensitivities else {}
    ruins = find_ruins(layers, model.subgraphs[number], plain_model.subgraphs[number], values, sensitivities)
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
        split=split,
        layers=layers,
        sensitivities=sensitivities,
        ruins=ruins,
        trials=trials.made,
        best=trials.best,
        metric=metric.name if metric else None,
        float_metric=scorer.float_metric,
        float_size=len(stored_content(model)),
        recipe=recipe(trials.best.choice),
        content=trials.best_content,
    )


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
