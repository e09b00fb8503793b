"""Resource variables as buffers."""

import numpy as np

from tfemu.delegate.bounded.sizes import Bounded
from tfemu.delegate.bounded.sizing import NotStatic, Rule, Sizing, static_if
from tfemu.delegate.compiler.context import Context
from tfemu.delegate.layers.control import Load, Store
from tfemu.delegate.layers.eager import UNASSIGNED, VarHandle
from tfemu.delegate.module import Buffer, BufferKind
from tfemu.errors import RunError


def _handle(context: Context, op: Sizing) -> Bounded:
    layer = op.lowering([])
    assert isinstance(layer, VarHandle)
    return Bounded.whole(op.builder.constant(layer.handle, np.int32))


def _read(context: Context, op: Sizing, handle: Bounded) -> Bounded:
    buffer, is_assigned = _buffers(context, op, handle)
    op.check([op.builder.add(Load(), is_assigned)], UNASSIGNED, error=RunError)
    return Bounded.whole(op.builder.add(Load(), buffer))


def _assign(context: Context, op: Sizing, handle: Bounded, x: Bounded) -> list[Bounded]:
    buffer, is_assigned = _buffers(context, op, handle)
    static_if(not x.axes and x.value.spec == buffer.spec)
    op.builder.add_multiple(Store(), x.value, buffer)
    op.builder.add_multiple(Store(), op.builder.constant(True), is_assigned)
    return []


def _buffers(context: Context, op: Sizing, handle: Bounded) -> tuple[Buffer, Buffer]:
    static_if(handle.value.size == 1 and not handle.axes)
    (number,) = op.constants(handle)
    if (buffer := context.resource(number)) is None:
        raise NotStatic
    return buffer, context.buffer(BufferKind.ASSIGNED, (number,))


RULES: dict[str, Rule] = {"VAR_HANDLE": _handle, "READ_VARIABLE": _read, "ASSIGN_VARIABLE": _assign}
