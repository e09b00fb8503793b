"""From a model to an equal one that needs a smaller arena."""

from dataclasses import replace

from tfemu.analysis.arena.offline_plan import planned_models
from tfemu.analysis.arena.ordering import lean_order
from tfemu.delegate.targets import Target
from tfemu.delegate.targets.micro.memory import MicroMemory
from tfemu.delegate.targets.micro.planner import without_offline_plan
from tfemu.parsers.compiled import compiled_operators
from tfemu.parsers.model import Model


def lower_arena(model: Model, target: Target) -> Model:
    """Reorder the main subgraph and pin offsets, as far as either pays. Otherwise return the model itself.

    The stored shapes must be true. Compiled code is left alone, as it holds the addresses of its tensors.
    """
    memory = target.memory
    if not isinstance(memory, MicroMemory) or compiled_operators(model):
        return model
    plain = replace(without_offline_plan(model), source=None)
    orders = [plain, _reordered(plain, memory)]
    planned = [each for order in orders for each in planned_models(order, memory.lifetimes(order).buffers)]
    # Of equals, the first has the fewest changes.
    return min([model, *orders, *planned], key=memory.head_bytes)


def _reordered(model: Model, memory: MicroMemory) -> Model:
    main, sizes = model.subgraphs[0], {}
    scratch = [0] * len(main.operators)
    for buffer in memory.lifetimes(model).buffers:
        if buffer.subgraph == 0 and buffer.tensor is not None:
            sizes[buffer.tensor] = buffer.size
        elif buffer.subgraph == 0 and buffer.operator is not None:
            scratch[buffer.operator] += buffer.size
    operators = tuple(main.operators[index] for index in lean_order(main, sizes, scratch))
    # LiteRT's control dependencies number the operators. The new order keeps effects in theirs.
    metadata = {name: data for name, data in model.metadata.items() if name != "model_control_dependencies"}
    return replace(
        model, subgraphs=(replace(main, operators=operators), *model.subgraphs[1:]), metadata=metadata
    )
