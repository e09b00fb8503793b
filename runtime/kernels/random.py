"""Random numbers from Philox 4x32-10 (Salmon et al., 2011), made into floats as TensorFlow does."""

import secrets
from math import prod

import numpy as np

from tfemu.delegate.counting import ceil_div, round_up
from tfemu.delegate.layers.random import Multinomial, RandomNormal, RandomUniform, Stream
from tfemu.errors import RunError
from tfemu.limits import Limit
from tfemu.parsers.model import Array, Shape
from tfemu.runtime.kernels.registry import Host, eager_kernel

_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32)
_ROUNDS = 10


class _Philox:
    """Each value of the counter gives a block of four 32-bit words."""

    def __init__(self, seeds: tuple[int, int]) -> None:
        self._key, self._series = (seed % 2**64 for seed in seeds)
        self.counter = 0

    def draw(self, count: int) -> Array:
        """Return whole blocks that hold at least so many words."""
        counters = np.empty((ceil_div(count, 4), 2), "<u8")
        counters[:, 0] = np.arange(self.counter, self.counter + len(counters), dtype=np.uint64)
        counters[:, 1] = self._series
        self.counter += len(counters)
        state, key = counters.view("<u4").T, np.array([self._key], "<u8").view("<u4")[:, None]
        for _ in range(_ROUNDS):
            products = (state[::2] * _MULTIPLIERS)[::-1]
            state[::2] = (products >> 32) ^ state[1::2] ^ key
            state[1::2] = products
            key += _KEY_STEPS
        return counters.view("<u4").ravel()


def _generator(host: Host, stream: Stream) -> _Philox:
    if stream not in host.state.objects:
        seeds = stream.seeds if any(stream.seeds) else (secrets.randbits(64), secrets.randbits(64))
        host.state.objects[stream] = _Philox(seeds)
    generator: _Philox = host.state.objects[stream]
    return generator


def _checked_shape(sizes: list[int]) -> Shape:
    Limit.RANK.check(len(sizes), "its result")
    if min(sizes, default=0) < 0:
        raise RunError(f"the shape {sizes} has a negative size")
    Limit.TENSOR_BYTES.check(8 * prod(size or 1 for size in sizes), f"drawing the shape {sizes}")
    return tuple(sizes)


def _fractions(words: Array) -> Array:
    return (words & 0x7FFFFF).astype(np.float32) * np.float32(2**-23)


@eager_kernel(RandomUniform)
def random_uniform(layer: RandomUniform, host: Host, sizes: Array) -> list[Array]:
    shape = _checked_shape(sizes.ravel().tolist())
    words = _generator(host, layer.stream).draw(prod(shape))
    return [_fractions(words)[: prod(shape)].reshape(shape)]


@eager_kernel(RandomNormal)
def random_normal(layer: RandomNormal, host: Host, sizes: Array) -> list[Array]:
    """The Box-Muller transform."""
    shape = _checked_shape(sizes.ravel().tolist())
    first, second = _fractions(_generator(host, layer.stream).draw(prod(shape))).reshape(-1, 2).T
    radius = np.sqrt(-2 * np.log(np.maximum(first, np.float32(1e-7))))
    angle = (2 * np.pi * second.astype(np.float64)).astype(np.float32)
    pairs = np.stack([np.sin(angle) * radius, np.cos(angle) * radius], 1)
    return [pairs.ravel()[: prod(shape)].reshape(shape)]


@eager_kernel(Multinomial)
def multinomial(layer: Multinomial, host: Host, logits: Array, samples: Array) -> list[Array]:
    if logits.ndim != 2 or logits.shape[1] == 0 or samples.size != 1:
        raise RunError(
            f"logits {list(logits.shape)} and count {list(samples.shape)} are not [n, classes] and []"
        )
    rows, count = _checked_shape([len(logits), samples.item()])
    generator = _generator(host, layer.stream)
    # TensorFlow reserves far more of the stream than a run uses.
    next_run = generator.counter + rows * round_up(count, 4) * 512
    high, low = generator.draw(2 * rows * count).reshape(-1, 2)[: rows * count].T
    generator.counter = next_run
    fractions = ((high & 0xFFFFF) * 2.0**-20 + low.astype(np.float64) * 2.0**-52).reshape(rows, count)
    finite = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    peaks = finite.max(1, keepdims=True, initial=np.finfo(np.float32).min)
    bounds = np.exp(finite - peaks).cumsum(1)
    drawn = [row.searchsorted(picks * row[-1], "right") for row, picks in zip(bounds, fractions, strict=True)]
    return [np.array(drawn, layer.dtype).reshape(rows, count)]
