"""`tfemu run`: what a model computes."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Annotated

import typer

from tfemu.cli import datasets, options, step_options, terminal
from tfemu.errors import InputError

EXAMPLES = options.examples(
    "tfemu run classifier.tflite --input photo.jpg",
    "tfemu run detector.tflite --input photo.jpg --output boxes.png",
    "tfemu run model.tflite --input tokens=ids.csv --input mask=mask.npy --output outputs.npz",
    "tfemu run detector.tflite --dataset val/ --truth instances.json --output result.html",
    "tfemu run model.tflite --seed 7 --target armnn --json",
    'tfemu run model.litertlm --prompt "The capital of France is" --steps 20',
)

Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="Save the outputs (.npz, .npy, .csv, .bin or a folder) or the result as .json, "
        "or draw the result on the input picture (.png, .jpg). A data set's result is .html, .csv or .json. "
        "May be repeated.",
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


def run(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    outputs: Outputs = None,
    save_tensors: SaveTensors = None,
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
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    resume: options.Resume = None,
    signature: options.Signature = None,
    seed: options.Seed = 0,
    labels: options.Labels = None,
    top: Top = 5,
    threshold: options.Threshold = 0.5,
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
    """Run a model on your files, a data set or random inputs, and show the result."""
    from tfemu import Interpreter
    from tfemu.analysis.comparison.goldens import check_golden_destination, save_goldens
    from tfemu.analysis.generation.feedback import Feedback
    from tfemu.analysis.hazards import explaining, target_hazards
    from tfemu.analysis.results.outcome import Display, run_samples
    from tfemu.analysis.results.saving import check_destination, save
    from tfemu.cli.views.run import print_outcome
    from tfemu.parsers.inputs import prepare_samples
    from tfemu.parsers.reader import read_model

    request = datasets.Request(dataset, classes, task, features, hop, sample_rate, pool, scheduler, resume)
    request = request.checked(inputs, steps, {"workers": workers})
    if request.dataset and save_tensors:
        raise InputError("--save-tensors is for one input, and cannot go with a data set")
    strangers = {
        "dataset": dataset,
        "input": inputs,
        "feed": feed,
        "signature": signature,
        "save-tensors": save_tensors,
    }
    start = step_options.start_of_text(prompt, tokens, tokenizer, strangers)
    parsed = read_model(model)
    sources = options.input_paths(model, inputs, dataset, classes, features, labels, tokenizer)
    sources += options.target_paths(target)
    choices = options.preprocessing(mean, std, resize, bgr, values)
    if start is not None or request.dataset:
        from tfemu.analysis.comparison.engines import Emulation, emulator_for
        from tfemu.analysis.generation.prompts import read_prompt
        from tfemu.cli.generate import generate
        from tfemu.runtime.program import check_backends
        from tfemu.runtime.settings import Settings

        base = Settings(
            check_backends(options.comma_separated(backends)), threads or 1, fallback.value == "auto"
        )
        emulator = emulator_for(parsed, Emulation(target, precision, force_cpu or ()), base)
        if start is None:
            delivery = datasets.Delivery(model.name, outputs or (), sources, json, workers)
            datasets.run(
                parsed, signature, emulator, request.data(choices, labels, threshold, feed), request, delivery
            )
        given = read_prompt(parsed, start, tokenizer)
        generate(emulator, parsed, given, steps, outputs or (), sources, json)
        return
    files = options.input_sources(inputs)
    feedback = Feedback.of(parsed, signature, feed or ()) if steps or feed else None
    if feedback:
        samples = feedback.samples(parsed, signature, files, choices, seed, steps)
    else:
        samples = prepare_samples(parsed, files, choices, seed=seed, signature=signature)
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
        fed = feedback.fed if feedback else None
        outcome = run_samples(interpreter, parsed, samples, signature, display, advance, hazards, fed)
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
