"""From the user's choices to the two sides of a comparison."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from tfemu.analysis.comparison.dumps import Dump, read_dump
from tfemu.analysis.comparison.engines import Emulation, Emulator, Engine, LiteRT, find_engine
from tfemu.analysis.comparison.twins import Twin, match_twin
from tfemu.delegate.targets import TARGET_NAMES
from tfemu.errors import InputError
from tfemu.parsers.content import stored_content
from tfemu.parsers.inputs.ports import entry_subgraph, input_ports, output_ports
from tfemu.parsers.model import Model
from tfemu.parsers.names import listed, suggestion
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.litert import Kernels
from tfemu.runtime.settings import Settings

SideLike: TypeAlias = str | os.PathLike[str]
Side: TypeAlias = Engine | Dump | Twin

_NAMES = ("tfemu", "jit", "numpy", "litert", "litert:optimised", "litert:xnnpack", "micro")


@dataclass(frozen=True)
class Choices:
    side: SideLike | Dump | None = None
    against: SideLike | Dump | None = None
    emulation: Emulation = field(default_factory=Emulation)
    """For the first side that is tfemu."""
    settings: Settings = field(default_factory=Settings)
    signature: str | None = None

    def sides(self, model: Model) -> tuple[Engine | Dump, list[Side]]:
        """Return the side under test, and what to hold it against: the first of these that can run."""
        first = self._find(model, self.side or "tfemu", self.emulation)
        if isinstance(first, Twin):
            raise InputError(f"a second model goes with --against, not with the side under test: {self.side}")
        unused = Emulation() if isinstance(first, Emulator) else self.emulation
        if self.against is None and unused == Emulation():
            others = [LiteRT(Kernels.OPTIMIZED), LiteRT(Kernels.XNNPACK), Emulator("tfemu", self.settings)]
            return first, [LiteRT(Kernels.REFERENCE), *(each for each in others if each.name != first.name)]
        second = self._find(model, self.against or "tfemu", unused)
        if unused != Emulation() and not isinstance(second, Emulator):
            raise InputError("a target, precision or force_cpu is for tfemu, and neither side is tfemu")
        return first, [second]

    def _find(self, model: Model, spec: SideLike | Dump, emulation: Emulation) -> Side:
        if isinstance(spec, Dump):
            return spec
        if not isinstance(spec, str | os.PathLike):
            raise InputError(f"a side is a name or a path, not {type(spec).__name__}")
        if isinstance(spec, str) and (engine := find_engine(model, spec, emulation, self.settings)):
            return engine
        path = Path(spec)
        if isinstance(spec, str) and not (path.exists() or path.suffix or os.sep in spec):
            raise InputError(f"there is no side {spec!r}{_alternatives(spec)}")
        if path.suffix.lower() in (".tflite", ".lite"):
            twin = read_model(path)
            emulator = Emulator("tfemu", self.settings)
            return match_twin(str(path), emulator, content_of(twin), model, twin, self.signature)
        ports = input_ports(model, self.signature) + output_ports(model, self.signature)
        return read_dump(path, model.subgraphs[entry_subgraph(model, self.signature)], ports)


def _alternatives(spec: str) -> str:
    """People name a target, such as xnnpack, where they mean the real thing or its emulation."""
    emulated = [f"tfemu:{name}" for name in TARGET_NAMES]
    words = {spec.lower(), spec.lower().removeprefix("tflite-")}
    if meant := [name for name in (*_NAMES, *emulated) if name.rpartition(":")[2] in words]:
        return f"; did you mean {listed(meant, 'or')}?"
    return suggestion(spec, (*_NAMES, "tfemu:TARGET"))


def content_of(model: Model) -> bytes:
    return bytes(stored_content(model))
