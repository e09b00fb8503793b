"""The structure that later stages may trust. What each operator needs is for its lowering to check."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from math import prod

import numpy as np

from tfemu.errors import ModelError
from tfemu.limits import Limit
from tfemu.parsers.calls import called_subgraphs
from tfemu.parsers.compiled import compiled_for
from tfemu.parsers.constants import stored_bytes, stored_count, string_bounds
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import (
    ABSENT,
    BlockQuantization,
    Model,
    Operator,
    Quantization,
    Shape,
    Signature,
    Subgraph,
    Tensor,
)

_QUOTED_LENGTH = 120


def validate(model: Model) -> None:
    """Raise ModelError, naming the tensor or operator, unless the model is consistent."""
    if not model.subgraphs:
        raise ModelError("the model has no subgraphs")
    string_counts: dict[int, int] = {}
    for number, subgraph in enumerate(model.subgraphs):
        for index, tensor in enumerate(subgraph.tensors):
            try:
                _check_tensor(tensor, subgraph, string_counts)
            except ModelError as error:
                raise located(error, describe_tensor(number, index, tensor.name)) from None
        _check_dataflow(number, subgraph, len(model.subgraphs))
    _check_calls(model)
    _check_signatures(model)


def scale_warnings(model: Model) -> list[str]:
    """Return a sentence for each tensor with a scale that is zero, negative, not finite or never read."""
    warnings: list[str] = []
    for number, subgraph in enumerate(model.subgraphs):
        warnings += (
            f"{describe_tensor(number, index, subgraph.tensors[index].name)} has a scale for each channel, "
            "which TFLite's integer BATCH_MATMUL does not read: "
            "it outputs only the zero point, and so does tfemu"
            for index in _weights_with_unread_scales(subgraph)
        )
        for index, tensor in enumerate(subgraph.tensors):
            if tensor.quantization is None:
                continue
            scales = tensor.quantization.scales
            bad = np.flatnonzero(~(np.isfinite(scales) & (scales > 0)))
            if len(bad):
                where = f" in channel {bad[0]} ({len(bad)} of {len(scales)} channels are bad)"
                warnings.append(
                    f"{describe_tensor(number, index, tensor.name)} has scale {scales[bad[0]]:g}"
                    f"{where if len(scales) > 1 else ''}; a scale should be positive and finite"
                )
    return warnings


def _weights_with_unread_scales(subgraph: Subgraph) -> list[int]:
    products = (op.inputs for op in subgraph.operators if op.code == "BATCH_MATMUL" and len(op.inputs) == 2)
    return [
        weights
        for x, weights in products
        if ABSENT not in (x, weights)
        and subgraph.tensors[x].dtype.kind == "i"
        and (quantization := subgraph.tensors[weights].quantization)
        and quantization.per_channel
    ]


def describe_tensor(subgraph: int, index: int, name: str) -> str:
    return f"tensor {index}{f' {_quote(name)}' if name else ''} of subgraph {subgraph}"


def located(error: ModelError, place: str) -> ModelError:
    return type(error)(f"{place}: {error}")


def check_index(index: int, count: int, what: str) -> None:
    if not 0 <= index < count:
        raise ModelError(f"{what} {index} does not exist; there are {count}")


def _quote(text: str) -> str:
    return repr(text if len(text) <= _QUOTED_LENGTH else f"{text[:_QUOTED_LENGTH]}...")


def _check_indices(indices: Iterable[int], count: int, what: str) -> None:
    for index in indices:
        check_index(index, count, what)


def _check_tensor(tensor: Tensor, subgraph: Subgraph, string_counts: dict[int, int]) -> None:
    _check_shape(tensor)
    if tensor.quantization is not None:
        _check_quantization(tensor.quantization, tensor.shape)
        _check_zero_points(tensor.quantization, tensor)
    if tensor.block_quantization is not None:
        _check_blocks(tensor.block_quantization, tensor, subgraph)
    if tensor.data is not None:
        _check_data(tensor, tensor.data, string_counts)
    elif tensor.sparsity is not None and stored_count(tensor):
        raise ModelError("it is sparse but has no data")


def _check_shape(tensor: Tensor) -> None:
    shape, signature = tensor.shape, tensor.shape_signature or ()
    Limit.RANK.check(max(len(shape), len(signature)), "its shape")
    if min(shape, default=0) < 0:
        raise ModelError(f"its shape {list(shape)} has a negative size")
    if min(signature, default=0) < -1:
        raise ModelError(f"its shape signature {list(signature)} has a size below -1")
    # An empty axis counts as 1, because NumPy also refuses an empty array whose other axes overflow.
    extent = tensor.size or prod(filter(None, shape))
    Limit.TENSOR_BYTES.check(extent * tensor.dtype.itemsize, f"its shape {list(shape)}")


def _check_quantization(quantization: Quantization, shape: Shape) -> None:
    count, axis = len(quantization.scales), quantization.axis
    if len(quantization.zero_points) != count:
        raise ModelError(f"it has {count} scales but {len(quantization.zero_points)} zero points")
    if count == 1:
        return
    if not 0 <= axis < len(shape):
        raise ModelError(f"it is quantised along axis {axis}, which its shape {list(shape)} lacks")
    if shape[axis] != count:
        raise ModelError(f"it has {count} scales for axis {axis} of its shape {list(shape)}")


def _check_zero_points(quantization: Quantization, tensor: Tensor) -> None:
    # TFLite keeps a zero point in 32 bits, whatever the tensor's type.
    narrow = tensor.dtype.kind in "iu" and tensor.dtype.itemsize < 4
    bounds = np.iinfo(tensor.dtype if narrow else np.dtype(np.int32))
    values = quantization.zero_points.tolist()
    for value in min(values), max(values):
        if not bounds.min <= value <= bounds.max:
            raise ModelError(f"its zero point {value} is outside {bounds.min} to {bounds.max}")


def _check_blocks(blocks: BlockQuantization, tensor: Tensor, subgraph: Subgraph) -> None:
    check_index(blocks.scales, len(subgraph.tensors), "its block scales' tensor")
    if blocks.zero_points != ABSENT:
        check_index(blocks.zero_points, len(subgraph.tensors), "its block zero points' tensor")
    if blocks.axes is not None or blocks.block_shape:
        return  # The operator decides what these forms mean.
    scales = subgraph.tensors[blocks.scales]
    Limit.RANK.check(len(scales.shape), "its block scales' shape")
    if blocks.block_size < 1 or scales.size * blocks.block_size < tensor.size:
        raise ModelError(
            f"{scales.size} scales for blocks of {blocks.block_size} do not cover shape {list(tensor.shape)}"
        )


def _check_data(tensor: Tensor, data: memoryview, string_counts: dict[int, int]) -> None:
    count = stored_count(tensor)
    needed = stored_bytes(tensor.type, count)
    if len(data) < needed:
        raise ModelError(
            f"it has {len(data):,} bytes, but {tensor.type_name} {list(tensor.shape)} needs {needed:,}"
        )
    if tensor.type == TensorType.VARIANT and count:
        raise ModelError("a variant cannot have stored data")
    if tensor.type == TensorType.STRING and tensor.sparsity is not None:
        raise ModelError("strings cannot be sparse")
    if tensor.type == TensorType.STRING and data:
        # Many tensors may share one long list of strings, so each list is checked once.
        if id(data) not in string_counts:
            string_counts[id(data)] = len(string_bounds(data)) - 1
        if string_counts[id(data)] < count:
            raise ModelError(
                f"it holds {string_counts[id(data)]} strings, but has shape {list(tensor.shape)}"
            )


def _check_dataflow(number: int, subgraph: Subgraph, subgraph_count: int) -> None:
    tensors = subgraph.tensors
    _check_indices(subgraph.inputs, len(tensors), f"subgraph {number}: input tensor")
    _check_indices(subgraph.outputs, len(tensors), f"subgraph {number}: output tensor")

    # What gives each tensor its value, for those that have one so far.
    origins = {index: "a constant" for index, tensor in enumerate(tensors) if tensor.is_constant}
    for index in subgraph.inputs:
        if index in origins:
            raise ModelError(f"subgraph {number}: input tensor {index} is already {origins[index]}")
        origins[index] = "an input"

    for position, operator in enumerate(subgraph.operators):
        try:
            _check_indices(called_subgraphs(operator), subgraph_count, "subgraph")
            _check_operands(operator, tensors, origins)
        except ModelError as error:
            name = _quote(operator.custom_code) if operator.custom_code else operator.code
            raise located(error, f"operator {position} ({name}) of subgraph {number}") from None
        origins.update(dict.fromkeys(operator.outputs, f"the output of operator {position}"))

    for index in subgraph.outputs:
        if index not in origins and not tensors[index].is_variable:
            place = describe_tensor(number, index, tensors[index].name)
            raise ModelError(f"{place} is an output, but nothing writes it")


def _check_operands(operator: Operator, tensors: tuple[Tensor, ...], origins: dict[int, str]) -> None:
    _check_indices(operator.intermediates, len(tensors), "intermediate tensor")
    for index in operator.inputs:
        if index == ABSENT or index in origins:
            continue
        check_index(index, len(tensors), "input tensor")
        # Vela passes scratch memory as inputs.
        if not tensors[index].is_variable and not compiled_for(operator):
            raise ModelError(
                f"it reads tensor {index} {_quote(tensors[index].name)} before anything writes it"
            )
    for index in operator.outputs:
        check_index(index, len(tensors), "output tensor")
        # Several pieces of Vela's code may each write a part of one concatenation.
        if index in origins and not (compiled_for(operator) and origins[index].startswith("the output")):
            raise ModelError(
                f"it writes tensor {index} {_quote(tensors[index].name)}, which is {origins[index]}"
            )
    if len(set(operator.outputs)) != len(operator.outputs):
        raise ModelError(f"its outputs {list(operator.outputs[:32])} repeat a tensor")


def _check_calls(model: Model) -> None:
    callees = {
        number: {callee for operator in subgraph.operators for callee in called_subgraphs(operator)}
        for number, subgraph in enumerate(model.subgraphs)
    }
    depths: dict[int, int] = {}
    try:
        for number in TopologicalSorter(callees).static_order():
            depths[number] = max((depths[callee] + 1 for callee in callees[number]), default=0)
    except CycleError as error:
        cycle = error.args[1][::-1]
        through = f" through subgraph {cycle[1]}" if len(cycle) > 2 else ""
        raise ModelError(f"subgraph {cycle[0]} calls itself{through}; recursion is not allowed") from None
    deepest = max(depths, key=depths.__getitem__)
    Limit.NESTING.check(depths[deepest], f"subgraph {deepest}")


def _check_signatures(model: Model) -> None:
    for signature in model.signatures:
        try:
            _check_signature(signature, model)
        except ModelError as error:
            raise located(error, f"signature {_quote(signature.key)}") from None


def _check_signature(signature: Signature, model: Model) -> None:
    check_index(signature.subgraph, len(model.subgraphs), "subgraph")
    count = len(model.subgraphs[signature.subgraph].tensors)
    _check_indices(signature.inputs.values(), count, "input tensor")
    _check_indices(signature.outputs.values(), count, "output tensor")
