"""Memory between pages that fault, for everything whose address generated code is given."""

import ctypes
import mmap
import sys

import numpy as np

from tests.support.guards import POISON

PAGE = mmap.PAGESIZE


def _forbid(page):
    where = ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*where, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(*where, 0) == 0


class Fences:
    """For `Settings.allocator`. Each buffer starts poisoned, and touches the page before or after it."""

    def __init__(self, at_end):
        self._at_end, self._margins = at_end, []
        self.blocks = []
        """The pages between each pair of fences."""

    def __call__(self, size):
        room = -(-size // PAGE) * PAGE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE, access=mmap.ACCESS_COPY), np.uint8)
        for fence in (pages[:PAGE], pages[-PAGE:]):
            _forbid(fence)
        self.blocks.append(block := pages[PAGE:-PAGE])
        block[:] = POISON
        start = room - size if self._at_end else 0
        self._margins += [block[:start], block[start + size :]]
        return block[start : start + size]

    def locate(self, address):
        """Return the number of the block that holds an address and the offset in it, or None."""
        offsets = ((number, address - block.ctypes.data) for number, block in enumerate(self.blocks))
        return next(((n, offset) for n, offset in offsets if 0 <= offset < self.blocks[n].size), None)

    def check(self):
        assert all(np.all(margin == POISON) for margin in self._margins), "a write beside a buffer"
