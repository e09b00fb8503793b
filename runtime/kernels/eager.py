"""Control flow and the state behind resource handles."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfemu.delegate.graph import DType, Spec, require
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
    PythonOperator,
    ReadVariable,
    VarHandle,
)
from tfemu.errors import RunError
from tfemu.limits import Limit
from tfemu.parsers.model import Array
from tfemu.runtime.kernels.registry import Host, eager_kernel
from tfemu.runtime.ledger import Ledger
from tfemu.runtime.strings import as_strings


@dataclass
class _Table:
    keys: DType
    entries: dict[Any, Any] | None = None


@dataclass
class _State:
    handles: dict[VarHandle, int] = field(default_factory=dict)
    variables: dict[int, Array] = field(default_factory=dict)
    tables: dict[int, _Table] = field(default_factory=dict)
    initialized: set[int] = field(default_factory=set)
    budget: "_Budget | None" = None


class _Budget:
    """Counts the iterations, calls and work under one outermost operator, since nesting multiplies them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._work_before, self._most_work = ledger, ledger.work_done, Limit.WORK.maximum
        self._spent, self._most = 0, Limit.LOOP_ITERATIONS.maximum

    def spend(self) -> None:
        self._spent += 1
        work = self._ledger.work_done - self._work_before
        if self._spent > self._most or work > self._most_work:
            Limit.LOOP_ITERATIONS.check(self._spent, "it")
            Limit.WORK.check(work, "it")


def _state(host: Host) -> _State:
    state: _State = host.resources.get(_State) or host.resources.setdefault(_State, _State())
    return state


@contextmanager
def _budget(host: Host) -> Iterator[_Budget]:
    state = _state(host)
    outer = state.budget
    try:
        state.budget = outer or _Budget(host.ledger)
        yield state.budget
    finally:
        state.budget = outer


@eager_kernel(CallWhile)
def loop(layer: CallWhile, host: Host, *inputs: Array) -> Sequence[Array]:
    # The results must not be the inputs themselves, even if the body never runs.
    carried = [array.copy() for array in inputs]
    with _budget(host) as budget:
        while _holds(*host.call(layer.condition, carried)):
            budget.spend()
            carried = host.call(layer.body, carried)
    return carried


def _holds(condition: Array) -> bool:
    require(condition.size == 1, f"its condition must give one bool, not {condition.size}")
    return bool(condition.item())


@eager_kernel(CallIf)
def branch(layer: CallIf, host: Host, condition: Array, *inputs: Array) -> Sequence[Array]:
    return call(Call(layer.then if _holds(condition) else layer.otherwise), host, *inputs)


@eager_kernel(Call)
def call(layer: Call, host: Host, *inputs: Array) -> Sequence[Array]:
    with _budget(host) as budget:
        budget.spend()
        return host.call(layer.subgraph, inputs)


@eager_kernel(CallOnce)
def call_once(layer: CallOnce, host: Host) -> Sequence[Array]:
    if layer.subgraph not in _state(host).initialized:
        host.call(layer.subgraph, [])
        _state(host).initialized.add(layer.subgraph)
    return []


@eager_kernel(VarHandle)
def var_handle(layer: VarHandle, host: Host) -> Sequence[Array]:
    handles = _state(host).handles
    return [np.array(handles.setdefault(layer, len(handles)), np.int32)]


@eager_kernel(ReadVariable)
def read_variable(layer: ReadVariable, host: Host, handle: Array) -> Sequence[Array]:
    value = _state(host).variables.get(handle.item())
    if value is None:
        raise RunError("it reads a variable before anything is assigned to it")
    return [value]


@eager_kernel(AssignVariable)
def assign_variable(layer: AssignVariable, host: Host, handle: Array, value: Array) -> Sequence[Array]:
    # An assignment replaces the array and never writes to it, so reads need no copy.
    held = _state(host).variables[handle.item()] = value.copy()
    held.flags.writeable = False
    return []


@eager_kernel(Hashtable)
def hashtable(layer: Hashtable, host: Host) -> Sequence[Array]:
    _state(host).tables.setdefault(layer.handle, _Table(layer.keys))
    return [np.array([layer.handle], np.int32)]


@eager_kernel(HashtableImport)
def hashtable_import(
    layer: HashtableImport, host: Host, handle: Array, keys: Array, values: Array
) -> Sequence[Array]:
    table = _table(host, handle, keys)
    if table.entries is None:
        table.entries = dict(zip(keys.ravel()[::-1].tolist(), values.ravel()[::-1].tolist(), strict=True))
    return []


@eager_kernel(HashtableFind)
def hashtable_find(
    layer: HashtableFind, host: Host, handle: Array, keys: Array, default: Array
) -> Sequence[Array]:
    entries = _table(host, handle, keys).entries
    if entries is None:
        raise RunError("it searches a table before anything is imported into it")
    found = [entries.get(key, default.item(0)) for key in keys.ravel().tolist()]
    return [np.array(found, default.dtype).reshape(keys.shape)]


@eager_kernel(HashtableSize)
def hashtable_size(layer: HashtableSize, host: Host, handle: Array) -> Sequence[Array]:
    return [np.array([len(_table(host, handle).entries or ())], np.int64)]


def _table(host: Host, handle: Array, keys: Array | None = None) -> _Table:
    table = _state(host).tables.get(handle.item())
    if table is None:
        raise RunError(f"its resource {handle.item()} is not a table")
    if keys is not None and keys.dtype != table.keys:
        raise RunError(f"its keys have type {keys.dtype}, but the table's have {table.keys}")
    return table


@eager_kernel(PythonOperator)
def python_operator(layer: PythonOperator, host: Host, *inputs: Array) -> Sequence[Array]:
    # Copies both ways leave the function free to change or keep any array.
    given = iter(inputs)
    arguments = [next(given).copy() if present else None for present in layer.present]
    try:
        returned = layer.function(arguments, layer.options)
        listed = returned if isinstance(returned, list | tuple) else [returned]
        results = [np.array(result) for result in listed]
        results = [as_strings(result) if result.dtype.kind in "SUO" else result for result in results]
    except Exception as error:
        raise RunError(f"its Python function failed with {type(error).__name__}: {error}") from error
    if tuple(result.dtype for result in results) != layer.dtypes:
        made = ", ".join(str(Spec(result.shape, result.dtype)) for result in results) or "nothing"
        declared = ", ".join(map(str, layer.dtypes)) or "nothing"
        raise RunError(f"its Python function returned {made}, but the model declares {declared}")
    return results
