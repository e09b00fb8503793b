"""What a model file holds, as plain data. Nothing here runs the model."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from tfemu.analysis.scales import destroying_scales
from tfemu.delegate.lowering.walk import describe
from tfemu.delegate.overflows import overflow_warnings
from tfemu.errors import ModelError
from tfemu.parsers.appended import appended_files
from tfemu.parsers.compiled import compiled_for
from tfemu.parsers.inputs.ports import Port, input_ports, output_ports
from tfemu.parsers.inputs.values import quantization_of
from tfemu.parsers.metadata import read_metadata
from tfemu.parsers.model import Model, Subgraph
from tfemu.parsers.modules import composite_name
from tfemu.parsers.validate import scale_warnings

_ALIKE_SHOWN = 3
_CREDITS = ("name", "description", "version", "author", "license")


def summarize(model: Model) -> dict[str, Any]:
    metadata = read_metadata(model)
    files, _ = _file_sizes(model)
    return {
        "schema": 1,
        "bytes": len(model.source or b""),
        "description": model.description,
        "inputs": [_port(port) for port in input_ports(model)],
        "outputs": [_port(port) for port in output_ports(model)],
        "signatures": [
            {
                "key": signature.key,
                "subgraph": signature.subgraph,
                "inputs": _named(signature.inputs, input_ports(model, signature.key)),
                "outputs": _named(signature.outputs, output_ports(model, signature.key)),
            }
            for signature in model.signatures
        ],
        "subgraphs": [_subgraph(subgraph) for subgraph in model.subgraphs],
        "operators": _operator_counts(model),
        "composites": _composite_counts(model),
        "constant_bytes": _constant_bytes(model),
        "metadata": {key: getattr(metadata, key) for key in _CREDITS if getattr(metadata, key)},
        "metadata_buffers": {name: len(data) for name, data in model.metadata.items()},
        "files": files,
        "warnings": model_warnings(model),
    }


def model_warnings(model: Model) -> list[str]:
    """Return what is wrong with a model that can nevertheless be read."""
    _, zip_damage = _file_sizes(model)
    damage = ["the model's metadata is damaged, and is ignored"] if read_metadata(model).damaged else []
    return numerical_warnings(model) + _operator_warnings(model) + damage + zip_damage


def numerical_warnings(model: Model) -> list[str]:
    """Return the scales that are invalid or destroy a tensor, and the operators that can overflow."""
    destroyed = (
        f"{describe(number, position, subgraph.operators[position])} destroys its data: {reason}"
        for number, subgraph in enumerate(model.subgraphs)
        for position, reason in destroying_scales(subgraph)
    )
    return scale_warnings(model) + _first_few(destroyed) + _first_few(overflow_warnings(model))


def _first_few(warnings: Iterable[str]) -> list[str]:
    """A transformer repeats its fault in every block."""
    first = list(warnings)
    if rest := len(first[_ALIKE_SHOWN:]):
        first[_ALIKE_SHOWN - 1] += f" (and {rest:,} more of this kind)"
    return first[:_ALIKE_SHOWN]


def _file_sizes(model: Model) -> tuple[dict[str, int], list[str]]:
    try:
        return {name: len(content) for name, content in appended_files(model).items()}, []
    except ModelError as error:
        return {}, [str(error)]


def _named(names: Mapping[str, int], ports: list[Port]) -> list[dict[str, Any]]:
    return [_port(port) for port in ports if port.index in names.values()]


def _port(port: Port) -> dict[str, Any]:
    tensor, metadata = port.tensor, port.metadata
    quantization = quantization_of(tensor)
    described = {key: value for key, value in vars(metadata).items() if value}
    return {
        "name": port.name,
        "tensor": port.index,
        "tensor_name": tensor.name,
        "type": tensor.type_name,
        "shape": list(tensor.shape),
        "shape_signature": list(port.declared_shape),
        "scales": quantization.scales.tolist() if quantization else [],
        "zero_points": quantization.zero_points.tolist() if quantization else [],
        "metadata": described,
    }


def _subgraph(subgraph: Subgraph) -> dict[str, Any]:
    return {"name": subgraph.name, "operators": len(subgraph.operators), "tensors": len(subgraph.tensors)}


def _operator_counts(model: Model) -> list[dict[str, Any]]:
    operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators]
    versions: dict[str, set[int]] = {}
    for operator in operators:
        versions.setdefault(operator.name, set()).add(operator.version)
    counts = Counter(operator.name for operator in operators).most_common()
    return [{"op": name, "count": count, "versions": sorted(versions[name])} for name, count in counts]


def _composite_counts(model: Model) -> dict[str, int]:
    names = (composite_name(operator) for subgraph in model.subgraphs for operator in subgraph.operators)
    return dict(Counter(filter(None, names)).most_common())


def _constant_bytes(model: Model) -> dict[str, int]:
    """Return the stored size of the constants of each type. A buffer that tensors share counts once."""
    buffers = {
        id(tensor.data): (tensor.type_name, len(tensor.data))
        for subgraph in model.subgraphs
        for tensor in subgraph.tensors
        if tensor.data is not None
    }
    sizes: Counter[str] = Counter()
    for type_name, size in buffers.values():
        sizes[type_name] += size
    return dict(sizes.most_common())


def _operator_warnings(model: Model) -> list[str]:
    operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators]
    custom = sorted({operator.custom_code for operator in operators if operator.code == "CUSTOM"})
    warnings = []
    if flex := [name for name in custom if name.startswith("Flex")]:
        warnings.append(f"TensorFlow operators need TFLite's Flex delegate: {', '.join(flex)}")
    return warnings + list(dict.fromkeys(filter(None, map(compiled_for, operators))))
