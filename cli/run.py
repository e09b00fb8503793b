"""`tfemu run`: what a model computes."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Annotated

import typer

from tfemu.cli import options, terminal

EXAMPLES = options.examples(
    "tfemu run classifier.tflite --input photo.jpg",
    "tfemu run detector.tflite --input photo.jpg --output boxes.png",
    "tfemu run model.tflite --input tokens=ids.csv --input mask=mask.npy --output outputs.npz",
    "tfemu run model.tflite --seed 7 --target armnn --json",
)

Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="Save the outputs (.npz, .npy, .csv, .bin or a folder) or the result as .json, "
        "or draw the result on the input picture (.png, .jpg). May be repeated.",
    ),
]
SaveTensors = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="Save the input and every operator's result: as .npz or a folder for `compare --dump`, "
        "or as C arrays in a .h file.",
    ),
]
Top = Annotated[int, typer.Option(min=1, metavar="N", help="How many classes to show.")]
Threshold = Annotated[
    float,
    typer.Option(min=0, max=1, metavar="SCORE", help="The lowest score of a box or a foreground pixel."),
]


def run(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    outputs: Outputs = None,
    save_tensors: SaveTensors = None,
    signature: options.Signature = None,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    top: Top = 5,
    threshold: Threshold = 0.5,
    mean: options.Mean = None,
    std: options.Std = None,
    resize: options.Resize = options.ResizeMode.STRETCH,
    bgr: options.Bgr = False,
    values: options.Values = options.ValueKind.AUTO,
    target: options.Target = None,
    precision: options.Precision = None,
    force_cpu: options.ForceCpu = None,
    backends: options.Backends = options.DEFAULT_BACKENDS,
    fallback: options.Fallback = options.FallbackMode.AUTO,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Run a model on your files or on random inputs, and show the result."""
    from tfemu import Interpreter
    from tfemu.analysis.comparison.goldens import check_golden_destination, save_goldens
    from tfemu.analysis.hazards import explaining, target_hazards
    from tfemu.analysis.results.outcome import Display, run_samples
    from tfemu.analysis.results.saving import check_destination, save
    from tfemu.cli.views.run import print_outcome
    from tfemu.parsers.inputs import prepare_samples
    from tfemu.parsers.reader import read_model

    parsed = read_model(model)
    choices = options.preprocessing(mean, std, resize, bgr, values)
    samples = prepare_samples(parsed, options.input_sources(inputs), choices, seed=seed, signature=signature)
    sources = options.input_paths(model, inputs, labels, *options.target_paths(target))
    for path in outputs or ():
        check_destination(path, parsed, signature, samples, sources)
    if save_tensors:
        check_golden_destination(save_tensors, len(samples), sources)
    with terminal.progress(f"Running {model.name}", len(samples) if len(samples) > 1 else None) as advance:
        # The outcome has these warnings too.
        with warnings.catch_warnings(action="ignore", category=UserWarning), explaining(parsed, target):
            interpreter = Interpreter(
                model_path=str(model),
                num_threads=threads,
                experimental_preserve_all_tensors=bool(save_tensors),
                target=target,
                precision=precision,
                force_cpu=force_cpu or (),
                backends=options.comma_separated(backends),
                fallback=fallback.value,
            )
        display, hazards = Display(labels, top, threshold), target_hazards(parsed, target, force_cpu or ())
        outcome = run_samples(interpreter, parsed, samples, signature, display, advance, hazards)
    for path in outputs or ():
        save(path, outcome, sources)
    if save_tensors:
        save_goldens(save_tensors, interpreter, parsed, signature, sources)
    if json:
        terminal.print_json(outcome.to_dict())
    else:
        print_outcome(outcome, [*(outputs or ()), *filter(None, [save_tensors])])
    for warning in outcome.warnings:
        terminal.warn(warning)
