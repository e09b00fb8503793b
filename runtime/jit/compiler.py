"""From routines to callable machine code, through LLVM and the disk cache."""

import ctypes
import functools
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from tfemu.delegate import layers
from tfemu.errors import MissingDependency
from tfemu.runtime.jit.cache import CodeCache
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.machine import Machine
from tfemu.runtime.jit.task import Routine

NATIVE_FUNCTION = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
)
"""`code.SIGNATURE` for Python. The GIL is released during a call."""

if hasattr(os, "register_at_fork"):
    # llvmlite makes every call of LLVM under this lock. A child that was forked during another thread's
    # call would find it held for ever, and LLVM half way through a change.
    _LOCK = binding.ffi.lib._lock
    os.register_at_fork(before=_LOCK.__enter__, after_in_parent=_LOCK.__exit__, after_in_child=_LOCK.__exit__)


@functools.cache
def _generator_version() -> str:
    """Digest the source of the generator and of the layers, so that no edit can meet stale code."""
    folders = Path(__file__).parent, Path(layers.__file__).parent
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{digest} {llvmlite.__version__}"


def symbol(routine: Routine, machine: Machine) -> str:
    """Return the function's name, which is also its key in the cache."""
    identity = (
        _generator_version(),
        machine.isa.name,
        machine.triple,
        machine.cpu,
        machine.features,
        routine,
    )
    return f"{type(routine).__name__}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"


def _new_target(machine: Machine) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(machine.triple)
    # On Windows, constants can be loaded beyond the reach of a 32-bit offset, which aborts the process.
    # There llvmlite's default has 64-bit addresses, in ELF objects.
    reloc, model = ("static", "jitdefault") if "windows" in machine.triple else ("pic", "small")
    return target.create_target_machine(
        machine.cpu, machine.tuned_features, opt=2, reloc=reloc, codemodel=model, jit=True
    )


_target = functools.cache(_new_target)


def build_module(routine: Routine, machine: Machine) -> Any:
    module = ir.Module()
    module.triple = machine.triple
    code = Code(module, symbol(routine, machine), machine.isa)
    routine.emit(code)
    code.finish()
    parsed = binding.parse_assembly(str(module), binding.create_context())
    parsed.data_layout = str(_target(machine).target_data)
    # The generator has made every choice that an optimiser would, so only variables need tidying.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(
        parsed, binding.create_pass_builder(_target(machine), binding.create_pipeline_tuning_options())
    )
    return parsed


def compile_object(routine: Routine, machine: Machine) -> bytes:
    return bytes(_target(machine).emit_object(build_module(routine, machine)))


def _require_executable_memory() -> None:
    """Without it, as under macOS's hardened runtime or some SELinux policies, the first call would crash."""
    try:
        binding.check_jit_execution()
    except OSError as error:
        advice = "this system does not let the process run generated code; choose the numpy backend alone"
        raise MissingDependency(advice) from error


class Library:
    """Routines loaded into this process. Their addresses hold as long as this object lives."""

    def __init__(self, routines: Iterable[Routine], machine: Machine) -> None:
        _require_executable_memory()
        symbols = {routine: symbol(routine, machine) for routine in routines}
        cache, compiled = CodeCache(), False
        # The engine takes the target machine for its own.
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _new_target(machine))
        for name, routine in {name: routine for routine, name in symbols.items()}.items():
            if (code := cache.load(name)) is None:
                code, compiled = compile_object(routine, machine), True
                cache.store(name, code)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.addresses = {
            routine: self._engine.get_function_address(name) for routine, name in symbols.items()
        }
        if compiled:
            cache.trim()
