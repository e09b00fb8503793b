"""Whether an operator's local error is more than a correct kernel makes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from tfemu.analysis.comparison import wording
from tfemu.analysis.comparison.allowances import (
    HALF_OF_PEAK,
    PRODUCT,
    RUINED_SQNR_DB,
    Allowance,
    allowance_for,
    combined,
    overall_drift,
)
from tfemu.analysis.comparison.metrics import Metrics
from tfemu.analysis.comparison.pairs import Pair
from tfemu.parsers.inputs.values import quantization_of, real_values
from tfemu.parsers.model import Array, Operator, Subgraph

_CANCELLING = {"ADD", "ADD_N", "AVERAGE_POOL_2D", "CUMSUM", "MEAN", "SUB", "SUM"}
_BOUNDED = {"COS", "LOG", "SIN", "TANH"}
_PROBABILITIES = {"LOGISTIC", "SOFTMAX"}
_PROBABILITY_FLUSHED = 1e-5
_SHARE_OF_TERMS = 0.1
_TIMES_PEERS = 3
_CHANCE_OF_FALSE_DRIFT = 1e-6
_VALUES_FOR_DRIFT = 1 << 18
_EXCUSABLE_SQNR_DB = 10
_MOST_TIES = 0.75
_VALUES_FOR_SWAMPING = 8
# Attention masks add -10,000 or less to scores that are far smaller.
_MASK = -9000
_LARGEST_SCORE = 1000


@dataclass(frozen=True)
class Case:
    """One result of one operator, which differs between the sides."""

    subgraph: Subgraph
    operator: Operator
    span: Sequence[Operator]
    """All the operators whose work is in the error."""
    pair: Pair
    error: Metrics
    operand: Callable[[int], list[Array]]
    """Gives a tensor's value in each call, or nothing if it is not known."""
    peer_errors: Callable[[], list[float]]
    """Gives the RMSE of other correct kernels on the same inputs. It is slow."""


def objection(case: Case) -> str:
    """Return why the result is suspect, or nothing."""
    pair, error = case.pair, case.error
    allowance, amplifies = combined(allowance_for(case.subgraph, operator) for operator in case.span)
    if not error.is_finite:
        return "it gives NaN or infinity where the other side does not, or the reverse"
    if quantization_of(pair.tensor):
        found = _too_many_steps(pair, error, allowance) or _swamped(case)
        found = found or ("" if amplifies else _drift(case, allowance))
    elif pair.is_integer or pair.tensor.dtype.kind == "O":
        found = "" if _only_breaks_ties(case) else f"{wording.percent(error.differing)} of its values differ"
    else:
        found = _too_far(case, allowance) or (_swamped(case) if amplifies else "")
    # Another kernel's being as wrong excuses an error only up to a point.
    if not (found and amplifies) or error.is_below(_EXCUSABLE_SQNR_DB) or error.max_abs > error.peak / 2:
        return found
    floor = pair.scale if quantization_of(pair.tensor) else 0
    usual = max([floor / _TIMES_PEERS, *case.peer_errors()])
    return found if error.rmse > _TIMES_PEERS * usual else ""


def _swamped(case: Case) -> str:
    """An error within the allowance is too large all the same if it is most of the result."""
    error = case.error
    is_general = error.differing > _MOST_TIES and error.differing * error.values >= _VALUES_FOR_SWAMPING
    if not (is_general and error.is_below(RUINED_SQNR_DB)):
        return ""
    return (
        f"it is up to {error.max_abs:.3g} off in values up to {error.peak:.3g}, which is more than rounding"
    )


def _too_many_steps(pair: Pair, error: Metrics, allowance: Allowance) -> str:
    most = allowance.steps if pair.tensor.dtype.itemsize == 1 else allowance.wide_steps
    if error.max_steps is None or error.max_steps <= most:
        return ""
    return f"it is up to {wording.steps(error.max_steps)} off, and rounding explains {most or 'none'}"


def _drift(case: Case, allowance: Allowance) -> str:
    """Find an error that is small but systematic, as from a bias or a scale that is slightly wrong."""
    if allowance.drift >= 1:
        return ""
    pair, overall = case.pair, overall_drift(case.subgraph, case.operator, allowance)
    width = pair.channels
    stride = max(pair.expected.size // _VALUES_FOR_DRIFT, 1)
    got, expected = (side.reshape(-1, width)[::stride].astype(np.int64) for side in (pair.got, pair.expected))
    errors = (got - expected).ravel()
    # A flat background repeats one rounding many times, so each code of each channel counts once.
    cells, members = np.unique((expected * width + np.arange(width)).ravel(), return_inverse=True)
    means = np.bincount(members, errors) / np.bincount(members)
    channels = cells % width
    counts = np.bincount(channels)
    by_channel = np.bincount(channels, means) / counts
    outwards = float(np.mean(means * np.sign(pair.real(cells // width))))
    drifting = [
        c for c, mean in enumerate(by_channel.tolist()) if _is_drift(mean, counts[c], allowance.drift)
    ]
    if drifting and len(drifting) < width:
        first, others = drifting[0], f" (and {len(drifting) - 1} more)" if drifting[1:] else ""
        size = by_channel[first]
        return f"channel {first}{others} is off by {size:+.2f} steps on average, as from a wrong bias"
    if drifting or _is_drift(float(means.mean()), len(means), overall):
        size = np.abs(by_channel).mean() if drifting else abs(means.mean())
        return f"its values are off by {size:.2f} steps on average, as from a wrong bias or rounding"
    if _is_drift(outwards, len(means), overall):
        direction = "away from" if outwards > 0 else "towards"
        return f"its values lean {abs(outwards):.2f} steps {direction} zero, as from a wrong scale"
    return ""


def _is_drift(mean: float, count: int, allowed: float) -> bool:
    """Tell by Chernoff's bound whether values that each slip with chance `allowed` cannot give this mean."""
    seen = min(abs(mean), 1 - 1e-9)
    if seen <= allowed:
        return False
    divergence = seen * math.log(seen / allowed) + (1 - seen) * math.log((1 - seen) / (1 - allowed))
    return count * divergence > -math.log(_CHANCE_OF_FALSE_DRIFT)


def _too_far(case: Case, allowance: Allowance) -> str:
    pair, error = case.pair, case.error
    share = max(allowance.of_peak, HALF_OF_PEAK if _is_half(pair) else 0)
    peak = error.peak if pair.expected.dtype.kind == "c" else _peak(pair.expected)
    most = max(share * peak, _PROBABILITY_FLUSHED if case.operator.name in _PROBABILITIES else 0)
    if error.max_abs > most:
        most = max(most, share * _SHARE_OF_TERMS * _size_of_terms(case))
    # A masked value is held to its own size.
    limits = ((block, np.maximum(most, share * np.abs(block.expected))) for block in pair.blocks())
    if error.max_abs <= most or not any((block.distances() > limit).any() for block, limit in limits):
        return ""
    return f"it is up to {error.max_abs:.3g} off, and rounding explains {f'{most:.3g}' if most else 'none'}"


def _is_half(pair: Pair) -> bool:
    """A side that computes in float16 gives itself away: all of its results fit that type."""
    if pair.got.dtype.kind == "c":
        return False
    with np.errstate(over="ignore"):
        return any(
            all(np.array_equal(v.astype(np.float16), v, equal_nan=True) for v in map(side, pair.blocks()))
            for side in (attrgetter("got"), attrgetter("expected"))
        )


def _size_of_terms(case: Case) -> float:
    """A result that is near zero still carries the rounding of the terms that made it."""
    operator, tensors = case.operator, case.subgraph.tensors
    if operator.name in _BOUNDED:
        return 1
    operands = operator.inputs[1:3] if operator.name.endswith("TRANSPOSE_CONV") else operator.inputs[:2]
    peaks = [
        max((_peak(real_values(value, tensors[index])) for value in case.operand(index)), default=0)
        for index in operands
        if index >= 0 and tensors[index].dtype.kind == "f"
    ]
    if operator.name in _CANCELLING:
        return max(peaks, default=0)
    return math.prod(peaks) if len(peaks) == 2 and allowance_for(case.subgraph, operator) == PRODUCT else 0


def _peak(values: Array) -> float:
    """Return the largest magnitude, apart from a mask's, which would excuse any error beside it."""
    is_finite = np.isfinite(values)
    whole, unmasked = (
        float(max(values.max(initial=0, where=counts), -values.min(initial=0, where=counts)))
        for counts in (is_finite, is_finite & (values > _MASK))
    )
    return unmasked if unmasked < _LARGEST_SCORE else whole


def _only_breaks_ties(case: Case) -> bool:
    """Tell whether an ARG_MAX or ARG_MIN has merely chosen others among equal values."""
    if case.operator.name not in ("ARG_MAX", "ARG_MIN"):
        return False
    values, axes = (case.operand(index) for index in case.operator.inputs)
    if not (values and axes):
        return False
    rows = [np.moveaxis(each, int(axes[0].item()), -1) for each in values]
    if len({each.shape[-1] for each in rows}) > 1:
        return False
    table = np.concatenate([each.reshape(-1, each.shape[-1]) for each in rows])
    got, expected = case.pair.got.ravel(), case.pair.expected.ravel()
    if len(table) != len(got) or min(got.min(), expected.min()) < 0 or max(*got, *expected) >= table.shape[1]:
        return False
    each_row = np.arange(len(table))
    return bool(np.array_equal(table[each_row, got], table[each_row, expected]))
