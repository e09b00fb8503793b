"""A data set's result as CSV, and as a page that needs no other file."""

import base64
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfemu.analysis.evaluation import tables
from tfemu.analysis.evaluation.evaluating import Evaluator
from tfemu.analysis.evaluation.examples import Example
from tfemu.analysis.evaluation.result import RATED, Evaluation, SampleResult
from tfemu.analysis.evaluation.tally import PROBLEMS_KEPT
from tfemu.analysis.pages import render_page
from tfemu.analysis.results.drawing import draw
from tfemu.analysis.results.findings import Mask, Recognition
from tfemu.analysis.text import csv_text
from tfemu.parsers.inputs.pictures import Picture, layout_of
from tfemu.parsers.model import Array

_PAGE = Path(__file__).parent / "page" / "dataset.html"
_LONGEST_SIDE = 480
_LARGEST_SOUND = 1 << 20
_SOUND_TYPES = {b"RIFF": "audio/wav", b"fLaC": "audio/flac", b"OggS": "audio/ogg"}


class Exhibit(NamedTuple):
    """One of the worst samples, with what can be seen or heard of it as data URIs."""

    result: SampleResult
    pictures: list[tuple[str, str]]
    sound: str


def to_csv(evaluation: Evaluation) -> str:
    """A row for every sample, also for those that could not be read."""
    count, rated = (2, RATED) if evaluation.against else (1, RATED[:1])
    header = ["sample", *("answer", "against_answer")[:count], "truth", *(f"{key}_rating" for key in rated)]
    rows = (
        [
            each.sample,
            *(each.answers or [""] * count),
            each.truth,
            *map(each.ratings.get, rated),
            *[each.error] * (count - 1),
            "; ".join(filter(None, [each.problem, each.unlabelled])),
        ]
        for each in evaluation.samples
    )
    return csv_text([[*header, *["error"] * (count - 1), "problem"], *rows])


def to_html(evaluation: Evaluation, evaluator: Evaluator, title: str) -> str:
    """The worst samples run again here, since a job keeps no outputs."""
    return render_page(
        _PAGE,
        title=title,
        evaluation=evaluation,
        summaries=list(filter(None, [tables.metrics(evaluation), tables.errors(evaluation)])),
        worst=tables.samples(evaluation, "Worst samples", evaluation.lowest),
        exhibits=[_exhibit(evaluator, each) for each in evaluation.lowest],
        further=list(filter(None, [tables.layers(evaluation), *tables.problems(evaluation, PROBLEMS_KEPT)])),
    )


def _exhibit(evaluator: Evaluator, result: SampleResult) -> Exhibit:
    item = next(evaluator.dataset.items(result.position))
    example, content = evaluator.job.prepare(item), item.content
    if isinstance(content, bytes) and content[:4] in _SOUND_TYPES and len(content) <= _LARGEST_SOUND:
        return Exhibit(result, [], _data_uri(_SOUND_TYPES[content[:4]], content))
    picture = example.picture or (_as_picture(example.arrays[0]) if len(example.arrays) == 1 else None)
    if picture is None:
        return Exhibit(result, [], "")
    small = _reduced(picture)
    whole = replace(small, window=(0, 0, *small.image.size))  # A true mask covers the whole picture.
    drawn = [
        (caption, draw(whole if is_true and isinstance(finding, Mask) else small, [finding], "JPEG"))
        for caption, finding, is_true in _findings(evaluator, example, result)
        if finding
    ]
    shown = drawn or [("", draw(small, [], "JPEG"))]
    return Exhibit(result, [(caption, _data_uri("image/jpeg", data)) for caption, data in shown], "")


def _findings(
    evaluator: Evaluator, example: Example, result: SampleResult
) -> Iterator[tuple[str, Recognition | None, bool]]:
    job = evaluator.job
    for side, outputs in zip(job.sides, next(job.run([example])), strict=True):
        if not isinstance(outputs, str):
            yield side.name, job.task.finding(job.task.read(job.real(side, outputs), example)), False
    if "side" in result.ratings:
        yield "the labels", job.task.true_finding(example), True


def _as_picture(array: Array) -> Picture | None:
    """Show an input that is shaped like a picture, with its range of values stretched from black to white."""
    layout = layout_of(array.shape)
    if layout is None or array.ndim != 4 or array.dtype.kind not in "iuf":
        return None
    values = np.nan_to_num(array[0].transpose(1, 2, 0) if layout.channels_first else array[0]).astype(float)
    pixels = ((values - values.min()) / (np.ptp(values) or 1) * 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if layout.channels == 1 else pixels[..., :3])
    return Picture(image, (0, 0, *image.size))


def _reduced(picture: Picture) -> Picture:
    image = picture.image.convert("RGB")
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    (left, top, right, bottom), zoom = picture.window, image.width / picture.image.width
    return Picture(image, (left * zoom, top * zoom, right * zoom, bottom * zoom))


def _data_uri(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
