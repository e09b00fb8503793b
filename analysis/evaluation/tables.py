"""A data set's result as tables of text, for the terminal and the page."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfemu.analysis.evaluation.result import Evaluation, SampleResult
from tfemu.analysis.text import site

_PERCENT, _PLAIN, _DECIBELS = "{:.2%}", "{:.4f}", "{:.1f} dB"
_FIGURES = {
    "top1": ("top-1", _PERCENT),
    "top5": ("top-5", _PERCENT),
    "map": ("mAP", _PLAIN),
    "map50": ("mAP50", _PLAIN),
    "map75": ("mAP75", _PLAIN),
    "map_small": ("small", _PLAIN),
    "map_medium": ("medium", _PLAIN),
    "map_large": ("large", _PLAIN),
    "recall": ("recall", _PLAIN),
    "miou": ("mIoU", _PLAIN),
    "pixel_accuracy": ("pixel accuracy", _PERCENT),
    "cosine": ("mean cosine", _PLAIN),
    "lowest_cosine": ("lowest cosine", _PLAIN),
    "same_neighbour": ("same nearest neighbour", _PERCENT),
    "snr_db": ("mean SNR", _DECIBELS),
    "lowest_snr_db": ("lowest SNR", _DECIBELS),
    "si_sdr_db": ("mean SI-SDR", _DECIBELS),
}


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: list[list[str]]
    right: Sequence[int] = ()


def metrics(evaluation: Evaluation) -> Table | None:
    if not evaluation.metrics:
        return None
    keys = list(next(iter(evaluation.metrics.values())))
    pairs = {
        "side": (evaluation.side, "the labels"),
        "against": (evaluation.against or "", "the labels"),
        "agreement": (evaluation.side, evaluation.against or ""),
    }
    rows = [
        [
            *pairs[rated],
            *("" if figures[key] is None else _FIGURES[key][1].format(figures[key]) for key in keys),
        ]
        for rated, figures in evaluation.metrics.items()
    ]
    title = evaluation.task.name.capitalize()
    return Table(
        title, ["side", "held against", *(_FIGURES[key][0] for key in keys)], rows, range(2, 2 + len(keys))
    )


def errors(evaluation: Evaluation) -> Table | None:
    """The distance between two lists of boxes, or two class numbers, means nothing."""
    percentiles = evaluation.tally.percentiles()
    if not (evaluation.against and percentiles) or evaluation.task.name in ("detection", "segmentation"):
        return None
    row = [f"{value:.3g}" for value in percentiles.values()]
    return Table("Largest output error of a sample, in real units", list(percentiles), [row], range(len(row)))


def layers(evaluation: Evaluation, most: int | None = None) -> Table | None:
    def decibels(value: float | None) -> str:
        return "" if value is None else _DECIBELS.format(value)

    rows = [
        [
            site(row["subgraph"], row["index"]),
            row["op"],
            decibels(row["local_sqnr_db"]),
            f"{row['max_abs']:.3g}",
            decibels(row["accumulated_sqnr_db"]),
            "suspect" if row["suspect"] else "",
        ]
        for row in evaluation.layers[:most]
    ]
    columns = "#", "operator", "local SQNR", "max error", "accumulated SQNR", ""
    return (
        Table("Operators that add the most error, over all samples", columns, rows, (0, 2, 3, 4))
        if rows
        else None
    )


def samples(evaluation: Evaluation, title: str, chosen: Sequence[SampleResult]) -> Table | None:
    """Columns that are empty throughout are left out."""
    if not chosen:
        return None
    key, shows_error = evaluation.rated_by, errors(evaluation) is not None
    columns = {
        "sample": [each.sample for each in chosen],
        evaluation.task.rating: [
            f"{each.ratings[key]:.4g}" if key in each.ratings else "" for each in chosen
        ],
        "error": [f"{each.error:.3g}" if shows_error else "" for each in chosen],
        "answer": [each.answers[0] for each in chosen],
        "against": ["".join(each.answers[1:]) for each in chosen],
        "truth": [each.truth for each in chosen],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    right = [at for at, name in enumerate(filled) if name in (evaluation.task.rating, "error")]
    return Table(title, list(filled), [list(row) for row in zip(*filled.values(), strict=True)], right)


def problems(evaluation: Evaluation, most: int) -> Iterator[Table]:
    tally, unlabelled = evaluation.tally, evaluation.unlabelled
    for title, count, listed in (
        ("Without a label", len(unlabelled), unlabelled),
        ("Unreadable", tally.unreadable_count, tally.unreadable),
        ("Failed", tally.failed_count, tally.failed),
    ):
        if rows := [[each["sample"], each["reason"]] for each in listed[:most]]:
            more = "; --output FILE.csv lists them all" if count > len(rows) else ""
            yield Table(f"{title}: {count:,}{more}", ("sample", "reason"), rows)
