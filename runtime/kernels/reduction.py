"""Reductions. Floats combine one by one, as in the reference, where NumPy would sum them in pairs."""

from collections.abc import Callable
from math import prod

import numpy as np

from tfemu.delegate.layers.reduction import ArgExtreme, CumulativeSum, QuantizedProduct, Reduce, ReduceOp
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Step
from tfemu.runtime.kernels.registry import kernel
from tfemu.runtime.kernels.scratch import scratch

UFUNCS: dict[ReduceOp, np.ufunc] = {
    ReduceOp.SUM: np.add,
    ReduceOp.PROD: np.multiply,
    ReduceOp.MAX: np.fmax,
    ReduceOp.MIN: np.fmin,
    ReduceOp.ANY: np.logical_or,
    ReduceOp.ALL: np.logical_and,
}
# Below this length NumPy spends longer on starting an inner loop than in it.
_SHORT_LOOP = 16


@kernel(Reduce)
def reduce(layer: Reduce, x: Array, out: Array) -> Step:
    ufunc, initial = UFUNCS[layer.op], layer.op.identity(layer.dtype)
    if x.size == 0:
        return lambda: out.fill(initial)
    is_float = layer.dtype.kind == "f"
    if is_float and layer.op in (ReduceOp.MAX, ReduceOp.MIN) and len(layer.axes) == x.ndim:
        return _extreme_of_all(ufunc, x.reshape(-1), out)
    if is_float and out.size < _SHORT_LOOP and layer.op in (ReduceOp.SUM, ReduceOp.PROD):
        return _last_of_running(ufunc, x, layer.axes, out)
    trailing = prod(x.shape[max(layer.axes, default=-1) + 1 :])
    if trailing >= _SHORT_LOOP or (not is_float and x.size // out.size >= out.size):
        return lambda: ufunc.reduce(x, layer.axes, layer.dtype, out, keepdims=True, initial=initial)
    terms, arrange = _terms_first(x, layer.axes, out.size)
    flat = out.reshape(-1)

    def step() -> None:
        arrange()
        ufunc.reduce(terms, 0, layer.dtype, flat, initial=initial)

    return step


def _terms_first(x: Array, axes: tuple[int, ...], results: int) -> tuple[Array, Callable[[], None]]:
    """Return a matrix with a column of terms for each result, and the function that fills it."""
    source = np.moveaxis(x, axes, range(len(axes)))
    terms = scratch(source.shape, x.dtype)
    return terms.reshape(-1, results), lambda: np.copyto(terms, source)


def _last_of_running(ufunc: np.ufunc, x: Array, axes: tuple[int, ...], out: Array) -> Step:
    terms, arrange = _terms_first(x, axes, out.size)
    running = scratch(terms.shape, out.dtype)
    last = running[-1].reshape(out.shape)

    def step() -> None:
        arrange()
        ufunc.accumulate(terms, 0, out.dtype, running)
        np.copyto(out, last)

    return step


def _extreme_of_all(ufunc: np.ufunc, x: Array, out: Array) -> Step:
    return lambda: out.fill(x[0] if np.isnan(x[0]) else ufunc.reduce(x))


@kernel(QuantizedProduct)
def quantized_product(layer: QuantizedProduct, x: Array, out: Array) -> Step:
    terms, arrange = _terms_first(x, layer.axes, out.size)
    rescale = layer.stage.rescale

    def step() -> None:
        arrange()
        factors = terms.astype(np.int64) - layer.zero_point
        product, real = factors[0], factors[0].astype(np.float64)
        overflowed = np.zeros(product.shape, bool)
        # Where the running product passes 32 bits, which TFLite's does not survive, real numbers take over.
        with np.errstate(over="ignore"):
            for factor in factors[1:]:
                product = rescale.apply(product * factor)
                real = np.nan_to_num(real * (factor * rescale.real))
                overflowed |= np.abs(product) >= 2**31
                product[overflowed] = 0
        product = np.where(overflowed, np.rint(real).clip(-(2.0**47), 2.0**47).astype(np.int64), product)
        np.copyto(out, layer.stage.apply(product).reshape(out.shape))

    return step


@kernel(ArgExtreme)
def arg_extreme(layer: ArgExtreme, x: Array, out: Array) -> Step:
    find, worst = (np.argmax, -np.inf) if layer.largest else (np.argmin, np.inf)

    def step() -> None:
        candidates = x
        if x.dtype.kind == "f" and np.isnan(x.max()):
            candidates = np.where(np.isnan(x), worst, x)
        out[...] = find(candidates, layer.axis)

    return step


@kernel(CumulativeSum)
def cumulative_sum(layer: CumulativeSum, x: Array, out: Array) -> Step:
    direction = -1 if layer.reverse else 1
    terms, sums = (np.moveaxis(array, layer.axis, 0)[::direction] for array in (x, out))
    skipped = int(layer.exclusive)

    def step() -> None:
        sums[:skipped] = 0
        np.add.accumulate(terms[: len(terms) - skipped], 0, out.dtype, sums[skipped:])

    return step
