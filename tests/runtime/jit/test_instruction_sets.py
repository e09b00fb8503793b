"""Choosing an instruction set, and the assembly for CPUs that the tests may have no way to run."""

import re
from dataclasses import replace

import numpy as np
import pytest
from llvmlite import binding

from tests.runtime.jit.families import FAMILIES, draw
from tests.runtime.jit.machines import ARM, routines_of
from tests.support.graphs import Sketch, stage
from tfemu.delegate.layers.convolution import Convolution
from tfemu.delegate.layers.window import Window
from tfemu.errors import InputError
from tfemu.runtime.jit import compiler, machine
from tfemu.runtime.jit.isa.avx2 import Avx2
from tfemu.runtime.jit.isa.avx512 import Avx512Vnni
from tfemu.runtime.jit.isa.avx_vnni import AvxVnni
from tfemu.runtime.jit.isa.neon import NeonDot, NeonMatrix
from tfemu.runtime.jit.machine import Machine

X86, APPLE = "x86_64-unknown-linux-gnu", "arm64-apple-darwin24.1.0"
TARGETS = {
    "znver4": Machine(Avx512Vnni(), X86, "znver4", ""),
    "cascadelake": Machine(Avx512Vnni(), X86, "cascadelake", ""),
    "sapphirerapids": Machine(Avx512Vnni(), X86, "sapphirerapids", ""),
    "apple-m1": Machine(NeonDot(), APPLE, "apple-m1", "+neon,+dotprod"),
    "neoverse-v1": Machine(NeonDot(), ARM, "neoverse-v1", "+neon,+dotprod,+sve"),
}
# These run elsewhere, so they take no turn among the targets that are only compiled.
INSPECTED = TARGETS | {
    "znver3": Machine(Avx2(), X86, "znver3", ""),
    "alderlake": Machine(AvxVnni(), X86, "alderlake", ""),
    "neoverse-v2": Machine(NeonMatrix(), ARM, "neoverse-v2", "+neon,+dotprod,+i8mm"),
}


def assembly(graph, target):
    """Return the verified text of each routine that the graph needs."""
    modules = [compiler.build_module(routine, target) for routine in routines_of(graph, target)]
    for module in modules:
        module.verify()
    return [compiler._target(target).emit_assembly(module) for module in modules]


def library_calls(cpu, name, seed):
    texts = assembly(draw(name, seed)[0], TARGETS[cpu])
    return re.findall(r"^\s+(?:callq|bl)\s.*", "\n".join(texts), re.MULTILINE)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_layer_compiles_and_calls_no_library(in_child, name):
    for seed in range(FAMILIES[name].seeds):
        cpu = list(TARGETS)[seed % len(TARGETS)]
        assert in_child(library_calls, cpu, name, seed) == [], f"seed {seed} on {cpu}"


def inner_loop(cpu, dtype, size, instruction, width=28, outputs=128):
    """Return the instructions of the loop that holds the most of this one, in a convolution."""
    sketch, is_float = Sketch(), dtype == np.float32
    x = sketch.input((1, width, width, 96), dtype)
    if dtype == np.int16:
        layer = Convolution(window=Window((size, size)), stage=stage(dtype=dtype))
        y = sketch.add(
            layer, x, sketch.random((outputs, size, size, 96), np.int8), sketch.random((outputs,), np.int64)
        )
    else:
        y = sketch.convolve(x, size, outputs, zero_point=0 if is_float else 3)
    (text,) = assembly(sketch.graph(y), INSPECTED[cpu])
    loops = re.findall(r"^(\.?LBB\w+):\n((?:(?!\.?LBB).*\n)*?).*\s\1\n", text, re.MULTILINE)
    return max((body for _, body in loops), key=lambda body: body.count(instruction)).splitlines()


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("cpu", ["znver4", "cascadelake", "sapphirerapids"])
@pytest.mark.parametrize(
    ("dtype", "instruction"), [(np.int8, "vpdpbusd"), (np.int16, "vpdpwssd"), (np.float32, "vfmadd")]
)
def test_avx512_sums_in_whole_registers_without_spills(in_child, dtype, instruction, cpu, size):
    loop = in_child(inner_loop, cpu, dtype, size, instruction)
    products = [line for line in loop if instruction in line]
    assert len(products) >= max(16, len(loop) // 2), "\n".join(loop)
    assert all("%zmm" in line for line in products)
    assert not [line for line in loop if "%ymm" in line or "(%rsp)" in line]


@pytest.mark.parametrize(("width", "outputs"), [(9, 48), (5, 80), (12, 8)])
@pytest.mark.parametrize(
    ("cpu", "dtype", "instruction"),
    [
        ("znver3", np.int8, "vpmaddwd"),
        ("znver3", np.float32, "vfmadd"),
        ("alderlake", np.int8, "vpdpbusd"),
        ("alderlake", np.int16, "vpdpwssd"),
        ("cascadelake", np.int8, "vpdpbusd"),
        ("cascadelake", np.float32, "vfmadd"),
    ],
)
def test_the_fullest_and_the_tallest_tiles_do_not_spill(in_child, dtype, instruction, cpu, width, outputs):
    loop = in_child(inner_loop, cpu, dtype, 1, instruction, width, outputs)
    assert sum(instruction in line for line in loop) >= 8
    assert not [line for line in loop if "(%rsp)" in line], "\n".join(loop)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("cpu", ["apple-m1", "neoverse-v1"])
@pytest.mark.parametrize(
    ("dtype", "instruction"), [(np.int8, "sdot"), (np.int16, "smlal"), (np.float32, "fmla")]
)
def test_neon_sums_without_spills(in_child, dtype, instruction, cpu, size):
    loop = in_child(inner_loop, cpu, dtype, size, instruction)
    assert sum(instruction in line for line in loop) >= max(16, len(loop) // 2), "\n".join(loop)
    assert not [line for line in loop if "[sp" in line], "\n".join(loop)


@pytest.mark.parametrize("size", [1, 3])
def test_the_byte_matrix_product_sums_without_spills(in_child, size):
    loop = in_child(inner_loop, "neoverse-v2", np.int8, size, "smmla")
    assert sum("smmla" in line for line in loop) >= max(16, len(loop) // 2), "\n".join(loop)
    assert not [line for line in loop if "[sp" in line], "\n".join(loop)


@pytest.fixture
def pretend_host(monkeypatch, tmp_path):
    """Give a function that sets what LLVM and the system say of the CPU. None is a failure to list it."""

    def forget():
        machine._host_features.cache_clear()
        machine.host_machine.cache_clear()

    def pretend(triple, features, cpu_info=""):
        def listed():
            if features is None:
                raise RuntimeError("failed to get host cpu features")
            return dict.fromkeys(features, True)

        monkeypatch.setattr(binding, "get_process_triple", lambda: triple)
        monkeypatch.setattr(binding, "get_host_cpu_features", listed)
        monkeypatch.setattr(machine, "_CPU_INFO", tmp_path / "cpuinfo")
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nFeatures\t: {cpu_info}\n")
        forget()

    yield pretend
    forget()


AVX2 = ["avx", "avx2", "f16c", "fma"]
SKYLAKE = [*AVX2, "avx512bw", "avx512dq", "avx512f", "avx512vl"]


@pytest.mark.parametrize(
    ("host", "names"),
    [
        ((X86, ["sse4.2"]), ["portable"]),
        ((X86, SKYLAKE), ["avx2", "portable"]),
        ((X86, [*SKYLAKE, "avx512vnni"]), ["avx512vnni", "avx2", "portable"]),
        ((ARM, ["neon", "fp-armv8", "lse"], "fp asimd atomics asimddp"), ["neon", "portable"]),
        ((X86, [*AVX2, "avxvnni"]), ["avxvnni", "avx2", "portable"]),
        ((ARM, ["neon"], "fp asimd asimddp i8mm bf16"), ["i8mm", "neon", "portable"]),
        ((ARM, ["neon", "fp-armv8"], "fp asimd crc32"), ["portable"]),
        ((APPLE, None), ["neon", "portable"]),
        ((APPLE, []), ["neon", "portable"]),
        (("riscv64-unknown-linux-gnu", None), ["portable"]),
    ],
)
def test_the_best_instruction_set_is_the_default(pretend_host, host, names):
    pretend_host(*host)
    assert list(machine.host_instruction_sets()) == names
    chosen = machine.host_machine()
    assert chosen.isa.name == names[0]
    assert {f"+{feature}" for feature in chosen.isa.features} <= set(chosen.features.split(","))


@pytest.mark.parametrize("name", ["avx512vnni", "avxvnni", "avx2", "portable"])
def test_no_set_gets_the_instructions_of_a_better_one(pretend_host, name):
    pretend_host(X86, [*SKYLAKE, "avx512vnni", "avxvnni", "avx10.1"])
    sketch = Sketch()
    graph = sketch.graph(sketch.convolve(sketch.input((1, 2, 2, 8), np.int8), outputs=32))
    (text,) = assembly(graph, replace(machine.host_machine(name), cpu="graniterapids"))
    assert ("%zmm" in text, "vpdp" in text) == (name == "avx512vnni", "vnni" in name)


def test_one_that_the_cpu_lacks_is_refused(pretend_host):
    pretend_host(X86, AVX2)
    with pytest.raises(InputError, match="avx2, portable, not 'neon'"):
        machine.host_machine("neon")
