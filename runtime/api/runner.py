"""One subgraph as a caller drives it: resize, allocate, set, run, get."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np

from tfemu.delegate.counting import round_up
from tfemu.errors import InputError, RunError
from tfemu.limits import Limit, within_memory
from tfemu.parsers.calls import entries_of, loop_results, results_of
from tfemu.parsers.constants import constant_array, stored_count
from tfemu.parsers.model import ABSENT, Array, Shape, Subgraph, Tensor
from tfemu.runtime.linking import LinkedModule
from tfemu.runtime.memory import ALIGNMENT
from tfemu.runtime.session import Session
from tfemu.runtime.strings import as_strings


class Runner:
    def __init__(self, session: Session, number: int) -> None:
        self._session, self._number = session, number
        self._shapes = {i: self.subgraph.tensors[i].shape for i in self.subgraph.inputs}
        self._results = frozenset(results_of(session.model, number))
        self._is_entry = number in entries_of(session.model)
        self._release()

    @property
    def subgraph(self) -> Subgraph:
        return self._session.model.subgraphs[self._number]

    @property
    def _current(self) -> LinkedModule | None:
        """A subgraph that only operators call shows its last call, unless it has been inlined."""
        return self._linked if self._is_entry else self._session.latest(self._number)

    def _release(self) -> None:
        self._linked: LinkedModule | None = None
        self.run: Callable[[], object] = _refuse_to_run
        self._inputs: dict[int, Array] = {}
        self._tensors: dict[int, Array] = {}
        self._caches: dict[int, Array] = {}
        """The outputs that are inputs updated in place, such as a language model's keys and values."""

    def allocate(self) -> None:
        """As in TFLite, this does nothing unless a shape has changed, and then it resets the variables."""
        if self._linked:
            return
        session, shapes = self._session, [self._shapes[i] for i in self.subgraph.inputs]
        with within_memory():
            linked = session.link(self._number, shapes, may_wait=self._may_be_passing())
            linked.prepare(session)
        session.reset_variables(self._number)
        self._linked, self.run, self._tensors = linked, partial(linked.run, session), linked.tensors
        self._inputs = {i: linked.tensors[i] for i in self._shapes}

    def _may_be_passing(self) -> bool:
        """Tell whether the shapes may never come again: they are not the first, or a length is open."""
        tensors = self.subgraph.tensors
        resized = [tensors[i] for i, shape in self._shapes.items() if shape != tensors[i].shape]
        is_first = self._session.latest(self._number) is None
        return any(not is_first or -1 in (tensor.shape_signature or ())[1:] for tensor in resized)

    def resize(self, index: int, shape: Shape, strict: bool = False) -> None:
        if not 0 <= index < len(self.subgraph.tensors):
            raise RunError(f"cannot resize tensor {index}: there are {len(self.subgraph.tensors)} tensors")
        tensor, current = self.subgraph.tensors[index], self.shape(index)
        if shape == current:
            return
        refusal = f"cannot resize {self._name(index)} to {list(shape)}"
        Limit.RANK.check(len(shape), self._name(index))
        if tensor.is_constant or min(shape, default=0) < 0:
            raise RunError(f"{refusal}: {'it is a constant' if tensor.is_constant else 'a size is negative'}")
        if strict and not _matches(shape, signature := tensor.shape_signature or current):
            raise RunError(f"{refusal}: with strict=True only the -1 in {list(signature)} may change")
        if index in self._shapes:
            self._shapes[index] = shape
        elif tensor.is_variable:
            self._session.resize_variable(self._number, index, shape)
        # Scripts often resize outputs too. Their shapes follow from the inputs.
        self._release()

    def shape(self, index: int) -> Shape:
        if linked := self._current:
            return linked.shape(index)
        return self._shapes.get(index, self.subgraph.tensors[index].shape)

    def set(self, index: int, value: Any) -> None:
        target = self._inputs.get(index)
        if (
            target is not None
            and type(value) is np.ndarray
            and value.shape == target.shape
            and (value.dtype.kind == "S" if target.dtype.hasobject else value.dtype == target.dtype)
        ):
            target[...] = value
        else:
            self._check_and_set(index, value)

    def get(self, index: int) -> Any:
        """Return a copy. As in LiteRT, a numeric tensor of rank 0 comes as a NumPy scalar."""
        array = self._tensors.get(index) if index in self._results else None
        if array is None:
            array = self.array(index)
        return array.copy() if array.ndim or array.dtype.hasobject else array[()]

    def get_named(self, outputs: Mapping[str, int]) -> dict[str, Any]:
        """Return copies of outputs, as `get` does."""
        copies = _copied_together(self._caches) if self._caches else {}
        return {name: copies.pop(i) if i in copies else self.get(i) for name, i in outputs.items()}

    def array(self, index: int) -> Array:
        """Return the tensor's own memory."""
        tensor = self._tensor(index)
        if tensor.is_constant:
            # LiteRT gives the values that a sparse tensor stores, without its zeros.
            stored = replace(tensor, shape=(stored_count(tensor),), sparsity=None)
            return constant_array(stored if tensor.sparsity else tensor)
        linked = self._current
        if not linked and (result := self._loop_result(index)) is not None:
            return result
        if not linked and (self._is_entry or self._session.settings.preserve_all_tensors):
            raise InputError(f"{self._name(index)} has no memory yet; call allocate_tensors() first")
        lasts = index in self._results or index in self._shapes or tensor.is_variable
        if not (linked and (lasts or self._session.settings.preserve_all_tensors)):
            raise InputError(
                f"{self._name(index)} is an intermediate, which is fused away or overwritten; "
                "pass experimental_preserve_all_tensors=True to keep it"
            )
        if index in linked.tensors or index in linked.module.constants:
            return linked.tensors[index]
        return np.full(self.shape(index), b"" if tensor.dtype.hasobject else 0, tensor.dtype)

    def _loop_result(self, index: int) -> Array | None:
        """The body of a loop that runs natively has no tensors of its own, but its last results are kept."""
        for entry in entries_of(self._session.model):
            result = loop_results(self._session.model, entry).get((self._number, index), ABSENT)
            if (caller := self._session.latest(entry)) and result in caller.tensors:
                return caller.tensors[result]
        return None

    def _check_and_set(self, index: int, value: Any) -> None:
        tensor = self._tensor(index)
        refusal = f"Cannot set tensor: {self._name(index)}"
        if index not in self._shapes and not tensor.is_variable:
            raise InputError(f"{refusal} is not an input or a variable; the inputs are {list(self._shapes)}")
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise InputError(f"{refusal} needs an array: {error}") from error
        if array.dtype.kind in "SUO" and tensor.dtype.hasobject:
            array = as_strings(np.array(value, object))
        if array.dtype.newbyteorder("=") != tensor.dtype:
            raise InputError(f"{refusal} has type {tensor.type_name}, but the value has type {array.dtype}")
        if array.shape != self.shape(index):
            raise InputError(
                f"{refusal} has shape {list(self.shape(index))}, but the value has shape {list(array.shape)}"
            )
        self.array(index)[...] = array

    def _tensor(self, index: int) -> Tensor:
        tensors = self.subgraph.tensors
        if not 0 <= operator.index(index) < len(tensors):
            raise InputError(f"there is no tensor {index}: subgraph {self._number} has {len(tensors)}")
        return tensors[index]

    def _name(self, index: int) -> str:
        return f"tensor {index} {self.subgraph.tensors[index].name!r}"


def _copied_together(arrays: Mapping[int, Array]) -> dict[int, Array]:
    """One large block gets huge pages. Separate copies' page faults would outlast a decoding step."""
    sizes = [round_up(array.nbytes, ALIGNMENT) for array in arrays.values()]
    block, copies = np.empty(sum(sizes), np.uint8), {}
    for (index, array), start in zip(arrays.items(), accumulate(sizes, initial=0), strict=False):
        copies[index] = np.ndarray(array.shape, array.dtype, block, start)
        copies[index][...] = array
    return copies


def _matches(shape: Shape, signature: Shape) -> bool:
    return len(shape) == len(signature) and all(
        allowed in (-1, size) for size, allowed in zip(shape, signature, strict=True)
    )


def _refuse_to_run() -> NoReturn:
    raise RunError("the model is not ready; call allocate_tensors() first, and again after each resize")
