"""The memory through which a `CompiledModel` takes its inputs and gives its outputs."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tfemu.errors import InputError, RunError
from tfemu.parsers.model import Array


class TensorBuffer:
    """LiteRT copies bytes whatever their type. We refuse another type, which there gives noise."""

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> Self:
        """Wrap an array without copying it."""
        if not isinstance(data_array, np.ndarray) or not data_array.flags.c_contiguous:
            raise InputError("data_array must be a C-contiguous NumPy array")
        return cls(data_array.reshape(-1))

    def write(self, data_array: Array) -> None:
        if not isinstance(data_array, np.ndarray):
            raise InputError("data_array must be a NumPy array")
        self._start(data_array.size, data_array.dtype)[:] = data_array.reshape(-1)

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        return self._start(num_elements, output_dtype).copy()

    def get_tensor_details(self) -> dict[str, Any]:
        array = self._live()
        return {"dtype": array.dtype.name, "shape": list(array.shape)}

    def destroy(self) -> None:
        self._array = None

    def _live(self) -> Array:
        if self._array is None:
            raise InputError("this TensorBuffer has been destroyed")
        return self._array

    def _start(self, count: int, dtype: DTypeLike) -> Array:
        """Return a view of the first elements."""
        array = self._live()
        if np.dtype(dtype) != array.dtype:
            raise InputError(f"the buffer holds {array.dtype}, not {np.dtype(dtype)}")
        if not 0 <= count <= array.size:
            raise RunError(f"the buffer holds {array.size:,} elements, not {count:,}")
        return array.reshape(-1)[:count]
