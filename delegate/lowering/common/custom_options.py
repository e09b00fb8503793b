"""The two forms in which custom operators store their options: a FlexBuffer map, or a C structure."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from flatbuffers import flexbuffers

from tfemu.delegate.graph import require
from tfemu.errors import ModelError
from tfemu.parsers.enums import Padding
from tfemu.parsers.model import Operator


@contextmanager
def option_map(operator: Operator, complaint: str) -> Iterator[flexbuffers.Map]:
    """Open the map. Its entries are decoded only when read, so any read in the block may meet damage."""
    try:
        yield flexbuffers.GetRoot(operator.custom_options).AsMap
    except (ValueError, TypeError, LookupError, OverflowError, struct.error) as error:
        raise ModelError(f"its options {complaint}: {error!r}") from error


def mediapipe_options(operator: Operator, count: int) -> tuple[int, ...]:
    """Return the padding and the next fields of the C structure that a MediaPipe operator stores."""
    stored = operator.custom_options
    require(len(stored) >= 4 * count, f"its options must have {4 * count} bytes, not {len(stored)}")
    padding, *others = struct.unpack_from(f"<{count}i", stored)
    # The C enumeration starts with "unknown".
    require(padding in (1, 2), f"its padding {padding} is neither SAME (1) nor VALID (2)")
    return Padding(padding - 1), *others
