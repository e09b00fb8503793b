"""`tfemu fp16`: what half precision would do to a model."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tfemu.cli import options, terminal
from tfemu.errors import InputError

EXAMPLES = options.examples(
    "tfemu fp16 model.tflite --input photo.jpg",
    "tfemu fp16 model.tflite --input batch.npy --target gpu --tolerance 0.001",
    "tfemu fp16 model.tflite --input batch.npy --output safe.tflite",
    "tfemu fp16 model.tflite --precision fp16:accumulator=fp16 --json",
)

Tolerance = Annotated[
    float,
    typer.Option(metavar="SHARE", help="The error to allow, as a share of an output's largest value."),
]
Trials = Annotated[
    int, typer.Option(min=0, metavar="N", help="How many sets of operators to try keeping in float32.")
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write the model with its risky operators rescaled."),
]


def fp16(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    signature: options.Signature = None,
    seed: options.Seed = 0,
    mean: options.Mean = None,
    std: options.Std = None,
    resize: options.Resize = options.ResizeMode.STRETCH,
    bgr: options.Bgr = False,
    values: options.Values = options.ValueKind.AUTO,
    target: options.Target = None,
    precision: options.Precision = "fp16",
    tolerance: Tolerance = 0.01,
    trials: Trials = 100,
    every: options.EveryOperator = False,
    json: options.Json = False,
    output: Output = None,
) -> None:
    """Show where float16 would overflow or lose too much, and what to keep in float32.

    With --output, the exit status is that of the model which is written.
    """
    from tfemu.analysis.files import check_output, write_output
    from tfemu.analysis.fp16.risk import assess_risk
    from tfemu.cli.views.fp16 import print_rescue, print_risks
    from tfemu.parsers.inputs import prepare_samples
    from tfemu.parsers.reader import read_model

    if not tolerance >= 0:
        raise InputError(f"--tolerance takes a number from 0, not {tolerance}")
    parsed = read_model(model)
    choices = options.preprocessing(mean, std, resize, bgr, values)
    samples = prepare_samples(parsed, options.input_sources(inputs), choices, seed=seed, signature=signature)
    kept = options.input_paths(model, inputs, *options.target_paths(target))
    if output:
        check_output(output, kept)
    assess = partial(
        assess_risk,
        samples=samples,
        target=target,
        precision=precision or "",
        signature=signature,
        tolerance=tolerance,
        trials=trials,
    )
    with terminal.progress(f"Running {model.name} in float16"):
        table = assess(parsed)
    rescued = None
    if output:
        from tfemu.analysis.fp16.rescuing import rescue

        with terminal.progress("Rescaling"):
            rescued = rescue(parsed, table, samples, signature, seed, assess)
        content = parsed.origin.packed(rescued.content, output) if parsed.origin else rescued.content
        write_output(output, content, kept)
    if json:
        terminal.print_json(table.to_dict() | ({"rescaled": rescued.to_dict()} if rescued else {}))
    else:
        print_risks(table, every)
        if rescued:
            print_rescue(rescued)
        terminal.saved([output])
    raise typer.Exit(0 if (rescued.table if rescued else table).passed else 1)
