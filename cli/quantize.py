"""`tfemu quantize`: the cheapest quantised model that meets a goal."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tfemu.cli import datasets, options, step_options, terminal
from tfemu.errors import InputError

EXAMPLES = options.examples(
    "tfemu quantize float.tflite --scheme static-int8 --dataset photos/ --min-cosine 0.99 -o int8.tflite",
    "tfemu quantize float.tflite --dataset photos/ --max-drop 0.01 --target ethos-u55 -o int8.tflite",
    "tfemu quantize float.tflite --scheme int4 --dataset sentences.npz --min-cosine 0.98 -o int4.tflite",
)


class SchemeName(StrEnum):
    STATIC_INT8 = "static-int8"
    DYNAMIC_INT8 = "dynamic-int8"
    INT4 = "int4"


SchemeOption = Annotated[
    SchemeName, typer.Option("--scheme", case_sensitive=False, help="What to quantise, and to how many bits.")
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Where to write the model. Its recipe and a page go beside it."
    ),
]
MinCosine = Annotated[
    float | None,
    typer.Option(
        metavar="C", help="The goal: the least cosine to the float model, for each output and sample."
    ),
]
MaxDrop = Annotated[
    float | None,
    typer.Option(metavar="D", help="The goal: the largest drop in the task's metric, such as 0.01 of top-1."),
]
FloatIo = Annotated[bool, typer.Option("--float-io", help="Keep the inputs and outputs in float.")]
Samples = Annotated[int, typer.Option(min=2, metavar="N", help="The most samples to draw from the data set.")]
Trials = Annotated[
    int, typer.Option(min=0, metavar="N", help="How many models to try for each way of widening layers.")
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed that draws and splits the samples.")]


def quantize(
    model: options.ModelPath,
    scheme: SchemeOption = SchemeName.STATIC_INT8,
    dataset: options.Dataset = None,
    output: Output = None,
    min_cosine: MinCosine = None,
    max_drop: MaxDrop = None,
    target: options.Target = None,
    float_io: FloatIo = False,
    classes: options.Truth = None,
    task: options.Task = None,
    threshold: options.Threshold = 0.5,
    features: options.Features = None,
    hop: options.Hop = None,
    sample_rate: options.SampleRate = None,
    pool: options.Pool = None,
    feed: step_options.Feed = None,
    labels: options.Labels = None,
    samples: Samples = 256,
    trials: Trials = 20,
    seed: Seed = 0,
    signature: options.Signature = None,
    mean: options.Mean = None,
    std: options.Std = None,
    resize: options.Resize = options.ResizeMode.STRETCH,
    bgr: options.Bgr = False,
    json: options.Json = False,
) -> None:
    """Quantise a float model with ai-edge-quantizer, keeping in more bits only what the goal needs.

    If the goal cannot be met, the nearest model is written and the exit status is 1.
    """
    from tfemu.analysis.files import check_output, write_output
    from tfemu.analysis.quantizing import quantizing
    from tfemu.analysis.quantizing.goals import Goal
    from tfemu.analysis.quantizing.page import render_html
    from tfemu.analysis.quantizing.recipes import Scheme
    from tfemu.analysis.text import json_text
    from tfemu.cli.views.quantize import print_result, shown_progress
    from tfemu.parsers.compiled import compiled_for
    from tfemu.parsers.reader import read_model

    # What is wrong with the file matters more than a missing option.
    if compiled := next(filter(None, map(compiled_for, read_model(model).subgraphs[0].operators)), None):
        raise InputError(compiled)
    goal = Goal(min_cosine, max_drop)
    if dataset is None:
        raise InputError("give --dataset with samples like those that the model will see")
    if output is None:
        raise InputError("give --output FILE for the quantised model")
    kept = options.input_paths(model, None, dataset, classes, labels, features, *options.target_paths(target))
    stem = output.name.removesuffix(".tflite")
    files = [output, output.parent / f"{stem}.recipe.json", output.parent / f"{stem}.html"]
    for path in files:
        check_output(path, kept)
    described = datasets.Request(dataset, classes, task, features, hop, sample_rate, pool, None, None)
    data = described.data(
        options.preprocessing(mean, std, resize, bgr, options.ValueKind.AUTO), labels, threshold, feed
    )
    request = quantizing.Request(Scheme(scheme), goal, target, signature, float_io, samples, trials, seed)
    with shown_progress() as progress:
        result = quantizing.quantize(model, data, request, progress)
    contents: list[bytes | str] = [result.content, json_text(result.recipe), render_html(result)]
    for path, content in zip(files, contents, strict=True):
        write_output(path, content, kept)
    if json:
        terminal.print_json(result.to_dict() | {"files": [str(path) for path in files]})
    else:
        print_result(result)
        terminal.saved(files)
    raise typer.Exit(0 if result.passed else 1)
