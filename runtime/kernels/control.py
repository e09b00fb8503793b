"""Kernels for loops, branches and buffers."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tfemu.delegate.layers.control import If, Load, Require, Store, While, check_budget
from tfemu.limits import Limit
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Linker, Step
from tfemu.runtime.kernels.registry import kernel


@kernel(Load)
@kernel(Store)
def copy(layer: Load | Store, source: Array, target: Array) -> Step:
    return partial(np.copyto, target, source)


@kernel(Require)
def require(layer: Require, holds: Array, *numbers: Array) -> Step:
    def step() -> None:
        if not holds.item():
            raise layer.failure(*numbers)

    return step


@kernel(While)
def loop(layer: While, link: Linker, budget: Array, *operands: Array) -> Step:
    count = len(layer.body.inputs) - 1
    inputs, carried = operands[:count], operands[count:]
    # The graphs read the carried values from our outputs, so after the last iteration they are in place.
    condition, body = (link(graph, [budget, *carried, *inputs[len(carried) :]]) for graph in layer.graphs)
    (holds,) = condition.outputs
    most_iterations, most_work = Limit.LOOP_ITERATIONS.maximum, Limit.WORK.maximum
    spent = budget.data.cast("B").cast("q")

    def step() -> None:
        _copy_all(carried, inputs)
        condition.run()
        while holds.item():
            spent[0] += 1
            spent[1] += layer.work
            if spent[0] > most_iterations or spent[1] > most_work:
                check_budget(budget)
            body.run()
            _copy_all(carried, body.outputs)
            condition.run()

    return step


@kernel(If)
def branch(layer: If, link: Linker, condition: Array, *operands: Array) -> Step:
    count = len(layer.then.inputs)
    then, otherwise = (link(graph, operands[:count]) for graph in layer.graphs)

    def step() -> None:
        chosen = then if condition.item() else otherwise
        chosen.run()
        _copy_all(operands[count:], chosen.outputs)

    return step


def _copy_all(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    for target, source in zip(targets, sources, strict=False):
        target[...] = source
