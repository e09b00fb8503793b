"""The passes in their order."""

from collections.abc import Callable, Collection
from functools import partial

from tfemu.delegate.graph import Graph, verify
from tfemu.delegate.lowering.folding import Evaluate
from tfemu.delegate.passes.attention import fuse_attention
from tfemu.delegate.passes.clamps import fuse_clamps
from tfemu.delegate.passes.dead_layers import drop_dead_layers
from tfemu.delegate.passes.identities import drop_identities, merge_reshapes, merge_slices
from tfemu.delegate.passes.normalization import fuse_normalization
from tfemu.delegate.passes.padding import fuse_padding
from tfemu.delegate.passes.quantized_inputs import share_quantization
from tfemu.delegate.passes.rotary import fuse_rotary
from tfemu.delegate.passes.shuffles import find_shuffles, fold_shuffles
from tfemu.delegate.passes.tables import merge_into_tables
from tfemu.delegate.passes.transposes import cancel_transposes


def passes(evaluate: Evaluate) -> dict[str, Callable[[Graph], Graph]]:
    """Return the passes by name. Each comes after those that bring its patterns together."""
    return {
        "dead_layers": drop_dead_layers,
        "fuse_normalization": fuse_normalization,
        "fuse_rotary": fuse_rotary,
        "find_shuffles": find_shuffles,
        "cancel_transposes": cancel_transposes,
        "merge_slices": merge_slices,
        "drop_identities": drop_identities,
        "merge_reshapes": merge_reshapes,
        "fuse_attention": fuse_attention,
        "share_quantization": share_quantization,
        "fuse_clamps": fuse_clamps,
        "fuse_padding": fuse_padding,
        "fold_shuffles": fold_shuffles,
        "merge_tables": partial(merge_into_tables, evaluate=evaluate),
    }


def rewrite(graph: Graph, evaluate: Evaluate, disabled: Collection[str] = ()) -> Graph:
    """Run every pass but the disabled ones. Inputs and outputs keep their positions."""
    verify(graph)
    for name, run in passes(evaluate).items():
        if name not in disabled and (rewritten := run(graph)) is not graph:
            verify(graph := rewritten)
    return graph
