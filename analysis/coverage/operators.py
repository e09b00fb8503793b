"""Which operators tfemu runs, in which types and on which backends, found by lowering a sample of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfemu.analysis.coverage.samples import FORM_NAMES, PLAIN_TYPES, Template
from tfemu.analysis.coverage.templates import templates
from tfemu.delegate.arithmetic import REFERENCE
from tfemu.delegate.compiler.context import Context
from tfemu.delegate.compiler.walk import StaticWalk
from tfemu.delegate.lowering.walk import Composition
from tfemu.delegate.module import CompileOptions
from tfemu.delegate.survey import survey_on
from tfemu.errors import ModelError
from tfemu.parsers.enums import BuiltinOperator
from tfemu.parsers.model import Model
from tfemu.parsers.names import match
from tfemu.runtime.backend import Backend
from tfemu.runtime.kernels.backend import NumpyBackend, evaluate
from tfemu.runtime.program import open_backends
from tfemu.runtime.settings import Settings

# The schema has codes for these, but they name no operation.
_MARKERS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}


@dataclass(frozen=True)
class Coverage:
    operators: Mapping[str, Mapping[str, Sequence[str]]]
    """For each operator and each type that it lowers in, the backends that its layers go to by default."""
    fallback: Sequence[str]
    """The builtins that have no lowering."""

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {"op": name, "custom": name not in BuiltinOperator.__members__, "types": dict(types)}
            for name, types in self.operators.items()
        ]
        return {"schema": 1, "operators": rows, "fallback": list(self.fallback)}

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return the headings and the rows of a table that has a column for each set of backends."""
        found = {tuple(backends) for types in self.operators.values() for backends in types.values()}
        columns = sorted(found, key=lambda backends: (not backends, backends))
        rows = [
            [name, *(_cell([kind for kind in types if tuple(types[kind]) == column]) for column in columns)]
            for name, types in self.operators.items()
        ]
        return ["Operator", *(" and ".join(column) or "folded" for column in columns)], rows


def _cell(kinds: Sequence[str]) -> str:
    if set(kinds) >= set(PLAIN_TYPES):
        kinds = ["all", *(kind for kind in kinds if kind not in PLAIN_TYPES)]
    return ", ".join(kinds)


def coverage(wanted: Sequence[str] = ()) -> Coverage:
    """Survey the operators with these names, as a person would type them, or by default all."""
    known = templates()
    names = sorted((known.keys() | BuiltinOperator.__members__.keys()) - _MARKERS)
    names = list(dict.fromkeys(match(typed, names, "operator") for typed in wanted)) or names
    backends = open_backends(Settings())
    operators = {}
    for name in filter(known.__contains__, names):
        types: dict[str, list[str]] = {}
        for kind, _, composition in lowered_samples(name, known[name]):
            types.setdefault(kind, _backends_of(composition, backends))
        operators[name] = {kind: types[kind] for kind in FORM_NAMES if kind in types}
    return Coverage(operators, [name for name in names if name not in known])


def lowered_samples(name: str, uses: Sequence[Template]) -> Iterator[tuple[str, Model, Composition]]:
    """Yield the type, the model and the layers of each sample that the operator's lowering takes."""
    for template in uses:
        for form in template.forms:
            # Some operators take integers only with a scale, and others only without.
            for quantized in (True, False):
                model = template.model(name, form, quantized)
                if composition := _lower(model):
                    yield form.name, model, composition
                    break


def _lower(model: Model) -> Composition | None:
    try:
        walk = StaticWalk(Context(model, CompileOptions(), evaluate), 0)
        return survey_on(walk, None, None, lambda _: REFERENCE).compositions.get(0)
    except ModelError:
        return None


def _backends_of(composition: Composition, backends: Sequence[Backend]) -> list[str]:
    if composition.eager:
        return [NumpyBackend.name]
    used = {next(backend.name for backend in backends if backend.accepts(node)) for node in composition.nodes}
    return [backend.name for backend in backends if backend.name in used]
