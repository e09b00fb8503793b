"""`tfemu inspect`: what is in a model."""

from pathlib import Path
from typing import Annotated

import typer

from tfemu.cli import batch, options, terminal

EXAMPLES = options.examples(
    "tfemu inspect model.tflite", "tfemu inspect model.tflite --json", "tfemu inspect app.apk"
)


Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Save a table of the models as .json, .csv, .md or .xml."
    ),
]


def inspect(
    models: options.ModelPaths,
    json: options.Json = False,
    outputs: Outputs = None,
    workers: options.Workers = None,
) -> None:
    """Show a model's inputs, outputs, signatures, operators and metadata, and list the models in a bundle."""
    from tfemu.analysis.contents import list_contents
    from tfemu.analysis.summary import summarize
    from tfemu.cli.views.contents import print_contents
    from tfemu.cli.views.summary import print_summary
    from tfemu.parsers.containers.origin import SeveralModels
    from tfemu.parsers.reader import read_model

    if outputs or batch.is_wanted(models, outputs):
        from tfemu.analysis.batch.tasks import INSPECT_COLUMNS, inspect_one

        printed = ".json" if json else None
        batch.run(
            "inspect", INSPECT_COLUMNS, inspect_one, models, outputs=outputs, printed=printed, workers=workers
        )
    (model,) = models
    try:
        summary = summarize(read_model(model))
    except SeveralModels:
        summary = None
    contents = list_contents(model)
    if json:
        terminal.print_json((summary or {"schema": 1}) | {"container": contents})
        return
    if summary:
        print_summary(summary, model.name)
    if contents:
        print_contents(contents, model.name)
