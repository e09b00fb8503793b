"""`tfemu compare`: where two sides' numbers part."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfemu.analysis.text import json_text
from tfemu.cli import batch, datasets, options, side_options, step_options, terminal
from tfemu.errors import InputError

if TYPE_CHECKING:
    from tfemu.analysis.comparison.result import Comparison
    from tfemu.analysis.generation.result import StepwiseComparison

EXAMPLES = options.examples(
    "tfemu compare model.tflite --input photo.jpg",
    "tfemu compare model.tflite --dump from_device.npz --output errors.html",
    "tfemu compare model.tflite --side litert:xnnpack --against tfemu:armnn",
    "tfemu compare int8.tflite --against float.tflite --input photo.jpg",
    "tfemu compare model.tflite --target gpu --dataset photos/",
    'tfemu compare model.litertlm --target gpu --prompt "Once upon a time"',
)

Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output", "-o", metavar="PATH", help="Save the result as .html, .csv or .json. May be repeated."
    ),
]
Layers = Annotated[
    bool | None,
    typer.Option(
        "--layers/--no-layers",
        help="Rank the operators by their error over the data set. By default, only against a twin.",
        show_default=False,
    ),
]


def compare(
    models: options.ModelPaths,
    inputs: options.Inputs = None,
    target: options.Target = None,
    precision: options.Precision = None,
    force_cpu: options.ForceCpu = None,
    side: side_options.Side = None,
    dump: side_options.Dump = None,
    against: side_options.Against = None,
    atol: side_options.Atol = None,
    rtol: side_options.Rtol = None,
    max_steps: side_options.MaxSteps = None,
    outputs: Outputs = None,
    every_operator: options.EveryOperator = False,
    prompt: step_options.Prompt = None,
    tokens: step_options.Tokens = None,
    tokenizer: step_options.Tokenizer = None,
    steps: step_options.Steps = None,
    feed: step_options.Feed = None,
    dataset: options.Dataset = None,
    classes: options.Truth = None,
    task: options.Task = None,
    features: options.Features = None,
    hop: options.Hop = None,
    sample_rate: options.SampleRate = None,
    pool: options.Pool = None,
    labels: options.Labels = None,
    threshold: options.Threshold = 0.5,
    layers: Layers = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    resume: options.Resume = None,
    signature: options.Signature = None,
    seed: options.Seed = 0,
    mean: options.Mean = None,
    std: options.Std = None,
    resize: options.Resize = options.ResizeMode.STRETCH,
    bgr: options.Bgr = False,
    values: options.Values = options.ValueKind.AUTO,
    backends: options.Backends = options.DEFAULT_BACKENDS,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Compare two sides operator by operator and name the first that is wrong, or over a data set."""
    from tfemu.analysis.comparison.comparing import Comparer
    from tfemu.analysis.comparison.output_limits import Limits
    from tfemu.analysis.files import check_output, write_output
    from tfemu.cli.views.comparison import print_comparison
    from tfemu.parsers.reader import read_model

    model, is_batch = models[0], batch.is_wanted(models, outputs)
    request = datasets.Request(dataset, classes, task, features, hop, sample_rate, pool, scheduler, resume)
    only_there = {"labels": labels, "workers": None if is_batch else workers, "layers": layers}
    request = request.checked(inputs, steps, only_there)
    dataset = request.dataset
    for path in [] if is_batch else outputs or []:
        if path.suffix.lower() not in datasets.RESULT_SUFFIXES:
            raise InputError(f"cannot write {path}: this result can be saved as .html, .csv, .json")
    strangers = {"input": inputs, "dataset": dataset, "feed": feed, "signature": signature}
    start = step_options.start_of_text(prompt, tokens, tokenizer, strangers)
    sources = options.input_paths(model, inputs, dataset, classes, features, labels, tokenizer)
    sources += side_options.files_read(side, dump, against) + options.target_paths(target, side, against)
    for path in filter(None, [*(outputs or ()), resume]):
        check_output(path, sources)

    limits = Limits(atol, rtol, max_steps)
    choices = side_options.choices(
        side, dump, against, target, precision, backends, threads, signature, force_cpu
    )
    preprocessing = options.preprocessing(mean, std, resize, bgr, values)
    if is_batch:
        from tfemu.analysis.batch.comparing import COMPARE_COLUMNS, CompareOne

        if dataset or start is not None or steps or feed:
            raise InputError("a data set, a prompt and --steps each take one model, and give no JUnit XML")
        one = CompareOne(choices, limits, options.input_sources(inputs), preprocessing, seed)
        printed = ".json" if json else None
        batch.run(
            "compare",
            COMPARE_COLUMNS,
            one,
            models,
            outputs=outputs,
            printed=printed,
            workers=workers,
            sources=sources,
        )
    parsed = read_model(model)
    if dataset:
        data = request.data(preprocessing, labels, threshold, feed)
        delivery = datasets.Delivery(model.name, outputs or (), sources, json, workers)
        datasets.compare(parsed, choices, limits, layers, data, request, delivery)
    result: Comparison | StepwiseComparison
    if start is not None or steps or feed:
        from tfemu.analysis.generation.comparing_steps import compare_steps
        from tfemu.analysis.generation.comparing_tokens import compare_prompt
        from tfemu.analysis.generation.feedback import Feedback
        from tfemu.analysis.generation.prompts import read_prompt
        from tfemu.cli.views.steps import print_stepwise

        with terminal.progress_by_share(f"Comparing {model.name}") as progress:
            if start is not None:
                given, count = read_prompt(parsed, start, tokenizer), steps or step_options.DEFAULT_TOKENS
                result = compare_prompt(parsed, choices, limits, given, count, progress)
            else:
                feedback, files = Feedback.of(parsed, signature, feed or ()), options.input_sources(inputs)
                samples = feedback.samples(parsed, signature, files, preprocessing, seed, steps)
                result = compare_steps(parsed, choices, limits, feedback, samples, progress)
        show = partial(print_stepwise, result, every_operator)
    else:
        with terminal.progress_by_share(f"Comparing {model.name}") as progress:
            comparer = Comparer(parsed, choices, limits)
            samples = comparer.samples(options.input_sources(inputs), preprocessing, seed)
            result = comparer.compare(samples, progress)
        show = partial(print_comparison, result, every_operator)
    for path in outputs or ():
        write_output(path, _rendered(result, path.suffix.lower(), model.name), sources)
    if json:
        terminal.print_json(result.to_dict())
    else:
        show()
        terminal.saved(outputs or ())
    raise typer.Exit(0 if result.passed else 1)


def _rendered(result: Comparison | StepwiseComparison, suffix: str, title: str) -> str:
    from tfemu.analysis.comparison.formats import to_csv, to_html
    from tfemu.analysis.comparison.result import Comparison

    comparison = getattr(result, "comparison", result)
    if suffix == ".json" or not isinstance(comparison, Comparison):
        return json_text(result.to_dict())
    return to_csv(comparison) if suffix == ".csv" else to_html(comparison, title)
