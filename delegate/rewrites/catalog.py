"""Every rewrite. Of two that pay equally well, the search takes the earlier."""

from tfemu.delegate.rewrites.core.rewrite import Rewrite
from tfemu.delegate.rewrites.interface import edges, state, tails
from tfemu.delegate.rewrites.library import (
    activations,
    calls,
    constants,
    convolutions,
    gathers,
    integers,
    islands,
    joins,
    operands,
    products,
    ranks,
    slices,
    splitting,
    tables,
    transposes,
)

_MODULES = (
    constants,
    calls,
    slices,
    ranks,
    joins,
    gathers,
    transposes,
    operands,
    integers,
    islands,
    tables,
    products,
    convolutions,
    splitting,
    activations,
)
_MEMBERS = (each for module in _MODULES for each in vars(module).values() if isinstance(each, Rewrite))

REWRITES = tuple(dict.fromkeys(_MEMBERS))
INTERFACE_REWRITES = (
    edges.fix_open_sizes,
    state.make_state_explicit,
    tails.cut_off_the_tail,
    edges.drop_float_conversions,
)
"""In the order in which they are tried: each may open the way for the next."""
