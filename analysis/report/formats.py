"""The report as a file."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tfemu.analysis.report import memory_wording, wording
from tfemu.analysis.report.colours import colour
from tfemu.analysis.report.dot import to_dot
from tfemu.analysis.report.header import to_header
from tfemu.analysis.report.html import to_html
from tfemu.analysis.report.result import OperatorOnTarget, Report, TargetReport
from tfemu.analysis.text import csv_text, json_text, markdown, markdown_table, site
from tfemu.errors import InputError

_CSV_COLUMNS = (
    "target subgraph index op output macs partition backend layers reasons warnings evidence module"
)


def to_json(report: Report) -> str:
    return json_text(report.to_dict())


def to_csv(report: Report) -> str:
    rows = (_csv_row(target, verdict) for target in report.targets for verdict in target.verdicts)
    return csv_text([_CSV_COLUMNS.split(), *rows])


def _csv_row(target: TargetReport, verdict: OperatorOnTarget) -> list[object]:
    facts = verdict.facts
    output = facts.outputs[0].name if facts.outputs else ""
    lists = ("; ".join(texts) for texts in (verdict.layers, verdict.reasons, verdict.warnings))
    place = verdict.partition, verdict.placement.backend
    return [
        target.name,
        facts.subgraph,
        facts.index,
        facts.op,
        output,
        facts.macs,
        *place,
        *lists,
        verdict.evidence.value,
        str(facts.module or ""),
    ]


def to_markdown(report: Report) -> str:
    blocks = [f"# {markdown(report.model)}"]
    blocks.append(markdown_table(wording.SUMMARY_COLUMNS, map(wording.summary_row, report.targets)))
    blocks += _list("## Warnings", report.warnings)
    for target in report.targets:
        blocks += _target_section(target)
    columns = ["#", "operator", *(target.name for target in report.targets), "layers", "why"]
    rows = (
        [
            site(facts.subgraph, facts.index),
            f"{facts.label} in {facts.module}" if facts.module else facts.label,
            *map(wording.place, verdicts),
            wording.layers(verdicts),
            "; ".join(wording.remarks(report, verdicts)),
        ]
        for facts, verdicts in report.side_by_side()
    )
    return "\n\n".join([*blocks, "## Operators", markdown_table(columns, rows)]) + "\n"


def _target_section(target: TargetReport) -> Iterator[str]:
    yield f"## {markdown(target.name)}"
    yield markdown(wording.provenance(target))
    yield from _list("### The real tool", wording.confirmation(target))
    yield from _list("### The device's log", [wording.log_entry(entry) for entry in target.log])
    yield from _list("### Failures", wording.failures(target))
    yield from _list("### Warnings", wording.warnings(target))
    yield from _list("### Memory", memory_wording.lines(target))
    if plot := memory_wording.text_plot(target):
        yield "\n".join(["```", *plot, "```"])
    fixes = [
        " ".join([f"{wording.fix_title(fix, target)}.", *(f"Why: {why}." for why in fix.reasons), *fix.hints])
        for fix in target.fixes
    ]
    yield from _list("### Fix first", fixes)
    if target.partitions:
        yield "### Partitions"
        yield markdown_table(wording.PARTITION_COLUMNS, wording.partition_rows(target))


def _list(heading: str, items: Sequence[str]) -> list[str]:
    return [heading, "\n".join(f"- {markdown(item)}" for item in items)] if items else []


def to_overlay(report: Report) -> str:
    """Return Model Explorer's custom node data. Its node ids are the operators' indices."""
    if len(report.targets) > 1:
        raise InputError(f"an overlay shows one target, not {len(report.targets)}; make one for each")
    graphs: dict[str, dict[str, Any]] = {name: {"results": {}} for name in report.subgraph_names}
    for verdict in report.targets[0].verdicts:
        value = ": ".join(filter(None, [wording.place(verdict), "; ".join(verdict.reasons)]))
        results = graphs[report.subgraph_names[verdict.facts.subgraph]]["results"]
        results.setdefault(str(verdict.facts.index), {"value": value, "bgColor": colour(verdict.partition)})
    return json_text(graphs)


RENDERERS: dict[str, Callable[[Report], str]] = {
    "json": to_json,
    "csv": to_csv,
    "markdown": to_markdown,
    "dot": to_dot,
    "overlay": to_overlay,
    "html": to_html,
    "header": to_header,
}
_ENDINGS = {
    ".overlay.json": "overlay",
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".dot": "dot",
    ".gv": "dot",
    ".html": "html",
    ".htm": "html",
    ".h": "header",
    ".hpp": "header",
}


def format_of(path: Path) -> str:
    for ending, name in _ENDINGS.items():
        if f".{path.name.lower()}".endswith(ending):
            return name
    raise InputError(f"cannot tell a format from the name {path}; end it with one of {', '.join(_ENDINGS)}")
