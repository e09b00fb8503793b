"""`tfemu diff`: what has changed between two models."""

from pathlib import Path
from typing import Annotated

import typer

from tfemu.cli import options, terminal

EXAMPLES = options.examples(
    "tfemu diff old.tflite new.tflite", "tfemu diff old.tflite new.tflite --target tflite-micro,ethos-u55"
)


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The earlier model.", show_default=False)],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The later one.", show_default=False)],
    targets: options.Targets = None,
    json: options.Json = False,
) -> None:
    """Show what has changed in operators, size, MACs and memory, and in the placement on each target."""
    from tfemu.analysis.difference import difference
    from tfemu.cli.views.difference import print_difference

    found = difference(old, new, targets)
    if json:
        terminal.print_json(found)
    else:
        print_difference(found, old.name, new.name)
