"""Every choice that shapes how a model is run. The Interpreter exposes only a few."""

from collections.abc import Callable
from dataclasses import dataclass

from tfemu.delegate.graph import Site as Site
from tfemu.delegate.module import CompileOptions
from tfemu.parsers.model import Array


@dataclass(frozen=True)
class Settings(CompileOptions):
    backends: tuple[str, ...] = ("jit", "numpy")
    threads: int = 1
    fallback: bool = True
    optimized_fallback: bool = False
    """Whether the refused run on LiteRT's optimised kernels, as on a device, or its reference ones."""

    instruction_set: str | None = None
    """What the jit backend generates code for. The default is the best that this CPU has."""
    allocator: Callable[[int], Array] | None = None
    """Makes each buffer, in place of the arena, so that a test can put guard pages around it."""
