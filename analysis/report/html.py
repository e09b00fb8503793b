"""The report as one page that needs no other file. The script puts a model's text only in text nodes."""

from pathlib import Path
from typing import Any

from tfemu.analysis.folding import Fold, Row, fold
from tfemu.analysis.pages import render_page
from tfemu.analysis.report import colours, memory_wording, wording
from tfemu.analysis.report.result import OperatorOnTarget, Report
from tfemu.analysis.text import counted, printable, site

_PAGE = Path(__file__).parent / "page" / "report.html"
_SCRIPTS = (
    "model.js",
    "address.js",
    "layout.js",
    "camera.js",
    "graph.js",
    "table.js",
    "details.js",
    "report.js",
)


def to_html(report: Report) -> str:
    data = {
        "targets": [target.name for target in report.targets],
        "subgraphs": _subgraphs(report),
        "operators": _operators(report),
        "folds": _folds(report),
        "colours": {"cpu": colours.CPU, "partitions": colours.PARTITIONS},
    }
    return render_page(
        _PAGE,
        _SCRIPTS,
        report=report,
        wording=wording,
        memory_wording=memory_wording,
        site=site,
        data=_printable(data),
    )


def _folds(report: Report) -> list[dict[str, Any]]:
    """A fold opens with a click, so the page folds more than the terminal: all that adds no new verdict."""
    rows = [
        Row(facts.subgraph, facts.module, wording.gist(facts, verdicts))
        for facts, verdicts in report.side_by_side()
    ]
    return [
        {
            "title": f"{each.name}{each.numbers}: like [{each.like}], {counted(each.rows, 'operator')}",
            "name": each.name,
            "numbers": each.numbers,
            "members": sorted(each.positions),
        }
        for each in fold(rows, loosely=True)
        if isinstance(each, Fold)
    ]


def _subgraphs(report: Report) -> list[dict[str, Any]]:
    return [
        {"name": name, "signatures": each.signatures, "tensors": [vars(tensor) for tensor in each.tensors]}
        for name, each in zip(report.subgraph_names, report.outline, strict=True)
    ]


def _operators(report: Report) -> list[dict[str, Any]]:
    return [
        {
            "id": site(facts.subgraph, facts.index),
            "subgraph": facts.subgraph,
            "op": facts.op,
            "composite": facts.composite or "",
            "module": str(facts.module or ""),
            "macs": wording.quantity(facts.macs) if facts.macs else "",
            "after": [position - facts.index + index for index in facts.after],
            "verdicts": [_verdict(verdict) for verdict in verdicts],
            **vars(report.outline[facts.subgraph].operators[facts.index]),
        }
        for position, (facts, verdicts) in enumerate(report.side_by_side())
    ]


def _verdict(verdict: OperatorOnTarget) -> dict[str, Any]:
    placement = verdict.placement
    if verdict.partition is not None:
        status, place = "delegated", wording.place(verdict)
    elif placement.failed:
        status, place = "refused", "CPU: refused"
    else:
        status, place = "stranded", "CPU: forced" if placement.forced else "CPU: stranded"
    return {
        "status": status,
        "place": place,
        "partition": verdict.partition,
        "layers": verdict.layers,
        "reasons": verdict.reasons,
        "hints": list(dict.fromkeys(each.hint for each in placement.failed if each.hint)),
        "warnings": verdict.warnings,
        "evidence": verdict.evidence.meaning,
    }


def _printable(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _printable(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_printable(item) for item in data]
    return printable(data) if isinstance(data, str) else data
