"""`tfemu dump-code`: the C that prints a dump on a device."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tfemu.cli import options, terminal

EXAMPLES = options.examples(
    "tfemu dump-code model.tflite --output tfemu_dump.h", "tfemu compare model.tflite --dump serial.log"
)

Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save it as a header.")]


def dump_code(model: options.ModelPath, output: Output = None) -> None:
    """Write a C header that prints the model's tensors on a serial port, for `compare --dump`."""
    from tfemu.analysis.comparison.dump_code import dump_code
    from tfemu.analysis.files import write_output
    from tfemu.parsers.reader import read_model
    from tfemu.runtime.inference import infer_shapes

    code = dump_code(infer_shapes(read_model(model)))
    if output:
        write_output(output, code, options.input_paths(model, None))
        terminal.saved([output])
    else:
        sys.stdout.write(code)
