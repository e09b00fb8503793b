"""AArch64 with NEON and its dot product."""

from llvmlite import ir

from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.vector import INT8, INT32, UINT8, Vec, call_intrinsic, join, literal


class NeonDot(InstructionSet):
    name = "neon"
    features = frozenset({"neon", "dotprod"})
    registers = 32
    byte_operand = INT8
    dot_needs_temporary = False
    word_depth = 1
    converts_halves = True

    def dot_bytes(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        return total.call_exact("llvm.aarch64.neon.sdot.v4i32.v16i8", activations, weights)

    def look_up_bytes(self, table: Ptr, positions: Vec) -> Vec:
        """`tbx` searches 64 entries, and leaves a lane alone if its position is beyond them."""
        results = []
        for part in positions.resize(max(positions.lanes, 16)).split(16):
            found = part.like(0)
            for start in range(0, 256, 64):
                rows = [(table.view(UINT8) + start + 16 * row).load(16) for row in range(4)]
                found = found.call_exact("llvm.aarch64.neon.tbx4.v16i8", *rows, part - start)
            results.append(found)
        return join(results).resize(positions.lanes)

    def pause(self, builder: object) -> None:
        """`yield` takes no time on most cores, so wait for a full instruction barrier instead."""
        call_intrinsic(builder, "llvm.aarch64.isb", ir.VoidType(), [literal(INT32, (15,))])


class NeonMatrix(NeonDot):
    """With `smmla`, which does twice the work of `sdot`."""

    name = "i8mm"
    features = NeonDot.features | {"i8mm"}
    barred = ()
    multiplies_matrices = True

    def multiply_byte_matrices(self, total: Vec, rows: Vec, columns: Vec) -> Vec:
        return total.call_exact("llvm.aarch64.neon.smmla.v4i32.v16i8", rows, columns)
