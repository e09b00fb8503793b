"""A model's resource variables, found without running it."""

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tfemu.delegate.graph import Spec
from tfemu.parsers.model import ABSENT, Model
from tfemu.parsers.options import VarHandleOptions


class ResourceVariables(NamedTuple):
    handles: Mapping[tuple[str, str], int]
    """By container and name, so that every subgraph that names a variable gets the same handle."""
    specs: Mapping[int, Spec]
    """What each is likely to hold: a constant that is assigned to it, or else what the file stores."""


_FOUND: WeakKeyDictionary[Model, ResourceVariables] = WeakKeyDictionary()


def resource_variables(model: Model) -> ResourceVariables:
    if model not in _FOUND:
        _FOUND[model] = _find(model)
    return _FOUND[model]


def _find(model: Model) -> ResourceVariables:
    handles: dict[tuple[str, str], int] = {}
    specs: dict[int, Spec] = {}
    for subgraph in model.subgraphs:
        held: dict[int, int] = {}
        for operator in subgraph.operators:
            if operator.code == "VAR_HANDLE":
                chosen = operator.options_as(VarHandleOptions)
                handle = handles.setdefault((chosen.container, chosen.shared_name), len(handles))
                held.update(dict.fromkeys(operator.outputs, handle))
            elif operator.code in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
                match (*operator.inputs, *operator.outputs):
                    case resource, index if resource in held and index != ABSENT:
                        tensor = subgraph.tensors[index]
                        if tensor.is_constant or held[resource] not in specs:
                            specs[held[resource]] = Spec(tensor.shape, tensor.dtype)
    return ResourceVariables(handles, specs)
