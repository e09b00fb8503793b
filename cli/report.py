"""`tfemu report`: which operators a delegate would take, and why not the others."""

from __future__ import annotations

import re
import sys
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import typer

from tfemu.cli import batch, options, terminal
from tfemu.errors import InputError

EXAMPLES = options.examples(
    "tfemu report model.tflite --target armnn,xnnpack,gpu,ethos-u55",
    "tfemu report model.tflite --target gpu --output report.html",
    "tfemu report model.tflite --target armnn --force-cpu SOFTMAX,3-5",
    "tfemu report model.tflite --target tflite-micro:kernels=cmsis-nn --max-arena 64KiB -o ops.h",
    "tfemu report models/ --target ethos-u55 --baseline old.json --output junit.xml",
    "tfemu report model.tflite --target my-npu.toml --min-delegated 90% --baseline old.json",
)


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    DOT = "dot"
    OVERLAY = "overlay"
    HTML = "html"
    HEADER = "header"


_TABLE_FORMATS = {Format.TEXT: None, Format.JSON: ".json", Format.CSV: ".csv", Format.MARKDOWN: ".md"}


Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Save the report as .html, .json, .csv, .md, .dot or .overlay.json, or as a .h for Micro. "
        "For several models: .json, .csv, .md, or .xml for JUnit. May be repeated.",
    ),
]
Shown = Annotated[Format, typer.Option("--format", case_sensitive=False, help="What to print.")]
Summary = Annotated[bool, typer.Option("--summary", help="Leave the list of operators out of the text.")]
KeptPartitions = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Delegate only the N largest partitions; 0 is all.")
]
LeastNodes = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Leave partitions of fewer operators on the CPU.")
]
MinDelegated = Annotated[
    str | None,
    typer.Option(metavar="SHARE", help="Fail if fewer of the operators are delegated, such as 90% or 0.9."),
]
MaxPartitions = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Fail if there are more delegated partitions.")
]
MaxArena = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE", help="Fail if TFLite Micro's arena is larger, such as 65536, 64kB or 64KiB."
    ),
]
MaxFlash = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Fail if the file that the device stores is larger.")
]
Baseline = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Fail if anything is worse than in this JSON report.")
]

Log = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A device's or a compiler's own log. Fail if it differs from the prediction."
    ),
]
Confirm = Annotated[
    bool,
    typer.Option("--confirm", help="Also ask each real tool that is installed, and fail if it disagrees."),
]


def report(
    models: options.ModelPaths,
    targets: options.Targets = None,
    outputs: Outputs = None,
    shown: Shown = Format.TEXT,
    json: options.Json = False,
    summary: Summary = False,
    every_operator: options.EveryOperator = False,
    force_cpu: options.ForceCpu = None,
    max_delegated_partitions: KeptPartitions = None,
    min_nodes_per_partition: LeastNodes = None,
    min_delegated: MinDelegated = None,
    max_partitions: MaxPartitions = None,
    max_arena: MaxArena = None,
    max_flash: MaxFlash = None,
    baseline: Baseline = None,
    confirm: Confirm = False,
    log: Log = None,
    workers: options.Workers = None,
) -> None:
    """Show which operators a delegate would take, why it refuses the others, and what to fix first."""
    from tfemu.analysis.files import check_output, write_output
    from tfemu.analysis.report import build
    from tfemu.analysis.report.checks import failed_checks, read_baseline, read_baselines
    from tfemu.analysis.report.formats import RENDERERS, format_of
    from tfemu.cli.views.report import print_report, print_summary

    if json and shown not in (Format.TEXT, Format.JSON):
        raise InputError(f"--json and --format {shown} cannot both be printed; save one with --output")
    shown = Format.JSON if json else shown
    least = None if min_delegated is None else _share(min_delegated)
    limits: dict[str, Any] = {
        "min_delegated": least,
        "max_partitions": max_partitions,
        "max_arena": _size("--max-arena", max_arena),
        "max_flash": _size("--max-flash", max_flash),
    }
    choices: dict[str, Any] = {
        "targets": targets,
        "force_cpu": force_cpu or (),
        "max_delegated_partitions": max_delegated_partitions,
        "min_nodes_per_partition": min_nodes_per_partition,
        "confirm": confirm,
    }
    sources = options.input_paths(models[0], None, baseline, log, *options.target_paths(*targets or ()))
    if batch.is_wanted(models, outputs):
        from tfemu.analysis.batch.tasks import ReportOne
        from tfemu.analysis.report.wording import SUMMARY_COLUMNS

        if log:
            raise InputError("--log goes with one model")
        if shown not in _TABLE_FORMATS:
            raise InputError(f"--format {shown} shows one model, not a table of them")
        build.find_targets(targets)  # A mistake here would otherwise be every model's error.
        baselines = read_baselines(baseline) if baseline else None
        if baseline and len(models) == 1 and not models[0].is_dir():
            baselines = {models[0].name: read_baseline(baseline, models[0].name)}
        batch.run(
            "report",
            SUMMARY_COLUMNS,
            ReportOne(choices, limits, baselines),
            models,
            outputs=outputs,
            printed=_TABLE_FORMATS[shown],
            workers=workers,
            sources=sources,
            expected=baselines or (),
        )
    earlier = read_baseline(baseline, models[0].name) if baseline else None
    for path in outputs or ():
        check_output(path, sources)
    formats = {path: format_of(path) for path in outputs or ()}

    if log:
        from tfemu.analysis.device_logs.matching import read_device_log, target_of, with_log

        statements = read_device_log(log)
        choices["targets"] = targets or target_of(statements)
        result = with_log(build.report(models[0], **choices), statements)
    else:
        result = build.report(models[0], **choices)
    failed = failed_checks(result, baseline=earlier, **limits)
    for path, content in [(path, RENDERERS[name](result)) for path, name in formats.items()]:
        write_output(path, content, sources)
    if shown == Format.TEXT:
        if "all" in options.comma_separated(",".join(targets or ()).lower()) and not every_operator:
            print_summary(result)
            terminal.saved(formats)
        else:
            print_report(
                result, with_operators=not summary, saved=list(formats), every_operator=every_operator
            )
    else:
        sys.stdout.write(RENDERERS[shown](result))
    for message in failed:
        terminal.check_failed(message)
    if failed:
        raise typer.Exit(1)


def _share(text: str) -> Fraction:
    """Read 90%, 90 and 0.9 alike, and exactly, so that 9 of 10 is enough."""
    number = text.strip().removesuffix("%")
    try:
        share = Fraction(str(float(number)))
    except ValueError:
        share = Fraction(-1)
    if share > 1 or "%" in text:
        share /= 100
    if not 0 <= share <= 1:
        raise InputError(f"--min-delegated takes a share from 0 to 100%, such as 90% or 0.9, not {text!r}")
    return share


def _size(flag: str, text: str | None) -> int | None:
    """kB and MB are decimal, as in the report. KiB and MiB are binary, as are a linker script's K and M."""
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?(?:([km])(ib|b|)|b?)", text.strip().lower(), re.ASCII)
    if not found:
        raise InputError(f"{flag} takes a size such as 65536, 64kB or 64KiB, not {text!r}")
    number, prefix, unit = found.groups("")
    return int(Fraction(number) * (1000 if unit == "b" else 1024) ** ("", "k", "m").index(prefix))
