"""Constants' stored bytes to arrays, and back."""

import numpy as np

from tfemu.errors import InputError, ModelError
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import DTYPES, Array, Tensor
from tfemu.parsers.sparse import count_stored, densify

# The first value of a byte is in its lowest bits.
_PACKED_BITS = {TensorType.INT4: 4, TensorType.UINT4: 4, TensorType.INT2: 2}


def constant_array(tensor: Tensor) -> Array:
    """Return the tensor's values, read-only. The array is a view of the file where it can be."""
    if tensor.data is None:
        raise ModelError(f"tensor {tensor.name!r} is not a constant")
    count = stored_count(tensor)
    values: Array
    if count == 0:
        values = np.empty(0, tensor.dtype)
    elif tensor.type == TensorType.STRING:
        values = _decode_strings(tensor.data, count)
    elif tensor.type in _PACKED_BITS:
        packed = np.frombuffer(tensor.data, tensor.dtype, stored_bytes(tensor.type, count))
        values = unpack(packed, _PACKED_BITS[tensor.type])[:count]
    elif tensor.type == TensorType.BOOL:
        # NumPy and generated code both assume that a bool's byte is 0 or 1.
        values = np.frombuffer(tensor.data, np.uint8, count) != 0
    else:
        values = np.require(np.frombuffer(tensor.data, tensor.dtype, count), requirements="A")
    if tensor.sparsity is not None:
        values = densify(values, tensor.sparsity, tensor.shape)
    values.flags.writeable = False
    return values.reshape(tensor.shape)


def constant_bytes(array: Array, type: TensorType) -> memoryview:
    """Return the bytes that store the array as a dense constant of this type."""
    if type == TensorType.STRING:
        return memoryview(_encode_strings(array))
    values = np.asarray(array, DTYPES[type]).ravel()
    if type in _PACKED_BITS:
        values = _pack(values, type)
    return memoryview(values.tobytes())


def stored_count(tensor: Tensor) -> int:
    return tensor.size if tensor.sparsity is None else count_stored(tensor.sparsity, tensor.shape)


def stored_bytes(type: TensorType, count: int) -> int:
    """Return the bytes that so many values take. For strings, those of the index alone."""
    if type == TensorType.STRING:
        return 4 * (count + 2) if count else 0
    return (count * stored_bits(type) + 7) // 8


def stored_bits(type: TensorType) -> int:
    return _PACKED_BITS.get(type, 8 * DTYPES[type].itemsize)


def has_stored_rows(tensor: Tensor) -> bool:
    """Tell whether the tensor is a dense constant matrix, each of whose rows starts on a byte."""
    is_matrix = tensor.is_constant and len(tensor.shape) == 2 and tensor.size > 0 and not tensor.sparsity
    return is_matrix and tensor.shape[1] * stored_bits(tensor.type) % 8 == 0


def stored_rows(tensor: Tensor) -> Array:
    """Return such a matrix as a view of the file, with values narrower than a byte still packed."""
    assert tensor.data is not None
    count = stored_bytes(tensor.type, tensor.size) // tensor.dtype.itemsize
    elements = np.require(np.frombuffer(tensor.data, tensor.dtype, count), requirements="A")
    return elements.reshape(tensor.shape[0], -1)


def string_bounds(data: memoryview) -> Array:
    """Return the offsets at which the strings start, and the last one ends."""
    count = int.from_bytes(data[:4], "little")
    header = 4 * (count + 2)
    if header > len(data):
        raise ModelError(f"its buffer of {len(data):,} bytes cannot hold the {count:,} strings it announces")
    bounds = np.frombuffer(data, "<i4", count + 1, 4)
    if bounds[0] < header or bounds[-1] > len(data) or (bounds[1:] < bounds[:-1]).any():
        raise ModelError(f"the offsets of its strings do not rise within its buffer of {len(data):,} bytes")
    return bounds


def _decode_strings(data: memoryview, count: int) -> Array:
    bounds = string_bounds(data).tolist()
    return np.array([bytes(data[bounds[i] : bounds[i + 1]]) for i in range(count)], object)


def _encode_strings(array: Array) -> bytes:
    items = [item.encode() if isinstance(item, str) else bytes(item) for item in np.ravel(array).tolist()]
    bounds = np.cumsum([4 * (len(items) + 2), *map(len, items)])
    return np.array([len(items), *bounds], "<i4").tobytes() + b"".join(items)


def unpack(packed: Array, bits: int) -> Array:
    """Give each value of `bits` bits along the last axis an element of its own."""
    if bits >= 8:
        return packed
    values = np.empty((*packed.shape, 8 // bits), packed.dtype)
    for lane in range(8 // bits):
        # Up to the top of the byte and down again, which extends the sign of signed types.
        values[..., lane] = (packed << (8 - bits * (lane + 1))) >> (8 - bits)
    return values.reshape(*packed.shape[:-1], -1)


def _pack(values: Array, type: TensorType) -> Array:
    bits = _PACKED_BITS[type]
    if ((values << (8 - bits)) >> (8 - bits) != values).any():
        raise InputError(f"values from {values.min()} to {values.max()} do not fit {type.name.lower()}")
    lanes = np.pad(values.view(np.uint8), (0, -len(values) % (8 // bits))).reshape(-1, 8 // bits)
    shifted = (lanes & (2**bits - 1)) << np.arange(0, 8, bits, dtype=np.uint8)
    packed: Array = np.bitwise_or.reduce(shifted, axis=1)
    return packed
