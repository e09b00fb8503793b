"""The last step of a fix for TFLite Micro, once the operators are settled: less memory for the same ones."""

from dataclasses import replace

from tfemu.analysis.arena.lowering import lower_arena
from tfemu.analysis.fixing.result import Change
from tfemu.delegate.placement import assess
from tfemu.delegate.rewrites.core.rewrite import Kind
from tfemu.delegate.targets import Target
from tfemu.delegate.targets.micro.memory import MicroMemory
from tfemu.delegate.targets.micro.planner import OFFLINE_PLAN, pinned_offsets, without_offline_plan
from tfemu.parsers.model import Model
from tfemu.runtime.inference import infer_shapes


def for_the_arena(model: Model, target: Target) -> tuple[Model, list[Change]]:
    memory = target.memory
    if (
        not isinstance(memory, MicroMemory)
        or not assess(infer_shapes(without_offline_plan(model)), target).runs
    ):
        return model, []
    made: dict[str, str] = {}
    if pinned_offsets(model) is None:
        made["drop-plan"] = "Drop the offline memory plan, which was made for other tensors."
        model = without_offline_plan(model)
    if model.source and (model.has_trailing_weights or model.external_weights):
        made["inline-weights"] = "Store the weights inside the flatbuffer, where Micro finds them."
        model = replace(model, source=None)
    lowered = lower_arena(model, target)
    if lowered.subgraphs[0].operators != model.subgraphs[0].operators:
        made["order-operators"] = "Order the operators so that fewer tensors are in use at once."
    if lowered is not model and OFFLINE_PLAN in lowered.metadata:
        made["plan-memory"] = "Pin each tensor's offset with an offline memory plan."
    elif lowered is not model and OFFLINE_PLAN in model.metadata:
        made["drop-plan"] = "Drop the offline memory plan, which is worse than Micro's own."
    before, after = memory.head_bytes(model), memory.head_bytes(lowered)
    details = (f"The arena's planned part goes from {before:,} to {after:,} bytes.",) * (after < before)
    change = Change(Kind.EXACT, tuple(made), tuple(made.values()), (), details=details)
    return lowered, [change] * bool(made)
