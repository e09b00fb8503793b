"""A batch as a file."""

from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from tfemu.analysis.batch.running import Batch
from tfemu.analysis.text import csv_text, json_text, markdown, markdown_table, printable
from tfemu.errors import InputError


def to_json(batch: Batch) -> str:
    return json_text(batch.to_dict())


def to_csv(batch: Batch) -> str:
    faults = {name: each.error or "; ".join(each.failed) for name, each in batch.outcomes.items()}
    return csv_text([["model", *batch.columns, "faults"], *([*row, faults[row[0]]] for row in batch.table())])


def to_markdown(batch: Batch) -> str:
    faults = "".join(
        f"\n- {markdown(name)}: {markdown(fault)}"
        for name, each in batch.outcomes.items()
        for fault in ([each.error] if each.error else each.failed)
    )
    return markdown_table(["model", *batch.columns], batch.table()) + "\n" + faults + "\n" * bool(faults)


def to_junit(batch: Batch) -> str:
    """A model is a test case. XML cannot hold control characters even when they are escaped."""
    outcomes, name = batch.outcomes.values(), f"tfemu {batch.command}"
    counts = {
        "tests": len(outcomes),
        "failures": sum(bool(each.failed) for each in outcomes),
        "errors": sum(bool(each.error) for each in outcomes),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {key: str(n) for key, n in counts.items()}, name=name)
    for model, each in batch.outcomes.items():
        case = ElementTree.SubElement(
            suite, "testcase", classname=name, name=printable(model), time=f"{each.seconds:.3f}"
        )
        if faults := [printable(text) for text in ([each.error] if each.error else each.failed)]:
            ElementTree.SubElement(
                case, "error" if each.error else "failure", message=faults[0]
            ).text = "\n".join(faults)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


RENDERERS: dict[str, Callable[[Batch], str]] = {
    ".json": to_json,
    ".csv": to_csv,
    ".md": to_markdown,
    ".xml": to_junit,
}


def renderer_for(path: Path) -> Callable[[Batch], str]:
    if path.suffix.lower() not in RENDERERS:
        raise InputError(f"cannot write {path}: a table of models can be saved as {', '.join(RENDERERS)}")
    return RENDERERS[path.suffix.lower()]
