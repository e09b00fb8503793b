"""Runs the real Vela, and reads what it leaves."""

import csv
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias
from xml.etree import ElementTree

Rows: TypeAlias = Sequence[Mapping[str, str]]

_MEMORY_MODES = (
    "Sram_Only",
    "Shared_Sram",
    "Dedicated_Sram",
    *(f"Dedicated_Sram_{size}KB" for size in (256, 384, 512)),
)
# Vela's own defaults. Once it is given a file, it wants both named.
_DEFAULTS = {
    "ethos-u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": ("Ethos_U65_Client_Server", "Dedicated_Sram_384KB"),
    "ethos-u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
STRATEGIES = ("Performance", "Size")
_SECONDS = 1800


@dataclass(frozen=True)
class Configuration:
    """None leaves the choice to Vela."""

    accelerator: str
    memory_mode: str | None = None
    system_config: str | None = None
    optimise: str | None = None
    config: str | None = None
    """The file that defines the memory mode and the system."""

    @property
    def arguments(self) -> list[str]:
        chosen = {"accelerator-config": self.accelerator, "optimise": self.optimise}
        if self.memory_mode or self.system_config or self.config:
            system, mode = _DEFAULTS[self.accelerator.rpartition("-")[0]]
            chosen |= {"memory-mode": self.memory_mode or mode, "system-config": self.system_config or system}
            chosen["config"] = self.config or str(Path("Arm", "vela.ini"))
        return [f"--{name}={value}" for name, value in chosen.items() if value]


@dataclass(frozen=True)
class Compilation:
    failure: str | None = None
    content: bytes = b""
    summary: Mapping[str, str] = field(default_factory=dict)
    tables: Mapping[str, Rows] = field(default_factory=dict)
    """Its debug database, by table."""


def memory_mode_name(text: str) -> str:
    """Spell Vela's own modes as it does. Any other may be in the user's file."""
    return next((mode for mode in _MEMORY_MODES if mode.lower() == text.lower().replace("-", "_")), text)


def missing() -> str | None:
    return None if find_spec("ethosu") else "Vela is not installed: pip install 'tfemu[vela]'"


def compile_model(content: bytes, configuration: Configuration) -> Compilation:
    with tempfile.TemporaryDirectory() as name:
        source, folder = Path(name, "model.tflite"), Path(name, "output")
        source.write_bytes(content)
        arguments = [str(source), f"--output-dir={folder}", "--enable-debug-db", *configuration.arguments]
        try:
            finished = subprocess.run(
                [sys.executable, "-P", "-m", "ethosu.vela", *arguments],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return Compilation(f"Vela did not finish in {_SECONDS} s")
        compiled = folder / "model_vela.tflite"
        if finished.returncode or not compiled.exists():
            return Compilation(_last_words(finished.stdout, finished.returncode))
        (summary,) = folder.glob("*_summary_*.csv")
        (figures,) = csv.DictReader(summary.read_text(encoding="utf-8").splitlines())
        return Compilation(None, compiled.read_bytes(), figures, _tables(folder / "model_debug.xml"))


def _last_words(log: str, status: int) -> str:
    lines = [line.strip() for line in log.splitlines()]
    errors = [line for line in lines if "error" in line.lower() and not line.startswith(("File ", "raise "))]
    return errors[-1] if errors else f"Vela crashed with status {status}"


def _tables(path: Path) -> dict[str, Rows]:
    """Vela does not escape tensors' names in this file, so it may not parse."""
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError:
        return {}
    return {
        each.attrib["name"]: list(csv.DictReader((each.text or "").strip().splitlines())) for each in root
    }
