"""What has changed from one model to another: operators, size, MACs, memory and placement."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from tfemu.analysis.report.build import report
from tfemu.analysis.report.result import OperatorSummary, TargetReport
from tfemu.analysis.text import tensor_type
from tfemu.parsers.inputs.ports import input_ports, output_ports
from tfemu.parsers.inputs.values import quantization_of
from tfemu.parsers.model import Model
from tfemu.parsers.reader import read_model

_MEMORY_FIGURES = ("arena_bytes", "sram_bytes", "flash_bytes", "cycles")


def difference(old: Path, new: Path, targets: Sequence[str] | None) -> dict[str, Any]:
    """Return what `tfemu diff --json` prints. Every figure is a pair of the old value and the new."""
    models = read_model(old), read_model(new)
    reports = [report(model, targets) for model in models]
    counts = [Counter(each.op for each in found.operators) for found in reports]
    totals = [
        {
            "bytes": len(model.source or b""),
            "operators": len(found.operators),
            "macs": sum(each.macs for each in found.operators),
            "peak_activation_bytes": found.targets[0].peak_activation_bytes,
        }
        for model, found in zip(models, reports, strict=True)
    ]
    return {
        "schema": 1,
        "totals": _paired(*totals),
        "same_constants": _constants(models[0]) == _constants(models[1]),
        "interface": _changed(*map(_interface, models), absent=None),
        "operator_counts": _changed(*counts, absent=0),
        "changes": list(_edits(*(found.operators for found in reports))),
        "targets": [
            _on_target(*pair) for pair in zip(*(found.targets for found in reports), strict=True) if targets
        ],
    }


def _paired(old: Mapping[str, Any], new: Mapping[str, Any], absent: object = None) -> dict[str, list[Any]]:
    return {key: [old.get(key, absent), new.get(key, absent)] for key in {**old, **new}}


def _changed(old: Mapping[str, Any], new: Mapping[str, Any], *, absent: object) -> dict[str, list[Any]]:
    return {key: pair for key, pair in _paired(old, new, absent).items() if pair[0] != pair[1]}


def _constants(model: Model) -> Counter[tuple[int, int]]:
    """Weights and scales, in any order. A checksum stands for each, since they may be gigabytes."""
    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
    stored = [tensor.data for tensor in tensors if tensor.data is not None]
    parameters = (tensor.quantization for tensor in tensors if tensor.quantization)
    stored += [part.data for each in parameters for part in (each.scales, each.zero_points)]
    return Counter((data.nbytes, zlib.crc32(data)) for data in stored)


def _interface(model: Model) -> dict[str, str]:
    described = {}
    for key in [signature.key for signature in model.signatures[1:]] + [None]:
        for side, ports in (("input", input_ports(model, key)), ("output", output_ports(model, key))):
            for port in ports:
                text = tensor_type(port.tensor.type_name, port.declared_shape)
                if quantization := quantization_of(port.tensor):
                    text += f", scale {quantization.scale:.6g}, zero point {quantization.zero_point}"
                described[f"{f'{key} ' if key else ''}{side} {port.name}"] = text
    return described


def _edits(old: Sequence[OperatorSummary], new: Sequence[OperatorSummary]) -> Iterator[dict[str, Any]]:
    """Names and indices change with every conversion, so operators are matched by kind, result and cost."""

    def listed(operators: Iterable[OperatorSummary]) -> list[dict[str, Any]]:
        return [
            {
                "subgraph": each.subgraph,
                "index": each.index,
                "op": each.op,
                "outputs": list(map(str, each.outputs)),
            }
            for each in operators
        ]

    gists = [[(each.op, each.macs, *map(str, each.outputs)) for each in side] for side in (old, new)]
    matcher = SequenceMatcher(None, gists[0], gists[1], autojunk=False)
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            yield {"old": listed(old[start:end]), "new": listed(new[new_start:new_end])}


def _on_target(old: TargetReport, new: TargetReport) -> dict[str, Any]:
    def figures(target: TargetReport) -> dict[str, Any]:
        memory = {key: size for key in _MEMORY_FIGURES if (size := getattr(target.memory, key)) is not None}
        return {
            "runs": target.runs,
            "delegated_operators": target.operators.delegated,
            "delegated_macs": target.macs.delegated,
            "partitions": len(target.partitions),
            "boundary_bytes": target.boundary_bytes,
            "warnings": sum(bool(verdict.placement.warnings) for verdict in target.verdicts),
            **memory,
        }

    left = [
        Counter(each.facts.op for each in target.verdicts if each.partition is None) for target in (old, new)
    ]
    return {
        "target": new.name,
        "figures": _paired(figures(old), figures(new)),
        "on_cpu": _changed(*left, absent=0),
    }
