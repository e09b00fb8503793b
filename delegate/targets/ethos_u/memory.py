"""Memory and cycles on an Ethos-U. They follow from Vela's schedule, so they are taken from the real Vela."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tfemu.delegate.targets.ethos_u import compiler
from tfemu.delegate.targets.ethos_u.compiler import Compilation, Configuration
from tfemu.delegate.targets.memory import MemoryUse, OperatorUse
from tfemu.delegate.targets.micro.firmware import Firmware
from tfemu.delegate.targets.micro.memory import MicroMemory
from tfemu.parsers.compiled import compiled_operators
from tfemu.parsers.content import stored_content
from tfemu.parsers.model import Model
from tfemu.parsers.reader import read_model

_ON_THE_CPU = MicroMemory(Firmware("cmsis-nn", "cortex-m55"))
"""What runs the compiled model, in Arm's reference designs."""


@dataclass(frozen=True)
class VelaMemory:
    configuration: Configuration
    is_chosen: bool
    """Whether the user has named the NPU's size. The figures mean little without it."""

    def __call__(self, model: Model) -> MemoryUse:
        if compiled_operators(model):
            return _ON_THE_CPU(model)
        if not self.is_chosen:
            example = self.configuration.accelerator
            return _no_figures(f"For memory and cycles, name the NPU's size, as in {example}")
        if missing := compiler.missing():
            return _no_figures(f"Memory and cycles come from Vela. {missing}")
        compiled = compiler.compile_model(bytes(stored_content(model)), self.configuration)
        if compiled.failure:
            return _no_figures(f"There are no figures for memory, because Vela fails: {compiled.failure}")
        return _figures(compiled)


def _no_figures(why: str) -> MemoryUse:
    return MemoryUse("vela", notes=(why,))


def _figures(compiled: Compilation) -> MemoryUse:
    summary = compiled.summary

    def used(*memories: str) -> int:
        return sum(round(1024 * float(summary[f"{memory}_memory_used"])) for memory in memories)

    model = read_model(compiled.content)
    has_cpu_work = any(each.name != "ethos-u" for subgraph in model.subgraphs for each in subgraph.operators)
    return replace(
        _ON_THE_CPU(model),
        method="vela",
        configuration=", ".join(
            summary[key] for key in ("accelerator_configuration", "system_config", "memory_mode")
        ),
        sram_bytes=used("sram"),
        dram_bytes=used("dram"),
        flash_bytes=used("on_chip_flash", "off_chip_flash"),
        cycles=round(float(summary["cycles_total"])),
        seconds=float(summary["inference_time"]),
        operators=_operator_uses(compiled.tables),
        peak_buffers=(),
        notes=("The cycles leave out the operators on the CPU.",) * has_cpu_work,
    )


def _operator_uses(tables: Mapping[str, compiler.Rows]) -> tuple[OperatorUse, ...]:
    """Vela makes several of the NPU's operations from one operator, and lists each."""
    sites = dict(_sites(tables.get("source", ())))
    uses: dict[tuple[int, int], OperatorUse] = {}
    for row in tables.get("perf", ()):
        if (site := sites.get(row["source_id"])) and row["operator"] != "Passthrough":
            so_far = uses.get(site, OperatorUse(*site, 0))
            cycles = (so_far.cycles or 0) + int(row["op_cycles"])
            uses[site] = OperatorUse(*site, max(so_far.bytes, int(row["staging_usage"])), cycles)
    return tuple(uses.values())


def _sites(rows: compiler.Rows) -> Iterator[tuple[str, tuple[int, int]]]:
    """The rows follow the file, and only an index of 0 tells that the next subgraph has begun."""
    subgraph = -1
    for row in rows:
        if row["ext_key"].isdigit():
            subgraph += row["ext_key"] == "0"
            yield row["id"], (subgraph, int(row["ext_key"]))
