"""A target's rules as Markdown, from the same objects that give the verdicts."""

from collections.abc import Iterable, Iterator

from tfemu.delegate.targets.rule import Rule
from tfemu.delegate.targets.target import RuleTable, Target, TargetBackend


def describe(target: Target) -> str:
    """Return a page that lists everything that the target checks."""
    blocks = [f"# {target.name}", f"{target.description}. {target.version}: {target.verification}."]
    blocks += _bullets("The whole model", _whole_model(target))
    for backend in target.backends:
        blocks += _backend(backend, named=len(target.backends) > 1)
    return "\n\n".join(blocks) + "\n"


def _whole_model(target: Target) -> Iterator[str]:
    rules = (*target.subgraph_rules, *target.model_rules, *target.prepare_rules)
    yield from dict.fromkeys(map(_sentence, rules))
    if not target.fallback:
        yield "There is no fallback: one refused operator stops the model."
    if target.max_delegated_partitions:
        yield f"`max_delegated_partitions` is {target.max_delegated_partitions}."
    if target.min_nodes_per_partition:
        yield f"`min_nodes_per_partition` is {target.min_nodes_per_partition}."


def _backend(backend: TargetBackend, named: bool) -> list[str]:
    blocks = [f"## {backend.name}"] if named else []
    blocks += _bullets("Every operator", map(_sentence, backend.common))
    blocks += _bullets("Warnings for every operator", map(_sentence, backend.common_warnings))
    blocks.append(_table("Rules", backend.operators))
    if warnings := {name: rules for name, rules in backend.warnings.items() if name in backend.operators}:
        blocks.append(_table("Warnings", warnings))
    return blocks


def _bullets(title: str, lines: Iterable[str]) -> list[str]:
    bullets = "\n".join(f"- {line}" for line in lines)
    return [f"{title}:", bullets] if bullets else []


def _table(heading: str, rules_of: RuleTable) -> str:
    """Operators with the same rules share a row."""
    rows: dict[str, list[str]] = {}
    for name in sorted(rules_of):
        cell = "<br>".join(dict.fromkeys(map(_sentence, rules_of[name]))) or "None."
        rows.setdefault(cell.replace("|", "\\|"), []).append(name)
    lines = [f"| {', '.join(names)} | {cell} |" for cell, names in rows.items()]
    return "\n".join([f"| Operators | {heading} |", "|---|---|", *lines])


def _sentence(rule: Rule) -> str:
    return f"{rule.text[0].upper()}{rule.text[1:]}."
