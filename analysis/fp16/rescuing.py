"""A model whose risky operators are rescaled, checked in float32 and tried again in float16."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tfemu.analysis.fixing.emulator import ReferenceEmulator
from tfemu.analysis.fixing.fixing import without_stale_metadata
from tfemu.analysis.fixing.proof import Claim, prove
from tfemu.analysis.fp16.result import RiskTable
from tfemu.delegate.rewrites.core.builder import make_patch
from tfemu.delegate.rewrites.core.draft import Draft, ModelDraft
from tfemu.delegate.rewrites.core.rewrite import Declined
from tfemu.delegate.rewrites.core.wires import Wire
from tfemu.delegate.rewrites.rescaling import rescaling, risky_regions
from tfemu.parsers.appended import appended_files
from tfemu.parsers.content import stored_content
from tfemu.parsers.inputs import Sample
from tfemu.parsers.inputs.ports import find_signature, input_ports
from tfemu.parsers.model import Model
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model


@dataclass(frozen=True)
class Region:
    subgraph: int
    operators: list[int]
    """In the original."""
    ops: list[str]
    why_not: str | None
    """None if it is rescaled."""


@dataclass(frozen=True)
class Rescue:
    regions: list[Region]
    table: RiskTable
    """That of `content`."""
    notes: list[str]
    content: bytes = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            "regions": list(map(asdict, self.regions)),
            "notes": self.notes,
            "after": self.table.to_dict(),
        }


def rescue(
    model: Model,
    table: RiskTable,
    samples: Sequence[Sample],
    signature: str | None,
    seed: int,
    assess: Callable[[Model], RiskTable],
) -> Rescue:
    """Keep the rescaling only if the model stays equal in float32, and is no worse in float16."""
    appended_files(model)  # A damaged zip must stop us now, or its files would be lost.
    chosen, names = find_signature(model, signature), [port.name for port in input_ports(model, signature)]
    calls = [(chosen.key if chosen else None, dict(zip(names, each.arrays, strict=True))) for each in samples]
    whole, regions, notes = ModelDraft(model, ReferenceEmulator()), list[Region](), list[str]()
    for draft in whole.drafts:
        peaks = _peaks(draft, table)
        for ops in list(risky_regions(draft, peaks)):
            why_not = None
            try:
                make_patch(rescaling(ops, peaks), draft, ops[0]).apply()
            except Declined as reason:
                why_not = str(reason) or "tfemu cannot rewrite these operators"
            regions.append(Region(draft.number, [op.key[0] for op in ops], [op.name for op in ops], why_not))
    fault = None
    if not all(region.why_not for region in regions):
        content = write_model(without_stale_metadata(whole.export().model, model, notes))
        rescaled = read_model(content)
        proof = prove(Claim(model, rescaled, rounds=True), calls, seed)
        if not (fault := proof.failure or proof.not_run):
            after = assess(rescaled)
            if after.passed or after.error <= table.error:
                return Rescue(regions, after, notes, content)
            fault = f"small values would be lost, and the error would grow to {after.error:.2g}"
    regions = [replace(each, why_not=each.why_not or fault) for each in regions]
    return Rescue(regions, table, [], bytes(stored_content(model)))


def _peaks(draft: Draft, table: RiskTable) -> dict[Wire, float]:
    return {
        draft.wires[index]: size for (number, index), size in table.peaks.items() if number == draft.number
    }
