"""Control flow, resource variables and hash tables."""

from collections.abc import Sequence

import numpy as np

from tfemu.delegate.graph import EagerLayer, Value, require
from tfemu.delegate.layers.eager import (
    AssignVariable,
    Call,
    CallIf,
    CallOnce,
    CallWhile,
    Hashtable,
    HashtableFind,
    HashtableImport,
    HashtableSize,
    ReadVariable,
    VarHandle,
)
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.variables import resource_variables
from tfemu.parsers import options
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import DTYPES, Tensor

_TABLE_TYPES = ((TensorType.INT64, TensorType.STRING), (TensorType.STRING, TensorType.INT64))


@lowers("WHILE")
def lower_while(builder: Builder, *state: Value) -> EagerLayer:
    chosen, types = builder.options(options.WhileOptions), _types(state)
    _require_outputs(builder, types)
    _require_signature(builder, chosen.cond_subgraph_index, types, [TensorType.BOOL])
    _require_signature(builder, chosen.body_subgraph_index, types, types)
    return CallWhile(chosen.cond_subgraph_index, chosen.body_subgraph_index)


@lowers("IF")
def lower_if(builder: Builder, condition: Value, *inputs: Value) -> EagerLayer:
    chosen = builder.options(options.IfOptions)
    single = condition.dtype == bool and condition.size == 1
    require(single, f"its condition must be one bool, not {condition.spec}")
    for branch in chosen.then_subgraph_index, chosen.else_subgraph_index:
        _require_signature(builder, branch, _types(inputs), _types(builder.outputs))
    return CallIf(chosen.then_subgraph_index, chosen.else_subgraph_index)


@lowers("STABLEHLO_COMPOSITE")
def lower_composite(builder: Builder, *inputs: Value) -> EagerLayer:
    decomposition = builder.options(options.StableHLOCompositeOptions).decomposition_subgraph_index
    _require_signature(builder, decomposition, _types(inputs), _types(builder.outputs))
    return Call(decomposition)


@lowers("CALL_ONCE")
def lower_call_once(builder: Builder) -> EagerLayer:
    subgraph = builder.options(options.CallOnceOptions).init_subgraph_index
    _require_outputs(builder, [])
    _require_signature(builder, subgraph, [], [])
    return CallOnce(subgraph)


@lowers("VAR_HANDLE")
def lower_var_handle(builder: Builder) -> EagerLayer:
    chosen = builder.options(options.VarHandleOptions)
    require(
        builder.output.dtype == np.int32, f"its output must be a resource, not {builder.output.type_name}"
    )
    return VarHandle(resource_variables(builder.model).handles[chosen.container, chosen.shared_name])


@lowers("READ_VARIABLE")
def lower_read_variable(builder: Builder, handle: Value) -> EagerLayer:
    _require_handle(handle)
    _require_outputs(builder, [builder.output.type])
    return ReadVariable()


@lowers("ASSIGN_VARIABLE")
def lower_assign_variable(builder: Builder, handle: Value, value: Value) -> EagerLayer:
    _require_handle(handle)
    _require_outputs(builder, [])
    return AssignVariable()


@lowers("HASHTABLE")
def lower_hashtable(builder: Builder) -> EagerLayer:
    chosen = builder.options(options.HashtableOptions)
    _require_table_types(chosen.key_dtype, chosen.value_dtype)
    _require_outputs(builder, [TensorType.RESOURCE])
    return Hashtable(chosen.table_id, DTYPES[TensorType(chosen.key_dtype)])


@lowers("HASHTABLE_IMPORT")
def lower_hashtable_import(builder: Builder, handle: Value, keys: Value, values: Value) -> EagerLayer:
    _require_handle(handle)
    _require_table_types(*_types([keys, values]))
    require(keys.shape == values.shape, f"its keys are {keys.spec}, but its values {values.spec}")
    _require_outputs(builder, [])
    return HashtableImport()


@lowers("HASHTABLE_FIND")
def lower_hashtable_find(builder: Builder, handle: Value, keys: Value, default: Value) -> EagerLayer:
    _require_handle(handle)
    _require_table_types(*_types([keys, default]))
    require(default.size > 0, "its default value is empty")
    _require_outputs(builder, _types([default]))
    return HashtableFind()


@lowers("HASHTABLE_SIZE")
def lower_hashtable_size(builder: Builder, handle: Value) -> EagerLayer:
    _require_handle(handle)
    _require_outputs(builder, [TensorType.INT64])
    return HashtableSize()


def _types(operands: Sequence[Value | Tensor]) -> list[TensorType]:
    tensors = (operand.tensor if isinstance(operand, Value) else operand for operand in operands)
    return [tensor.type for tensor in tensors if tensor]


def _names(types: Sequence[TensorType]) -> str:
    return f"({', '.join(kind.name.lower() for kind in types)})"


def _require_outputs(builder: Builder, types: list[TensorType]) -> None:
    declared = _types(builder.outputs)
    require(declared == types, f"its outputs must be {_names(types)}, not {_names(declared)}")


def _require_signature(
    builder: Builder, number: int, takes: list[TensorType], gives: list[TensorType]
) -> None:
    callee = builder.model.subgraphs[number]
    for verb, indices, wanted in ("take", callee.inputs, takes), ("give", callee.outputs, gives):
        found = [callee.tensors[index].type for index in indices]
        require(found == wanted, f"subgraph {number} must {verb} {_names(wanted)}, not {_names(found)}")


def _require_handle(handle: Value) -> None:
    require(handle.dtype == np.int32 and handle.size == 1, f"it needs one resource, not {handle.spec}")


def _require_table_types(keys: int, values: int) -> None:
    require((keys, values) in _TABLE_TYPES, "a table must map int64 to string, or string to int64")
