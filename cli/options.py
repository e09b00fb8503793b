"""The arguments that commands share, and their conversion to the library's terms."""

from __future__ import annotations

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfemu.errors import InputError

if TYPE_CHECKING:
    from tfemu.parsers.inputs import Preprocessing

DEFAULT_BACKENDS = "jit,numpy"


class ResizeMode(StrEnum):
    STRETCH = "stretch"
    CROP = "crop"
    PAD = "pad"


class ValueKind(StrEnum):
    AUTO = "auto"
    REAL = "real"
    STORED = "stored"


class TaskName(StrEnum):
    CLASSIFICATION = "classification"
    DETECTION = "detection"
    SEGMENTATION = "segmentation"
    EMBEDDING = "embedding"
    SOUND = "sound"
    VALUES = "values"


class PoolMode(StrEnum):
    MEAN = "mean"
    MAX = "max"
    LAST = "last"


class FallbackMode(StrEnum):
    AUTO = "auto"
    NONE = "none"


ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="A .tflite file, or a bundle, zip or C file that holds one (FILE:NAME chooses among several).",
        show_default=False,
    ),
]
ModelPaths = Annotated[
    list[Path],
    typer.Argument(
        metavar="MODEL...",
        help="A .tflite file, or a bundle, zip or C file that holds one. Several, or a folder, give a table.",
        show_default=False,
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="How many processes work at once. The default is one a core."),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        "-t",
        metavar="A,B",
        help="Delegates such as armnn, xnnpack, gpu, ethos-u55 or tflite-micro, TOML files, or all. "
        "Without it, the report is on tfemu's own kernels.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A picture, WAV, .npy, .npz, CSV, text or raw file. Repeat it for a model with several inputs. "
        "Without it, inputs are random.",
    ),
]
Seed = Annotated[int, typer.Option("--seed", min=0, metavar="N", help="The seed of random inputs.")]
Signature = Annotated[str | None, typer.Option(metavar="KEY", help="The signature to run.")]
Target = Annotated[
    str | None,
    typer.Option(
        "--target",
        "-t",
        metavar="NAME",
        help="The delegate to emulate, such as armnn or xnnpack, or a TOML file.",
    ),
]
ForceCpu = Annotated[
    list[str] | None,
    typer.Option(
        "--force-cpu",
        metavar="A,B",
        help="Operators to keep off the delegate: 7, 3-5, 1:3-5 (in subgraph 1) or a name such as SOFTMAX.",
    ),
]
Precision = Annotated[
    str | None,
    typer.Option(
        "--precision",
        metavar="KIND",
        help="fp32, or fp16[:accumulator=fp32|fp16][:overflow=inf|saturate], in place of the target's own.",
    ),
]
Backends = Annotated[
    str, typer.Option("--backends", metavar="A,B", help="The backends to try for each layer, in order.")
]
Fallback = Annotated[
    FallbackMode,
    typer.Option(
        "--fallback", case_sensitive=False, help="With none, fail in place of handing operators to LiteRT."
    ),
]
Threads = Annotated[
    int | None, typer.Option("--threads", min=1, metavar="N", help="How many threads to use.")
]
EveryOperator = Annotated[bool, typer.Option("--all", help="List every operator.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Labels = Annotated[
    Path | None, typer.Option("--labels", metavar="FILE", help="Class names, in place of the model's own.")
]
Threshold = Annotated[
    float,
    typer.Option(min=0, max=1, metavar="SCORE", help="The lowest score of a box or a foreground pixel."),
]
Dataset = Annotated[
    Path | None,
    typer.Option("--dataset", metavar="PATH", help="A folder of samples, or an .npy or .npz batch."),
]
Truth = Annotated[
    Path | None,
    typer.Option(
        "--classes",
        "--truth",
        metavar="PATH",
        help="The data set's right answers: a file of classes, COCO JSON, or a folder of YOLO labels, "
        "masks or clean sounds.",
    ),
]
Task = Annotated[
    TaskName | None,
    typer.Option(
        "--task", case_sensitive=False, help="How to judge a data set. By default, the outputs decide."
    ),
]
Features = Annotated[
    Path | None,
    typer.Option(
        "--features", metavar="MODEL", help="A model that turns each frame of a sound into features."
    ),
]
Hop = Annotated[
    float | None,
    typer.Option(
        "--hop", min=0.001, max=1e9, metavar="MS", help="The time from one frame of a sound to the next."
    ),
]
SampleRate = Annotated[
    int | None,
    typer.Option("--sample-rate", min=1, metavar="HZ", help="The rate at which the model takes sound."),
]
Pool = Annotated[
    PoolMode | None,
    typer.Option(
        "--pool", case_sensitive=False, help="How the scores of a sound's frames become the clip's."
    ),
]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run a data set on this Dask cluster.")
]
Resume = Annotated[
    Path | None,
    typer.Option("--resume", metavar="FILE", help="Keep a data set's progress here, in place of the cache."),
]
Mean = Annotated[
    str | None,
    typer.Option("--mean", metavar="M[,M,M]", help="A pixel from 0 to 255 becomes (pixel - mean) / std."),
]
Std = Annotated[str | None, typer.Option("--std", metavar="S[,S,S]", help="See --mean.")]
Resize = Annotated[
    ResizeMode,
    typer.Option("--resize", case_sensitive=False, help="How to fit a picture of other proportions."),
]
Bgr = Annotated[bool, typer.Option("--bgr", help="Give a picture's channels as blue, green, red.")]
Values = Annotated[
    ValueKind,
    typer.Option(
        "--values",
        case_sensitive=False,
        help="Whether numbers for a quantised input are real values or its stored integers. "
        "By default, only integers are taken as stored.",
    ),
]


def examples(*commands: str) -> str:
    """Return an epilog for `--help`. The backspace marks a paragraph that is not to be rewrapped."""
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


def comma_separated(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^,\s]+", text))


def input_sources(texts: list[str] | None) -> list[Path] | dict[str, Path] | None:
    """Turn the `--input` arguments into paths, in order or by name."""
    if not texts:
        return None
    named: dict[str, Path] = {}
    ordered = []
    for text in texts:
        name, equals, file = text.partition("=")
        if not equals or Path(text).exists():
            ordered.append(Path(text))
        elif name in named:
            raise InputError(f"--input names {name!r} twice")
        else:
            named[name] = Path(file).expanduser()  # Not every shell expands ~ after an equals sign.
    if named and ordered:
        raise InputError(f"give every --input a name, or none: {ordered[0]} has no name")
    return named or ordered


def input_paths(model: Path, texts: list[str] | None, *others: Path | None) -> list[Path]:
    """Return the files that a command reads, and so must not write over."""
    from tfemu.parsers.containers.origin import split_name

    sources = input_sources(texts) or []
    return [
        split_name(model)[0],
        *(sources.values() if isinstance(sources, dict) else sources),
        *filter(None, others),
    ]


def target_paths(*texts: str | None) -> list[Path]:
    """Return what may be files among the targets and sides, which a command reads too."""
    parts = (part for text in texts if text for part in (text, text.partition(":")[2], *text.split(",")))
    return [Path(part) for part in parts if os.path.isfile(part)]  # noqa: PTH113 (a long name is no error)


def preprocessing(
    mean: str | None, std: str | None, resize: ResizeMode, bgr: bool, values: ValueKind
) -> Preprocessing:
    from tfemu.parsers.inputs import Preprocessing

    return Preprocessing(_numbers("--mean", mean), _numbers("--std", std), resize.value, bgr, values.value)


def _numbers(flag: str, text: str | None) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in comma_separated(text or ""))
    except ValueError:
        raise InputError(f"{flag} takes numbers with commas between them, not {text!r}") from None
