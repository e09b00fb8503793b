"""The `tfemu` command. Command modules import the rest of tfemu inside their functions, so help is quick."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from tfemu.cli import (
    bench,
    compare,
    demo,
    diff,
    dump_code,
    fix,
    fp16,
    inspect,
    ops,
    quantize,
    reduce,
    report,
    run,
    terminal,
)
from tfemu.cli.options import examples
from tfemu.errors import Error

COULD_NOT_CHECK = 2
READER_GONE = 141  # What a shell gives for a command that SIGPIPE ends.

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,  # Rich's help pages take as long to import as all the rest.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=examples(
        "tfemu demo",
        "tfemu run model.tflite --input photo.jpg",
        "tfemu report model.tflite --target armnn",
        "tfemu compare model.tflite",
    ),
)
_COMMANDS: list[tuple[Callable[..., None], str, str]] = [
    (demo.demo, demo.EXAMPLES, "Try tfemu on the model that comes with it."),
    (inspect.inspect, inspect.EXAMPLES, "Show what a model holds."),
    (run.run, run.EXAMPLES, "Run a model on your files, or on random inputs."),
    (report.report, report.EXAMPLES, "Show what a delegate would take, and why not the rest."),
    (fix.fix, fix.EXAMPLES, "Rewrite a model so that a delegate takes more of it."),
    (diff.diff, diff.EXAMPLES, "Show what has changed between two models."),
    (compare.compare, compare.EXAMPLES, "Find the operator where two sides part."),
    (dump_code.dump_code, dump_code.EXAMPLES, "Write C that prints a device's tensors for compare."),
    (reduce.reduce, reduce.EXAMPLES, "Shrink a failing model to the least that still fails."),
    (fp16.fp16, fp16.EXAMPLES, "Show where float16 would overflow or lose too much."),
    (quantize.quantize, quantize.EXAMPLES, "Quantise a model, keeping in more bits what accuracy needs."),
    (bench.bench, bench.EXAMPLES, "Time models beside LiteRT."),
    (ops.ops, ops.EXAMPLES, "List the operators that tfemu runs."),
]
for _command, _examples, _summary in _COMMANDS:
    app.command(epilog=_examples, short_help=_summary)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        from tfemu.runtime.fallback.releases import describe_oracle

        print(f"tfemu {version('tfemu')}")
        print(describe_oracle(), file=sys.stderr)
        raise typer.Exit


@app.callback()
def _tfemu(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Emulate a TensorFlow Lite delegate: run a model, see what would be delegated, and check its numbers.

    The exit status is 0 if all is well, 1 if a check failed, and 2 if it could not be made.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. With TFEMU_DEBUG set, show tracebacks and LiteRT's log."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.environ.get("TFEMU_DEBUG"):
        app(arguments, prog_name="tfemu")
    try:
        with terminal.native_logs_hidden(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: terminal.warn(str(message))
            _run(arguments)
    except Exception as error:
        terminal.print_error(_explain(error))
        sys.exit(COULD_NOT_CHECK)


def _run(arguments: Sequence[str] | None) -> None:
    """Typer and Rich exit with 1 when a pipe closes, as under `| head`, and that says that a check failed."""
    try:
        try:
            app(arguments, prog_name="tfemu")
        finally:
            sys.stdout.flush()
    except (SystemExit, OSError) as stop:
        if not any(map(_is_closed_pipe, (stop, stop.__context__))):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        sys.exit(READER_GONE)


def _is_closed_pipe(error: BaseException | None) -> bool:
    """Windows calls it an invalid argument."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (is_invalid and sys.platform == "win32")


def _explain(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    # Python's own exit status for this would be 1, which says that a check failed.
    return f"a bug in tfemu: {type(error).__name__}: {error} (set TFEMU_DEBUG=1 for the traceback)"
