"""Calls of other subgraphs, and the state behind resource handles, where no graph could hold them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfemu.delegate.graph import DType, Spec, require
from tfemu.delegate.layers.control import BUDGET, check_budget
from tfemu.delegate.layers.eager import (
    UNASSIGNED,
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
from tfemu.delegate.module import BufferKind, BufferName
from tfemu.errors import RunError
from tfemu.limits import Limit
from tfemu.parsers.model import Array
from tfemu.runtime.kernels.registry import Host, eager_kernel
from tfemu.runtime.strings import as_strings


@dataclass
class _Table:
    keys: DType
    entries: dict[Any, Any] | None = None


class _Budget:
    """Counts the iterations, calls and work under one outermost operator, since nesting multiplies them.

    Loops that run natively under it add to the same buffer.
    """

    def __init__(self, host: Host) -> None:
        self._buffer = host.state.buffer(BufferName(BufferKind.BUDGET), BUDGET)
        self._buffer.fill(0)
        self._spent = self._buffer.data.cast("B").cast("q")
        self._ledger, self._work_done = host.ledger, host.ledger.work_done
        self._most_iterations, self._most_work = Limit.LOOP_ITERATIONS.maximum, Limit.WORK.maximum

    def spend(self) -> None:
        spent, work_done = self._spent, self._ledger.work_done
        spent[0] += 1
        spent[1] += work_done - self._work_done
        self._work_done = work_done
        if spent[0] > self._most_iterations or spent[1] > self._most_work:
            check_budget(self._buffer)


@contextmanager
def _budget(host: Host) -> Iterator[_Budget]:
    outer = host.state.objects.get(_Budget)
    try:
        budget = host.state.objects[_Budget] = outer or _Budget(host)
        yield budget
    finally:
        host.state.objects[_Budget] = outer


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
    is_called = host.state.flag(BufferKind.CALLED, layer.subgraph)
    if not is_called:
        call(Call(layer.subgraph), host)
        is_called.fill(True)
    return []


@eager_kernel(VarHandle)
def var_handle(layer: VarHandle, host: Host) -> Sequence[Array]:
    return [np.array(layer.handle, np.int32)]


@eager_kernel(ReadVariable)
def read_variable(layer: ReadVariable, host: Host, handle: Array) -> Sequence[Array]:
    if not host.state.flag(BufferKind.ASSIGNED, handle.item()):
        raise RunError(UNASSIGNED)
    return [host.state.buffers[BufferName(BufferKind.RESOURCE, (handle.item(),))].copy()]


@eager_kernel(AssignVariable)
def assign_variable(layer: AssignVariable, host: Host, handle: Array, value: Array) -> Sequence[Array]:
    name, spec = BufferName(BufferKind.RESOURCE, (handle.item(),)), Spec(value.shape, value.dtype)
    host.will_assign(handle.item(), spec)
    held = host.state.buffer(name, spec)
    if Spec(held.shape, held.dtype) == spec:
        held[...] = value
    else:
        host.state.buffers[name] = value.copy()
    host.state.flag(BufferKind.ASSIGNED, handle.item()).fill(True)
    return []


@eager_kernel(Hashtable)
def hashtable(layer: Hashtable, host: Host) -> Sequence[Array]:
    host.state.objects.setdefault((_Table, layer.handle), _Table(layer.keys))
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
    table: _Table | None = host.state.objects.get((_Table, handle.item()))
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
