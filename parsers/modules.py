"""Where an operator came from in PyTorch. litert-torch keeps that in the names of tensors.

A name is a list of paths with `;` between them, one for each operator that was fused, the main one last.
A path has `package.Class_attribute` for each module from the root down.
A module in a list has only its number.
"""

import re
from dataclasses import dataclass

from tfemu.parsers.model import ABSENT, Operator, Subgraph
from tfemu.parsers.options import StableHLOCompositeOptions

_MODULE = re.compile(r"(?:\w+\.)+(?P<kind>_*[^\W_]+)(?:_(?P<attribute>\w+))?")


@dataclass(frozen=True)
class ModulePath:
    parts: tuple[str, ...]
    """Attributes, and `Class[number]` for a member of a list."""

    def __str__(self) -> str:
        return ".".join(self.parts)

    @property
    def block(self) -> tuple[str, int] | None:
        """The outermost list that it lies in, and its number there."""
        for depth, part in enumerate(self.parts):
            if found := re.fullmatch(r"(.*)\[(\d{1,9})\]", part):
                return ".".join((*self.parts[:depth], found[1])), int(found[2])
        return None


def module_path(subgraph: Subgraph, operator: Operator) -> ModulePath | None:
    """A tensor that leaves the model is renamed by its signature, so its operator has no path."""
    names = (subgraph.tensors[index].name for index in operator.outputs if index != ABSENT)
    paths = (_parse(text) for name in names for text in reversed(name.split(";")))
    return next(filter(None, paths), None)


def _parse(text: str) -> ModulePath | None:
    root, *modules = (_MODULE.fullmatch(part) for part in text.split("/"))
    parts = [
        f"{each['kind']}[{each['attribute']}]" if each["attribute"].isdecimal() else each["attribute"]
        for each in modules
        if each and each["attribute"]
    ]
    return ModulePath(tuple(parts)) if root and parts and len(parts) == len(modules) else None


def composite_name(operator: Operator) -> str | None:
    if operator.code != "STABLEHLO_COMPOSITE":
        return None
    return operator.options_as(StableHLOCompositeOptions).name or None
