"""Every choice that shapes how a model is run. The Interpreter exposes only a few."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tfemu.delegate.graph import Site as Site
from tfemu.delegate.module import CompileOptions
from tfemu.parsers.model import Array


@dataclass(frozen=True)
class Settings(CompileOptions):
    backends: tuple[str, ...] = ("jit", "numpy")
    threads: int = 1
    fallback: bool = True
    optimized_fallback: bool = False
    """Whether what is not delegated falls back to LiteRT's optimised kernels, or to its reference ones."""
    on_cpu: Mapping[Site, str] = field(default_factory=dict)
    """Operators that a target leaves to its CPU, which we compute as it does, each with the reason."""

    instruction_set: str | None = None
    """What the jit backend generates code for. The default is the best that this CPU has."""
    allocator: Callable[[int], Array] | None = None
    """Makes each buffer, in place of the arena, so that a test can put guard pages around it."""

    def is_delegated(self, site: Site) -> bool:
        return site not in self.refused and site not in self.on_cpu
