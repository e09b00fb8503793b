"""What a model holds, on the terminal."""

from typing import Any

from tfemu.analysis.text import counted, tensor_type
from tfemu.cli import terminal

_SIDES = ("inputs", "outputs")


def print_summary(summary: dict[str, Any], file_name: str) -> None:
    terminal.say(f"{file_name}: {_totals(summary)}", "bold")
    _print_ports("Inputs", summary["inputs"])
    _print_ports("Outputs", summary["outputs"])
    for signature in summary["signatures"]:
        _print_signature(signature, summary)
    terminal.heading("Operators")
    terminal.table(
        [
            (row["op"], row["count"], f"version {', '.join(map(str, row['versions']))}")
            for row in summary["operators"]
        ],
        right=[1],
    )
    if summary["composites"]:
        terminal.heading("Composites")
        terminal.table(summary["composites"].items(), right=[1])
    _print_metadata(summary)
    for warning in summary["warnings"]:
        terminal.warn(warning)


def _totals(summary: dict[str, Any]) -> str:
    subgraphs = summary["subgraphs"]
    operators = counted(sum(subgraph["operators"] for subgraph in subgraphs), "operator")
    tensors = counted(sum(subgraph["tensors"] for subgraph in subgraphs), "tensor")
    return f"{operators} and {tensors} in {counted(len(subgraphs), 'subgraph')}, {summary['bytes']:,} bytes"


def _print_ports(title: str, ports: list[dict[str, Any]]) -> None:
    terminal.heading(title)
    terminal.table(map(_port_row, ports))


def _port_row(port: dict[str, Any]) -> tuple[str, str, str]:
    details = []
    if len(port["scales"]) == 1:
        details.append(f"scale {port['scales'][0]:.6g}, zero point {port['zero_points'][0]}")
    elif port["scales"]:
        details.append(f"{len(port['scales'])} scales")
    metadata = port["metadata"]
    if "name" in metadata:
        details.append(repr(metadata["name"]))
    if "std" in metadata:
        details += [
            f"{key} {', '.join(f'{number:g}' for number in metadata[key])}" for key in ("mean", "std")
        ]
    if "sample_rate" in metadata:
        details.append(f"{metadata['sample_rate']} Hz")
    if "label_file" in metadata:
        details.append(f"labels in {metadata['label_file']}")
    return port["name"], tensor_type(port["type"], port["shape_signature"]), "; ".join(details)


def _print_signature(signature: dict[str, Any], summary: dict[str, Any]) -> None:
    terminal.heading(f"Signature {signature['key']} (subgraph {signature['subgraph']})")
    if signature["subgraph"] == 0 and all(len(signature[side]) == len(summary[side]) for side in _SIDES):
        terminal.table([["the inputs and outputs above"]])
        return
    terminal.table((side.removesuffix("s"), *_port_row(port)) for side in _SIDES for port in signature[side])


def _print_metadata(summary: dict[str, Any]) -> None:
    rows = [("converter", summary["description"]), *summary["metadata"].items()]
    for title, key in (("constants", "constant_bytes"), ("buffers", "metadata_buffers"), ("files", "files")):
        rows.append(
            (title, ", ".join(f"{name} ({counted(size, 'byte')})" for name, size in summary[key].items()))
        )
    if rows := [row for row in rows if row[1]]:
        terminal.heading("Metadata")
        terminal.table(rows)
