"""Windows for TFLite's SAME and VALID paddings, and the positions that their taps meet."""

from collections.abc import Sequence
from dataclasses import replace

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.graph import require, require_rank
from tfemu.delegate.layers.window import Pair, Window
from tfemu.errors import Unsupported
from tfemu.parsers.enums import Padding
from tfemu.parsers.model import Shape

MOST_TAPS = 256
"""For a window that is lowered to a slice for each of its positions."""


def axis_padding(padding: int, extent: int, span: int, stride: int) -> Pair:
    """Return the padding before and after one axis. An odd element goes after."""
    require(padding in (Padding.SAME, Padding.VALID), f"its padding {padding} is neither SAME nor VALID")
    if padding == Padding.VALID:
        require(extent + stride >= span - stride + 1, f"its window of {span} does not fit {extent} elements")
        return 0, 0
    total = max((ceil_div(extent, stride) - 1) * stride + span - extent, 0)
    return total // 2, total - total // 2


def padded(window: Window, padding: int, shape: Shape) -> Window:
    """Return the window with the padding that it needs to slide over an NHWC input."""
    require_rank(shape, 4, "input")
    if padding == Padding.SAME:
        # From this dilation on, every tap but a central one meets only padding, so more would be waste.
        down, across = (min(window.dilations[axis], 2 * shape[1 + axis] + 2) for axis in (0, 1))
        window = replace(window, dilations=(down, across))
    rows, columns = (
        axis_padding(padding, shape[1 + axis], window.span(axis), window.strides[axis]) for axis in (0, 1)
    )
    return replace(window, padding=(rows, columns))


def volume_windows(
    size: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: int, shape: Shape
) -> tuple[Window, Window]:
    """Split a window over NDHWC into one whose height is the depth, and one for height and width."""
    require_rank(shape, 5, "input")
    depth = Window((size[0], 1), (strides[0], 1), (dilations[0], 1))
    plane = Window((size[1], size[2]), (strides[1], strides[2]), (dilations[1], dilations[2]))
    return padded(depth, padding, shape[:4]), padded(plane, padding, shape[1:])


def tap_ranges(window: Window, axis: int, extent: int) -> list[range]:
    """Return the indices of the padded axis that each position in the window meets."""
    if window.size[axis] > MOST_TAPS:
        raise Unsupported(f"its window of {window.size[axis]} is longer than {MOST_TAPS}")
    padded_extent = extent + sum(window.padding[axis])
    return axis_taps(padded_extent, window.size[axis], window.strides[axis], window.dilations[axis])


def axis_taps(extent: int, size: int, stride: int, dilation: int) -> list[range]:
    """As `tap_ranges`, for an axis without padding."""
    starts = extent - (size - 1) * dilation
    # A longer stride takes the same one element, but might not fit an array's strides.
    step = min(stride, max(extent, 1))
    return [range(tap * dilation, tap * dilation + starts, step) for tap in range(size)]
