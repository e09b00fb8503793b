"""A model that LiteRT runs for us: arrays go in and come out by tensor index."""

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np

from tfemu.errors import Error, RunError
from tfemu.limits import Limit
from tfemu.parsers.model import Array, Shape
from tfemu.runtime.fallback.isolation import Crash, ForkServer, TooSlow, Worker, with_memory_cap
from tfemu.runtime.fallback.litert import Kernels, open_litert, runtime, silenced

Result = TypeVar("Result")

# For Python and LiteRT themselves, beside what the model needs.
_CHILD_OVERHEAD = 1 << 30
_FAILURES = (ValueError, RuntimeError, MemoryError)


class Rejected(RunError):
    """LiteRT did not run it. The message completes "LiteRT ..."."""


@dataclass(frozen=True)
class FallbackJob:
    """One run of a subgraph."""

    subgraph: int
    feeds: Mapping[int, Array]
    """The inputs and the variables."""
    fetches: Sequence[int]

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(array.shape for array in self.feeds.values())


def on_trial(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that uses LiteRT in a new child process. If that dies or hangs, raise Rejected."""
    return _in_child(_TRIALS, "a trial run", function, *arguments)


def _in_child(
    children: ForkServer | Worker, place: str, function: Callable[..., Result], *arguments: Any
) -> Result:
    runtime()
    seconds, memory = Limit.FALLBACK_SECONDS.maximum, Limit.ARENA_BYTES.maximum + _CHILD_OVERHEAD
    try:
        result: Result = children.call(with_memory_cap, memory, function, *arguments, timeout=seconds)
    except TooSlow as crash:
        raise Rejected(f"{crash} in {place}; set {Limit.FALLBACK_SECONDS.variable} to allow more") from None
    except Crash as crash:
        raise Rejected(f"{crash} in {place}") from None
    return result


class LiteRTModel:
    """One model on one of LiteRT's kernel sets. It is opened when first needed."""

    def __init__(self, content: bytes, kernels: Kernels, preserve: bool = False, threads: int = 1) -> None:
        self.kernels, self._content, self._preserve = kernels, content, preserve
        self._threads = threads
        self._native: Any = None
        self._prepared: dict[int, tuple[Shape, ...]] = {}
        self._proven: set[tuple[int, tuple[Shape, ...], bool]] = set()

    def prove(self, job: FallbackJob, invoke: bool) -> None:
        """Do the job in a child process first, once for each set of shapes, or raise Rejected."""
        if (job.subgraph, job.shapes, invoke) not in self._proven:
            on_trial(_trial, self._content, self.kernels, job, invoke)
            self._proven.add((job.subgraph, job.shapes, invoke))

    def call_in(
        self,
        worker: Worker,
        site: Hashable,
        method: Callable[["LiteRTModel", FallbackJob], Result],
        job: FallbackJob,
    ) -> Result:
        """Call `prepare` or `run` on a twin that lives in the worker, one for each site."""
        key = site, self.kernels, self._digest
        result: Result | None = None
        for model in (None, (self._content, self.kernels, self._preserve)):
            result = _in_child(worker, "a child process", _call_twin, key, model, method, job)
            if result is not None:
                break
        assert result is not None
        return result

    @cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(self._content).digest()

    def prepare(self, job: FallbackJob) -> list[Shape]:
        """Return the shapes of the results, as far as LiteRT knows them before a run."""
        try:
            self._allocate(job)
            dtypes = [np.dtype(self._native.TensorType(index, job.subgraph)) for index in job.fetches]
        except _FAILURES as error:
            raise _rejection(error, "cannot prepare it") from error
        shapes = [self._shape(index, job.subgraph) for index in job.fetches]
        for shape, dtype in zip(shapes, dtypes, strict=True):
            Limit.TENSOR_BYTES.check(prod(filter(None, shape)) * dtype.itemsize, f"the result {list(shape)}")
            if min(shape, default=0) < 0:
                raise Rejected(f"gives it a result of shape {list(shape)}")
        return shapes

    def run(self, job: FallbackJob) -> list[Array]:
        if self._prepared.get(job.subgraph) != job.shapes:
            self.prepare(job)
        try:
            for index, array in job.feeds.items():
                if array.size or array.dtype.hasobject:
                    self._native.SetTensor(index, array, job.subgraph)
            self._native.Invoke(job.subgraph)
            return [self._fetch(index, job.subgraph) for index in job.fetches]
        except _FAILURES as error:
            raise _rejection(error, "failed to run it") from error

    def run_again(self, subgraph: int) -> None:
        """Repeat a job on the inputs that are in place, and leave the results there."""
        self._native.Invoke(subgraph)

    def _allocate(self, job: FallbackJob) -> None:
        if self._native is None:
            # The public methods reach only the first subgraph, so we use the object behind them.
            self._litert = open_litert(
                self._content,
                self.kernels,
                experimental_preserve_all_tensors=self._preserve,
                num_threads=self._threads,
            )
            self._native = self._litert._interpreter
        self._prepared.pop(job.subgraph, None)
        with silenced() if self.kernels is Kernels.XNNPACK else nullcontext():
            for index, array in job.feeds.items():
                if array.shape != self._shape(index, job.subgraph):
                    self._native.ResizeInputTensor(
                        index, np.array(array.shape, np.int32), False, job.subgraph
                    )
            self._native.AllocateTensors(job.subgraph)
        self._prepared[job.subgraph] = job.shapes

    def _shape(self, index: int, subgraph: int) -> Shape:
        return tuple(self._native.TensorSize(index, subgraph).tolist())

    def _fetch(self, index: int, subgraph: int) -> Array:
        shape = self._shape(index, subgraph)
        if 0 not in shape:
            return np.asarray(self._native.GetTensor(index, subgraph))
        # LiteRT cannot return an empty tensor.
        kind = self._native.TensorType(index, subgraph)
        return np.empty(shape, object if kind is np.bytes_ else kind)


def _rejection(error: Exception, action: str) -> Error:
    if isinstance(error, Error):
        return error
    return Rejected(f"{action}: {' '.join(str(error).split()) or type(error).__name__}")


def _trial(content: bytes, kernels: Kernels, job: FallbackJob, invoke: bool) -> None:
    litert = LiteRTModel(content, kernels)
    litert.prepare(job)
    if invoke:
        litert.run(job)


def _call_twin(
    key: Hashable,
    model: tuple[bytes, Kernels, bool] | None,
    method: Callable[[LiteRTModel, FallbackJob], Result],
    job: FallbackJob,
) -> Result | None:
    """In a worker. A model is large, so the caller sends it only after an answer of None."""
    if model:
        _TWINS[key] = LiteRTModel(*model)
    return method(_TWINS[key], job) if key in _TWINS else None


def _load() -> None:
    """Unpickling this in the server also imports what a trial needs."""
    runtime()


_TWINS: dict[Hashable, LiteRTModel] = {}
_TRIALS = ForkServer(_load)
