"""x86-64 with AVX-512 and its VNNI dot products."""

import numpy as np

from tfemu.parsers.model import Array
from tfemu.runtime.jit.isa.avx2 import Avx2
from tfemu.runtime.jit.isa.avx_vnni import AvxVnni
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.vector import INT16, UINT8, Vec, join


class Avx512Vnni(AvxVnni):
    name = "avx512vnni"
    features = Avx2.features | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"}
    barred = ()
    lanes = 16
    registers = 32
    pack_intrinsic = "llvm.x86.avx512.{}.512"

    def pack_byte_table(self, table: Array) -> Array:
        """Pair each entry of the lower half with the one 128 further on."""
        return table.view(np.uint8).reshape(2, 128).T.ravel()

    def look_up_bytes(self, table: Ptr, positions: Vec) -> Vec:
        """Fetch pairs of entries as words, since permuting bytes needs VBMI, which Cascade Lake lacks."""
        quarters = [(table.view(INT16) + start).load(32) for start in range(0, 128, 32)]
        results = []
        for part in positions.resize(max(positions.lanes, 32)).split(32):
            places = part.cast(INT16)
            lower, upper = (self.choose_words(quarters[n], quarters[n + 1], places) for n in (0, 2))
            pairs = upper.where((places & 64).differs(0), lower)
            results.append((pairs >> 8).where(places > 127, pairs).cast(UINT8))
        return join(results).resize(positions.lanes)

    def choose_words(self, first: Vec, second: Vec, places: Vec) -> Vec:
        """Return the words that the low six bits of `places` name, among two registers' 64."""
        return first.call_exact("llvm.x86.avx512.vpermi2var.hi.512", places, second)
