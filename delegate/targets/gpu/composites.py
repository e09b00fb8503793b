"""The composites for which the accelerator has kernels of its own. LiteRT inlines the others."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from tfemu.delegate.targets.checks import types
from tfemu.delegate.targets.gpu.layout import RUN_TIME, bhwc, channels, is_stored
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.rule import Rule, one_of, rule

_INLINE = "Export it inlined."


def _scales_fit(node: ModelNode) -> bool:
    x, *others = node.inputs()
    return all(is_stored(node, each) and each.shape[-1:] == (each.size,) == (channels(x),) for each in others)


def _attention_fits(node: ModelNode) -> bool:
    query, key, value, *mask = (bhwc(x.shape) for x in node.inputs())
    return key == value and query[-1] == key[-1] and all(each[-1] == key[1] for each in mask)


def _positions_fit(node: ModelNode) -> bool:
    x, *_, positions = node.inputs()
    return bhwc(x.shape)[2] == bhwc(positions.shape)[2]


class _Kernel(NamedTuple):
    input_counts: Collection[int]
    attributes: tuple[str, ...] = ()
    """Those that it cannot do without."""
    fits: Callable[[ModelNode], bool] = bool
    takes_integers: bool = False


_KERNELS = {
    "odml.rms_norm": _Kernel((1, 2), fits=_scales_fit),
    "odml.group_norm": _Kernel((1, 2, 3), ("epsilon",), _scales_fit),
    "odml.scaled_dot_product_attention": _Kernel((3, 4), fits=_attention_fits),
    "custom_call.rotary_positional_embedding": _Kernel((2, 3), fits=_positions_fit),
    "odml.rope": _Kernel((2, 3), takes_integers=True),
    "odml.swiglu": _Kernel((1, 2)),
    "odml.cache_update": _Kernel(
        (3, 7), ("kv_cache_batch_size", "cache_size", "head_size"), takes_integers=True
    ),
    "odml.runtime_bmm": _Kernel((3,), ("is_global", "is_src"), takes_integers=True),
    "odml.sdpa_transposed": _Kernel((3, 4, 5), takes_integers=True),
}


def _kernel(node: ModelNode) -> _Kernel | None:
    return _KERNELS.get(node.option("name", ""))


@rule("composite", "the composite", one_of(*_KERNELS), _INLINE)
def _name(node: ModelNode) -> list[str]:
    return [node.option("name", "")]


@rule("composite-operands", "its operands and attributes", "those that its kernel expects", _INLINE)
def _operands(node: ModelNode) -> Iterator[str]:
    if kernel := _kernel(node):
        # A FlexBuffer map stores each key as a C string.
        stored = node.option("composite_attributes", b"")
        yield from (f"without {key}" for key in kernel.attributes if f"{key}\0".encode() not in stored)
        if len(node.inputs()) not in kernel.input_counts or not kernel.fits(node):
            yield ", ".join(f"{'constant ' * x.is_constant}{list(x.shape)}" for x in node.inputs())


def _computes_on_reals(node: ModelNode) -> bool:
    kernel = _kernel(node)
    return kernel is not None and not kernel.takes_integers


RULES = [
    _name,
    _operands,
    types("float32 float16 int8 uint8", RUN_TIME).when("unless it takes positions", _computes_on_reals),
]

# The wheel's accelerator has its own copy of TFLite's Subgraph class, and faults when it marks the body as
# skippable. Other builds may well not, so this is a warning.
_CRASHES_THE_WHEEL = Rule(
    "native-composite",
    "a composite that the accelerator has a kernel for",
    one_of("inlined"),
    lambda node: ["kept whole"] * (not any(each.check(node) for each in RULES)),
    "Inline the composite if you deploy with that wheel. Otherwise, check your own build with it.",
    "LiteRT 2.4.1's Python wheel for Linux crashes while it loads the model",
)

WARNINGS = (("STABLEHLO_COMPOSITE", [_CRASHES_THE_WHEEL]),)
