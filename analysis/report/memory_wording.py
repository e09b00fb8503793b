"""The sentences and the plot of a target's memory. None of it is escaped yet."""

from collections.abc import Sequence
from typing import NamedTuple

from tfemu.analysis.report.result import TargetReport
from tfemu.analysis.report.wording import quantity, sites
from tfemu.analysis.text import site
from tfemu.delegate.targets.memory import LIVE_TENSORS, MemoryUse, OperatorUse

_BUFFERS_SHOWN = 4
_OPERATORS_SHOWN = 3
_LEVELS = " ▁▂▃▄▅▆▇█"


class Bar(NamedTuple):
    label: str
    height: float
    """As a share of the peak."""


def lines(target: TargetReport) -> list[str]:
    """Return nothing for a target whose memory tfemu has no model of."""
    memory = target.memory
    if memory.method == LIVE_TENSORS:
        return []
    return [*filter(None, [_vela(memory), _arena(memory), _peak(target), _slowest(target)]), *memory.notes]


def _vela(memory: MemoryUse) -> str | None:
    if memory.cycles is None or memory.seconds is None:
        return None
    used = {"SRAM": memory.sram_bytes, "DRAM": memory.dram_bytes, "flash": memory.flash_bytes}
    sizes = ", ".join(f"{size:,} bytes of {name}" for name, size in used.items() if size or name == "SRAM")
    time = f"{memory.cycles:,} cycles ({1000 * memory.seconds:.3g} ms)"
    return f"Vela on {memory.configuration}: {sizes}, and {time}."


def _arena(memory: MemoryUse) -> str | None:
    if memory.arena_bytes is None:
        return None
    build = "for the compiled model" if memory.cycles is not None else f"with {memory.configuration}"
    return (
        f"The arena {build} is {memory.arena_bytes:,} bytes ({memory.planned_bytes:,} planned, "
        f"{memory.persistent_bytes:,} persistent). The file takes {memory.model_bytes:,} bytes of flash."
    )


def _peak(target: TargetReport) -> str | None:
    memory = target.memory
    if not memory.peak_bytes:
        return None
    peak = memory.peak_operators
    names = ", ".join(dict.fromkeys(_names(target, peak)))
    where = sites([(each.subgraph, each.index) for each in peak])
    text = f"The peak of {quantity(memory.peak_bytes, 'B')} is at {where} ({names})"
    held = [
        f"{each.name or f'tensor {each.tensor}':.60} ({quantity(each.bytes, 'B')})"
        for each in memory.peak_buffers
    ]
    more = f" and {len(held) - _BUFFERS_SHOWN:,} more" * (len(held) > _BUFFERS_SHOWN)
    return f"{text}, with {', '.join(held[:_BUFFERS_SHOWN])}{more}." if held else f"{text}."


def _slowest(target: TargetReport) -> str | None:
    timed = sorted(
        (each for each in target.memory.operators if each.cycles), key=lambda each: -(each.cycles or 0)
    )
    shown = timed[:_OPERATORS_SHOWN]
    pairs = zip(shown, _names(target, shown), strict=True)
    listed = ", ".join(f"{site(each.subgraph, each.index)} ({name}, {each.cycles:,})" for each, name in pairs)
    return f"The operators with the most cycles are {listed}." if shown else None


def _names(target: TargetReport, uses: Sequence[OperatorUse]) -> list[str]:
    names = {(each.facts.subgraph, each.facts.index): each.facts.op for each in target.verdicts}
    return [names.get((each.subgraph, each.index), "?") for each in uses]


def bars(target: TargetReport, most: int) -> list[Bar]:
    """Return memory along the model. Where there are too many operators, a bar is its neighbours' highest."""
    uses, peak = target.memory.operators, target.memory.peak_bytes
    if not peak:
        return []
    stride = -(-len(uses) // most)
    shown = [max(uses[at : at + stride], key=lambda each: each.bytes) for at in range(0, len(uses), stride)]
    return [
        Bar(f"{site(each.subgraph, each.index)} {name}: {each.bytes:,} bytes", each.bytes / peak)
        for each, name in zip(shown, _names(target, shown), strict=True)
    ]


def text_plot(target: TargetReport, width: int = 64, height: int = 3) -> list[str]:
    """Return the rows of a plot in block characters, top first."""
    found, steps = bars(target, width), len(_LEVELS) - 1
    if target.memory.method == LIVE_TENSORS or len(found) < 2:
        return []
    levels = [
        max(1, round(bar.height * height * steps))
        for bar in found
        for _ in range(min(width // len(found), 4))
    ]
    rows = (
        "".join(_LEVELS[min(max(level - row * steps, 0), steps)] for level in levels)
        for row in reversed(range(height))
    )
    labels = [quantity(target.memory.peak_bytes or 0, "B"), *[""] * (height - 2), "0"]
    return [f"{label:>8} |{row}".rstrip() for label, row in zip(labels, rows, strict=True)]
