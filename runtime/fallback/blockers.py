"""What stops a model from running, found before any of it is prepared."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from tfemu.delegate.lowering.registry import lowerings
from tfemu.delegate.lowering.walk import describe
from tfemu.errors import MissingDependency, Unsupported
from tfemu.parsers.calls import called_subgraphs, reachable
from tfemu.parsers.compiled import compiled_for
from tfemu.parsers.enums import TensorType
from tfemu.parsers.extract import extract
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph
from tfemu.parsers.writer import write_model
from tfemu.runtime.fallback.litert import Kernels, open_litert, runtime
from tfemu.runtime.fallback.litert_model import Rejected, on_trial
from tfemu.runtime.settings import Site

CONTROL_FLOW = frozenset({"WHILE", "IF", "CALL_ONCE", "STABLEHLO_COMPOSITE"})

HANDLE_TYPES = (TensorType.RESOURCE, TensorType.VARIANT)
_UNKNOWN_TO_LITERT = ("Didn't find op for builtin", "builtin_code out of range", "unresolved custom op")
_OPERATORS_NAMED = 40


def handle_type(subgraph: Subgraph, operator: Operator) -> str | None:
    """Return "resource" or "variant" if the operator has such an operand. Those cannot cross engines."""
    operands = (subgraph.tensors[i] for i in operator.inputs + operator.outputs if i != ABSENT)
    return next((tensor.type_name for tensor in operands if tensor.type in HANDLE_TYPES), None)


def must_stay(subgraph: Subgraph, operator: Operator) -> bool:
    """Tell whether we run the operator even if a target refuses it, because we own all state."""
    return operator.code in CONTROL_FLOW or handle_type(subgraph, operator) is not None


def whole_model_cause(model: Model, refusals: Callable[[int], Collection[int]]) -> str | None:
    """Return why LiteRT must run the whole model, if it must. `refusals` gives what we cannot lower."""
    with_handles = {
        number
        for number, subgraph in enumerate(model.subgraphs)
        if any(tensor.type in HANDLE_TYPES for tensor in subgraph.tensors)
    }
    for number, subgraph in enumerate(model.subgraphs if with_handles else ()):
        for index in sorted(refusals(number)):
            operator = subgraph.operators[index]
            kind = handle_type(subgraph, operator)
            if kind or not with_handles.isdisjoint(reachable(model, called_subgraphs(operator))):
                return (
                    f"tfemu cannot lower {describe(number, index, operator)}, whose {kind or 'state'} "
                    "cannot pass between engines, so the whole model falls back"
                )
    return None


def check_blockers(model: Model, refusals: Mapping[Site, str], fallback: bool) -> None:
    """Raise one error that names each refused operator that cannot fall back."""
    operators = {site: model.subgraphs[site[0]].operators[site[1]] for site in sorted(refusals)}
    hopeless = {site: why for site, operator in operators.items() if (why := _hopeless(operator))}
    for site, operator in operators.items():
        # A trial would try only one branch, so control flow goes to LiteRT only with the whole model.
        if operator.code in CONTROL_FLOW and not handle_type(model.subgraphs[site[0]], operator):
            hopeless[site] = f"control flow cannot fall back alone, and {refusals[site]}"
    if refusals and not fallback:
        reasons = {site: hopeless.get(site, refusals[site]) for site in operators}
        raise Unsupported(_listing("fallback is off, and these operators need it:", operators, reasons))
    others = {site: operator for site, operator in operators.items() if site not in hopeless}
    try:
        hopeless |= _lacking(model, others)
    except MissingDependency as error:
        if not hopeless:
            heading = f"these operators must fall back, and {error}"
            raise MissingDependency(_listing(heading, operators, refusals)) from error
    if hopeless:
        raise Unsupported(_listing("neither tfemu nor LiteRT can run these operators:", operators, hopeless))


def _hopeless(operator: Operator) -> str | None:
    if operator.custom_code.startswith("Flex"):
        return "it is a Flex operator, which needs TensorFlow itself; convert without SELECT_TF_OPS"
    return compiled_for(operator)


def _lacking(model: Model, operators: Mapping[Site, Operator]) -> dict[Site, str]:
    """Ask LiteRT about one of each kind of operator that we have no lowering for."""
    if operators:
        runtime()
    unknown = {site: operator for site, operator in operators.items() if operator.name not in lowerings()}
    samples = {(operator.name, operator.version): site for site, operator in unknown.items()}
    lacking = set()
    for kind, (number, index) in samples.items():
        alone = extract(model, number, [index], unknown[number, index].outputs).model
        # A crash shows that LiteRT knows the operator. Its own trial will report it.
        with suppress(Rejected):
            if on_trial(_is_unknown, write_model(alone)):
                lacking.add(kind)
    return {
        site: "it is an unknown custom operator; tfemu.register_custom_operator can provide it"
        if operator.code == "CUSTOM"
        else f"there is no kernel for version {operator.version} of it"
        for site, operator in unknown.items()
        if (operator.name, operator.version) in lacking
    }


def _is_unknown(content: bytes) -> bool:
    def lacks(kernels: Kernels) -> bool:
        try:
            open_litert(content, kernels).allocate_tensors()
        except (ValueError, RuntimeError, MemoryError) as error:
            return any(phrase in str(error) for phrase in _UNKNOWN_TO_LITERT)
        return False

    return all(map(lacks, Kernels))


def _listing(heading: str, operators: Mapping[Site, Operator], reasons: Mapping[Site, str]) -> str:
    """List every operator, or in a long list the first of each name and reason."""
    groups: dict[object, list[Site]] = {}
    for site in sorted(reasons):
        key = (operators[site].name, reasons[site]) if len(reasons) > _OPERATORS_NAMED else site
        groups.setdefault(key, []).append(site)
    lines = [heading]
    for first, *others in groups.values():
        more = f" and {len(others)} like it" if others else ""
        lines.append(f"  {describe(*first, operators[first])}{more}: {reasons[first]}")
    return "\n".join(lines)
