"""The disk cache of compiled code, and the memory that loaded code takes."""

import errno
import gc
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from tests.runtime.jit.families import FAMILIES, draw
from tests.runtime.jit.machines import routines_of, sharing_everything
from tests.support.graphs import Sketch, run_program
from tests.support.oracle import assert_same
from tests.support.random_graphs import RandomModel
from tfemu import Interpreter
from tfemu.errors import MissingDependency
from tfemu.runtime.jit import cache, compiler
from tfemu.runtime.jit.cache import CodeCache
from tfemu.runtime.jit.driver import Drive
from tfemu.runtime.jit.isa.neon import NeonDot
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.machine import host_machine
from tfemu.runtime.program import Program
from tfemu.runtime.settings import Settings

ROUTINES = 3
"""The driver, and one for each layer of `graph`."""


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TFEMU_CACHE_DIR", str(tmp_path / "cache"))
    return CodeCache().folder


def graph(zero_point=1):
    sketch = Sketch()
    x = sketch.convolve(sketch.input((1, 3, 3, 2), np.int8), zero_point=zero_point)
    return sketch.graph(sketch.convolve(x, size=2))


def compilations(zero_point=1):
    """Run the graph, check its results, and return how many routines that compiled."""
    with patch.object(compiler, "compile_object", wraps=compiler.compile_object) as spy:
        results = run_program(Program(graph(zero_point), Settings(("jit",))))
    assert_same(results, run_program(Program(graph(zero_point), Settings(("numpy",)))))
    return spy.call_count


def test_a_hit_compiles_nothing_even_for_other_parameters(folder):
    assert [compilations(), compilations(), compilations(zero_point=9)] == [ROUTINES, 0, 0]
    assert len(list(folder.iterdir())) == ROUTINES
    assert os.name != "posix" or folder.stat().st_mode & 0o777 == 0o700


def test_processes_fill_it_at_once_and_agree_on_the_keys(folder):
    command = [sys.executable, "-c", f"from {__name__} import compilations; compilations()"]
    root = Path(__file__).parents[3]
    writers = [
        subprocess.Popen(command, cwd=root, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    ]
    assert [writer.wait(200) for writer in writers] == [0, 0]
    assert len(list(folder.iterdir())) == ROUTINES
    assert compilations() == 0


def test_no_key_holds_an_address_or_a_nameless_function():
    graphs = (draw(name, seed)[0] for name, family in FAMILIES.items() for seed in range(family.seeds))
    for routine in (routine for each in graphs for routine in routines_of(each, host_machine())):
        assert not re.search(r" at 0x|<lambda>|<locals>|\.\.\.", repr(routine))


def test_keys_differ_by_cpu_instruction_set_and_version(monkeypatch):
    host = replace(host_machine(), isa=InstructionSet())
    changes = [{"cpu": "other"}, {"features": "+other"}, {"triple": "other"}, {"isa": NeonDot()}, {}]
    keys = [compiler.symbol(Drive(), replace(host, **change)) for change in changes]
    monkeypatch.setattr(compiler, "_generator_version", compiler._generator_version.__wrapped__)
    assert compiler.symbol(Drive(), host) == keys[-1]
    with patch("llvmlite.__version__", "0.0.1"):
        keys.append(compiler.symbol(Drive(), host))
    with patch.object(Path, "read_bytes", return_value=b"an edit"):
        keys.append(compiler.symbol(Drive(), host))
    assert len(set(keys)) == len(keys)


def flip_a_bit(path, other):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "emptied": lambda path, other: path.write_bytes(b""),
    "truncated": lambda path, other: path.write_bytes(path.read_bytes()[:-1]),
    "flipped": flip_a_bit,
    "swapped": lambda path, other: path.write_bytes(other.read_bytes()),
    "foreign": lambda path, other: path.write_text("<html>Not found</html>"),
}
if os.name == "posix":
    DAMAGE["writable by others"] = lambda path, other: path.chmod(0o666)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_costs_one_compile(folder, damage):
    compilations()
    DAMAGE[damage](*sorted(folder.iterdir())[:2])
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.skipif(os.name != "posix", reason="needs owners of files")
def test_another_users_files_are_not_run(folder):
    compilations()
    with patch("os.geteuid", return_value=os.geteuid() + 1):
        assert compilations() == ROUTINES


def test_a_folder_in_the_place_of_a_file_costs_a_compile(folder):
    compilations()
    (path := min(folder.iterdir())).unlink()
    path.mkdir()
    assert compilations() == 1


def test_a_folder_that_cannot_be_made_costs_a_compile(folder):
    folder.parent.touch()
    assert [compilations(), compilations()] == [ROUTINES, ROUTINES]


@pytest.mark.parametrize(
    "error", [PermissionError(), OSError(errno.ENOSPC, "No space left on device")], ids=repr
)
def test_a_failure_to_write_costs_a_compile(folder, error):
    with patch("tempfile.NamedTemporaryFile", side_effect=error):
        assert compilations() == ROUTINES


def test_a_system_that_forbids_generated_code_gives_an_error():
    refusal = patch.object(compiler.binding, "check_jit_execution", side_effect=PermissionError())
    with refusal, pytest.raises(MissingDependency, match="choose the numpy backend"):
        compilations()


def test_a_reader_never_sees_half_a_file(folder):
    code = os.urandom(1 << 18)

    def store_and_load(_):
        CodeCache().store("key", code)
        CodeCache().trim()
        return CodeCache().load("key")

    with ThreadPoolExecutor(4) as pool:
        loaded = set(pool.map(store_and_load, range(100)))
    # Windows cannot open a file while it is being replaced, which only costs a compile.
    assert loaded - ({None} if sys.platform == "win32" else set()) == {code}


def test_the_least_recently_used_files_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAXIMUM_BYTES", 3 * 4096)
    for age, key in enumerate("abcde"):
        CodeCache().store(key, b"code")
        os.utime(folder / f"{key}.code", (1000 - age,) * 2)
    (folder / "notes.txt").write_bytes(bytes(1 << 16))
    if os.name == "posix":
        (folder / "dangling.code").symlink_to("nowhere")
    assert CodeCache().load("e") == b"code"
    CodeCache().trim()
    assert {path.stem for path in folder.iterdir()} - {"dangling"} == {"a", "b", "e", "notes"}


def test_compiling_trims_it(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAXIMUM_BYTES", 4096)
    assert compilations() == ROUTINES
    assert len(list(folder.iterdir())) <= 1


def growth(action, times):
    """Return the resident bytes, the memory maps and the threads that repeating an action adds."""

    def usage():
        for _ in range(times):
            action()
            gc.collect(1)
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return np.array([resident, Path("/proc/self/maps").read_text().count("\n"), threading.active_count()])

    return (-usage() + usage()).tolist()


def growth_with_interpreters():
    content = RandomModel(3, np.int8, steps=4).content

    def use():
        interpreter = Interpreter(model_content=content, num_threads=2)
        interpreter.allocate_tensors()
        interpreter.invoke()

    with sharing_everything():
        return growth(use, 60)


def growth_with_compiling():
    return growth(lambda: compiler.compile_object(Drive(), host_machine()), 300)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif("UNDER_QEMU" in os.environ, reason="would measure qemu's memory")
@pytest.mark.parametrize("measure", [growth_with_interpreters, growth_with_compiling])
def test_memory_does_not_grow(in_child, measure):
    resident, maps, threads = in_child(measure)
    assert resident < 1 << 20
    assert maps < 20
    assert threads <= 0
