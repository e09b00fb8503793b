"""A fix as one page that needs no other file."""

from itertools import groupby
from pathlib import Path

from tfemu.analysis.fixing import wording
from tfemu.analysis.fixing.result import FixResult
from tfemu.analysis.pages import render_page
from tfemu.analysis.report import wording as report_wording
from tfemu.analysis.report.colours import colour
from tfemu.analysis.report.result import TargetReport

_PAGE = Path(__file__).parent / "page" / "fix.html"


def to_html(result: FixResult, code: str | None) -> str:
    strips = {"before": _runs(result.before), "after": _runs(result.after)}
    return render_page(
        _PAGE, result=result, code=code, strips=strips, wording=wording, report_wording=report_wording
    )


def _runs(report: TargetReport) -> list[tuple[str, str, int]]:
    """Return the name, colour and length of each run of operators that share a place."""
    return [
        ("CPU" if partition is None else f"P{partition}", colour(partition), len(list(run)))
        for partition, run in groupby(verdict.partition for verdict in report.verdicts)
    ]
