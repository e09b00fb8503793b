"""The XNNPACK delegate in the installed LiteRT."""

import ctypes
import re
from collections.abc import Sequence
from typing import Any

from tfemu.analysis.confirmation.answer import Answer
from tfemu.analysis.confirmation.values import (
    LITERT,
    content_of,
    cpu_outputs,
    how_wrong,
    run_litert,
    seeded_inputs,
)
from tfemu.delegate.targets import Target
from tfemu.errors import Error, MissingDependency
from tfemu.parsers.model import Array, Model
from tfemu.runtime.api import c_api
from tfemu.runtime.fallback.litert import Kernels, open_litert, runtime
from tfemu.runtime.session import Session
from tfemu.runtime.targeting import settings_for

_DELEGATE_CODE = 51


def missing() -> str | None:
    try:
        name = runtime().name
    except MissingDependency as error:
        return str(error)
    return None if name == "ai-edge-litert" else f"{name} has an older XNNPACK than the rules describe"


def ask(model: Model, target: Target) -> Answer | None:
    """LiteRT's Interpreter has no switch for float16, which changes the values alone."""
    content, inputs = content_of(model), seeded_inputs(model)
    expected = cpu_outputs(model, inputs)
    placed = LITERT.attempt(delegated_groups, content)
    ran = LITERT.attempt(run_litert, content, Kernels.XNNPACK, inputs) if expected is not None else None
    failure = placed.failure or (ran and ran.failure)
    if failure or placed.result is None:
        return None if expected is None else Answer(failure=re.sub(r"\s+", " ", failure or ""))
    taken = {(number, i) for number, groups in enumerate(placed.result) for group in groups for i in group}
    sites = ((number, i) for number, graph in enumerate(model.subgraphs) for i in range(len(graph.operators)))
    got = ran.result if ran and taken and target.precision == "fp32" else None
    wrong = None if got is None or expected is None else how_wrong(model, got, expected)
    if got and wrong and _is_as_predicted(model, target, inputs, got):
        wrong = None
    return Answer(
        wrong=wrong,
        computed=got is not None,
        on_cpu=tuple(site for site in sites if site not in taken),
        partitions=sum(map(len, placed.result)),
    )


def _is_as_predicted(model: Model, target: Target, inputs: Sequence[Array], got: Sequence[Array]) -> bool:
    """A deep quantised model amplifies rounding, and LiteRT's own kernels overflow where XNNPACK does not."""
    try:
        predicted = Session(model, settings_for(model, target)).call(0, inputs)
    except Error:
        return False
    return how_wrong(model, got, predicted) is None


def delegated_groups(content: bytes) -> list[list[Sequence[int]]]:
    """Return, for each subgraph, the operators of each of XNNPACK's partitions."""
    interpreter = open_litert(content, Kernels.XNNPACK, num_threads=1)
    try:
        interpreter.allocate_tensors()
    except RuntimeError as error:
        # The delegate has been applied by the time that a custom operator is missed.
        if "unresolved custom op" not in str(error):
            raise
    seen: list[list[Sequence[int]]] = []
    # A delegate that takes nothing is shown every subgraph as XNNPACK left it.
    onlooker = c_api.Delegate(
        prepare=c_api.callback(lambda context, _: seen.append(_groups(context))),
        flags=c_api.ALLOW_DYNAMIC_TENSORS,
    )
    try:
        interpreter._interpreter.ModifyGraphWithDelegate(ctypes.addressof(onlooker))
    except RuntimeError:
        if not seen:
            raise
    return seen


def _groups(context: c_api.Context) -> list[Sequence[int]]:
    pointer: Any = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(ctypes.c_int, pointer, ctypes.c_int, pointer, pointer)
    get_node = signature(context.get_node_and_registration)
    groups: list[Sequence[int]] = []
    for index in context.execution_plan():
        node, registration = pointer(), pointer()
        get_node(ctypes.byref(context), index, ctypes.byref(node), ctypes.byref(registration))
        if c_api.Registration.from_address(registration.value).builtin_code == _DELEGATE_CODE:
            parameters = c_api.Params.from_address(c_api.Node.from_address(node.value).builtin_data)
            groups.append(c_api.read_ints(parameters.nodes))
    return groups
