"""The report for Graphviz: layers inside compositions inside partitions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tfemu.analysis.report.colours import colour
from tfemu.analysis.report.result import OperatorOnTarget, Report, Step, TargetReport
from tfemu.analysis.text import dot_string, site

_OPERATORS_NAMED = 4
# Graphviz refuses a quoted string of more than 16 kB.
_LONGEST_LINE = 160
_MOST_LINES = 8


def to_dot(report: Report) -> str:
    lines = ['node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11];']
    lines.append("graph [fontname=Helvetica, labeljust=l, color=gray60];")
    for position, target in enumerate(report.targets):
        lines += _cluster(f"t{position}", target.name, _target(report, f"t{position}", target))
    return "\n".join(["digraph report {", *(f"  {line}" for line in lines), "}", ""])


def _target(report: Report, prefix: str, target: TargetReport) -> Iterator[str]:
    verdicts = defaultdict(list)
    for verdict in target.verdicts:
        verdicts[verdict.facts.subgraph].append(verdict)
    for number, steps in enumerate(target.steps):
        name = f"{prefix}_s{number}"
        body = _subgraph(name, steps, verdicts[number])
        title = f"subgraph {number}: {report.subgraph_names[number]}"
        yield from _cluster(name, title, body) if len(target.steps) > 1 else body


def _subgraph(prefix: str, steps: Sequence[Step], verdicts: Sequence[OperatorOnTarget]) -> Iterator[str]:
    # A layer that several operators share is drawn with the last of them, whose result it makes.
    nested: defaultdict[int | None, defaultdict[tuple[int, ...], list[str]]]
    nested = defaultdict(lambda: defaultdict(list))
    for position, step in enumerate(steps):
        nested[step.partition][step.operators[-1:]].append(f"{prefix}_{position} [{_look(step, verdicts)}];")
    for partition, compositions in nested.items():
        body: list[str] = []
        for owner, nodes in compositions.items():
            if owner and len(nodes) > 1:
                title = _name(verdicts[owner[0]])
                body += _cluster(f"{prefix}_op{owner[0]}", title, ["style=dashed;", *nodes])
            else:
                body += nodes
        yield from body if partition is None else _cluster(f"{prefix}_p{partition}", f"P{partition}", body)
    for position, step in enumerate(steps):
        yield from (f"{prefix}_{source} -> {prefix}_{position};" for source in step.sources)


def _look(step: Step, verdicts: Sequence[OperatorOnTarget]) -> str:
    if not step.operators:
        return f"label={_label(step.label, step.result)}, shape=ellipse, fillcolor=white"
    if step.partition is None:
        verdict = verdicts[step.operators[0]]
        text = (
            f"label={_label(f'{_name(verdict)} on the CPU', step.result)}, tooltip={_label(*verdict.reasons)}"
        )
    else:
        names = [_name(verdicts[index]) for index in step.operators[:_OPERATORS_NAMED]]
        more = ["..."] if len(step.operators) > _OPERATORS_NAMED else []
        text = f"label={_label(step.label, ', '.join(names + more), step.result)}"
    return f'{text}, fillcolor="{colour(step.partition)}"'


def _name(verdict: OperatorOnTarget) -> str:
    return f"{site(verdict.facts.subgraph, verdict.facts.index)} {verdict.facts.op}"


def _label(*lines: str) -> str:
    return dot_string(*(line[:_LONGEST_LINE] for line in lines[:_MOST_LINES]))


def _cluster(name: str, title: str, body: Iterable[str]) -> list[str]:
    return [f"subgraph cluster_{name} {{", f"  label={_label(title)};", *(f"  {line}" for line in body), "}"]
