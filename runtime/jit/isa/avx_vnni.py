"""x86-64 with AVX2 and the VNNI dot products in its registers, as Intel's laptops have since Alder Lake."""

from tfemu.runtime.jit.isa.avx2 import Avx2
from tfemu.runtime.jit.vector import UINT8, Vec


class AvxVnni(Avx2):
    name = "avxvnni"
    features = Avx2.features | {"avxvnni"}
    barred: tuple[str, ...] = ("avx512", "avx10", "avxvnniint")
    # For Intel's cores LLVM would split `vpdpwssd` in two, for a latency that a tile hides.
    tuning = ("fast-dpwssd",)
    byte_operand = UINT8
    dot_needs_temporary = False

    def dot_bytes(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        return total.call_exact(f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}", activations, weights)

    def dot_words(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        return total.call_exact(f"llvm.x86.avx512.vpdpwssd.{32 * self.lanes}", activations, weights)
