"""`tfemu fix`: an equal model that the delegate takes more of."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tfemu.cli import options, terminal
from tfemu.errors import InputError

EXAMPLES = options.examples(
    "tfemu fix model.tflite --target gpu --output fixed.tflite --page fixed.html",
    "tfemu fix model.tflite --target ethos-u85 --allow rounding,interface --output fixed.tflite",
    "tfemu fix model.tflite --target my_delegate.toml --input photo.jpg --dry-run",
)

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write the fixed model.")
]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        "--allow",
        metavar="A,B",
        help="Besides exact rewrites: rounding, for those that round differently, and interface, "
        "for those that change what the application passes or receives.",
    ),
]
Page = Annotated[
    Path | None, typer.Option("--page", metavar="FILE", help="Also save the outcome as an .html page.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Search and check, but write no model.")]


def fix(
    model: options.ModelPath,
    target: options.Target = None,
    output: Output = None,
    allow: Allow = None,
    dry_run: DryRun = False,
    inputs: options.Inputs = None,
    signature: options.Signature = None,
    seed: options.Seed = 0,
    mean: options.Mean = None,
    std: options.Std = None,
    resize: options.Resize = options.ResizeMode.STRETCH,
    bgr: options.Bgr = False,
    values: options.Values = options.ValueKind.AUTO,
    json: options.Json = False,
    page: Page = None,
) -> None:
    """Rewrite a model so that a delegate takes more of it, and check that it computes the same.

    The check runs both models on seeded and extreme inputs, and on any --input. If it fails, no model is
    written and the exit status is 1.
    """
    from tfemu.analysis.files import check_output, write_output
    from tfemu.analysis.fixing import fixing
    from tfemu.analysis.fixing.html import to_html
    from tfemu.cli.views.fix import print_result
    from tfemu.parsers.reader import read_model

    fixing.check_not_compiled(read_model(model))  # A wrong file matters more than a missing option.
    if target is None:
        raise InputError("name the delegate to fix the model for, such as --target gpu")
    if output is None and not dry_run:
        raise InputError("give --output FILE for the fixed model, or --dry-run")
    kept = options.input_paths(model, inputs, *options.target_paths(target))
    if output is not None:
        check_output(output, kept)
    if page is not None:
        if page.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--page takes a name that ends in .html, not {page}")
        if output is not None and page.resolve() == output.resolve():
            raise InputError("--page and --output name the same file")
        check_output(page, kept)
    with terminal.progress(f"Fixing {model.name}"):
        result = fixing.fix(
            model,
            target,
            allow or (),
            inputs=options.input_sources(inputs),
            signature=signature,
            preprocessing=options.preprocessing(mean, std, resize, bgr, values),
            seed=seed,
        )
    files = result.save(output, kept) if output and result.passed and not dry_run else []
    code = result.code(output or "fixed.tflite") if result.passed else None
    if page is not None:
        write_output(page, to_html(result, code), kept)
        files.append(page)
    if json:
        terminal.print_json(result.to_dict() | {"code": code, "files": [str(path) for path in files]})
    else:
        print_result(result, code)
        terminal.saved(files)
    if not result.passed:
        terminal.check_failed(f"{result.proof.failure}; {'no model' if page else 'nothing'} was written")
        raise typer.Exit(1)
