"""Compiled and planned modules on disk, so that a model's next start only has to link them."""

import copyreg
import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfemu.delegate.arithmetic import REFERENCE
from tfemu.delegate.module import CompileOptions, Module
from tfemu.limits import Limit
from tfemu.parsers.model import Array, Model, Shape, Tensor
from tfemu.parsers.reader import is_as_read
from tfemu.runtime.jit.cache import MAXIMUM_BYTES, CodeCache
from tfemu.runtime.program import Blueprint
from tfemu.runtime.settings import Settings
from tfemu.runtime.weights import release_pages

# A smaller model is compiled in less time than the cache takes to open.
_FEWEST_OPERATORS = 24
_LARGEST_ENTRY = MAXIMUM_BYTES // 4
_HASHED_AT_ONCE = 4 << 20


class Start(NamedTuple):
    module: Module
    blueprint: Blueprint | None = None
    """That of its first stage."""


class StartCache:
    """An entry is named by all that went into it: the file's bytes, the settings, our source and the CPU.

    It holds no weights but those that folding made. The others are places in the file.
    """

    def __init__(self, model: Model) -> None:
        assert model.source
        self._model, self._content = model, np.frombuffer(model.source, np.uint8)
        self._files, self._digest = CodeCache("starts"), self._hash()

    @classmethod
    def of(cls, model: Model, settings: Settings) -> "StartCache | None":
        """Return the model's cache, if its bytes and the settings say it all."""
        operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators]
        is_plain = settings.arithmetic is REFERENCE and not (
            settings.arithmetic_overrides or settings.refused
        )
        # A script may register another function for a custom operator.
        is_closed = is_as_read(model) and all(operator.code != "CUSTOM" for operator in operators)
        uses_jit = "jit" in settings.backends and find_spec("llvmlite")
        suits = is_plain and is_closed and uses_jit and len(operators) >= _FEWEST_OPERATORS
        return cls(model) if suits else None

    def key(self, options: CompileOptions, subgraph: int, shapes: Sequence[Shape]) -> str:
        from tfemu.runtime.jit.machine import host_machine

        machine, limits = host_machine(), [limit.maximum for limit in Limit]
        choices = replace(options, disabled_passes=frozenset()), sorted(options.disabled_passes)
        cpu = machine.isa.name, machine.triple, machine.cpu, machine.features
        parts = self._digest, _source_digest(), sys.version, np.__version__, cpu, limits, choices
        return hashlib.sha256(repr((*parts, subgraph, shapes)).encode()).hexdigest()

    def load(self, key: str) -> Start | None:
        stored = self._files.load(key)
        return _Unpickler(stored, self._model, self._content).load() if stored else None

    def store(self, key: str, start: Start) -> None:
        # The file is mapped, and a converter may have written over it since it was read.
        if self._hash() != self._digest:
            return
        with suppress(pickle.PicklingError):
            _Pickler(entry := _Entry(), self._model, self._content).dump(start)
            self._files.store(key, entry.getvalue())
            self._files.trim()

    def _hash(self) -> str:
        digest = hashlib.sha256()
        for start in range(0, self._content.size, _HASHED_AT_ONCE):
            digest.update((part := self._content[start : start + _HASHED_AT_ONCE]).data)
            release_pages(part)
        return digest.hexdigest()


@functools.cache
def _source_digest() -> str:
    folders = (Path(__file__).parents[1] / name for name in ("parsers", "delegate", "runtime"))
    sources = (path for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


def _tensor(model: Model, subgraph: int, index: int) -> Tensor:
    return model.subgraphs[subgraph].tensors[index]


def _in_file(content: Array, offset: int, shape: Shape, dtype: Any, strides: Sequence[int]) -> Array:
    return np.ndarray(shape, dtype, content, offset, strides)


class _Entry(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _LARGEST_ENTRY:
            raise pickle.PicklingError("the entry would push too many others out")
        return super().write(data)


class _Pickler(pickle.Pickler):
    """It leaves out the first argument of the two functions above, which `_Unpickler` puts back."""

    def __init__(self, file: io.BytesIO, model: Model, content: Array) -> None:
        subgraphs = enumerate(model.subgraphs)
        places = {tensor: (n, i) for n, graph in subgraphs for i, tensor in enumerate(graph.tensors)}
        first = content.ctypes.data

        def reduce_array(array: Array) -> Any:
            if 0 <= (offset := array.ctypes.data - first) < content.size:
                return _in_file, (offset, array.shape, array.dtype, array.strides)
            return array.__reduce_ex__(pickle.HIGHEST_PROTOCOL)

        def reduce_tensor(tensor: Tensor) -> Any:
            if tensor not in places and tensor.data is not None:
                raise pickle.PicklingError("a lowering has made a constant tensor of its own")
            return (_tensor, places[tensor]) if tensor in places else tensor.__reduce_ex__(2)

        reducers: dict[type, Any] = {np.ndarray: reduce_array, Tensor: reduce_tensor}
        self.dispatch_table = {**copyreg.dispatch_table, **reducers}
        super().__init__(file, pickle.HIGHEST_PROTOCOL)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stored: bytes, model: Model, content: Array) -> None:
        super().__init__(io.BytesIO(stored))
        self._first_arguments = {_tensor: model, _in_file: content}

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return (
            functools.partial(found, self._first_arguments[found])
            if module == __name__ and name != "Start"
            else found
        )
