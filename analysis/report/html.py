"""The report as one page that needs no other file. The script puts a model's text only in text nodes."""

from pathlib import Path
from typing import Any

from tfemu.analysis.pages import render_page
from tfemu.analysis.report import colours, memory_wording, wording
from tfemu.analysis.report.result import Report
from tfemu.analysis.text import printable, site

_PAGE = Path(__file__).parent / "page"


def to_html(report: Report) -> str:
    return render_page(
        _PAGE / "report.html",
        ("layout.js", "graph.js", "report.js"),
        report=report,
        wording=wording,
        memory_wording=memory_wording,
        site=site,
        data=_data(report),
    )


def _data(report: Report) -> dict[str, Any]:
    operators = [
        {
            "id": site(facts.subgraph, facts.index),
            "subgraph": facts.subgraph,
            "op": printable(facts.op),
            "macs": wording.quantity(facts.macs) if facts.macs else "",
            "outputs": [[str(output), printable(output.name)] for output in facts.outputs],
            "after": [position - facts.index + index for index in facts.after],
            "verdicts": [
                {
                    "place": wording.place(verdict),
                    "partition": verdict.partition,
                    "stranded": verdict.placement.stranded is not None,
                    "layers": verdict.layers,
                    "reasons": [printable(reason) for reason in verdict.reasons],
                    "hints": [printable(each.hint) for each in verdict.placement.failed if each.hint],
                    "warnings": [printable(warning) for warning in verdict.warnings],
                }
                for verdict in verdicts
            ],
        }
        for position, (facts, verdicts) in enumerate(report.side_by_side())
    ]
    return {"operators": operators, "colours": {"cpu": colours.CPU, "partitions": colours.PARTITIONS}}
