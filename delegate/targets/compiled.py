"""Models that a compiler has placed already, so that no rule has anything left to decide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfemu.delegate.partitioning import Partition
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.rule import Finding, Rule, rule
from tfemu.delegate.targets.target import Target, TargetBackend
from tfemu.parsers.compiled import COMPILERS, compiled_operators
from tfemu.parsers.model import Model


@dataclass(frozen=True, eq=False)
class _CompiledCode(TargetBackend):
    def refusals(self, node: ModelNode) -> tuple[Finding, ...]:
        if node.name in self.operators:
            return ()
        hint = "Report on the model from before compilation to see why."
        return (
            Finding("left-by-compiler", "the compiler left it on the CPU", node.name, "compiled code", hint),
        )


def _in_file_order(graph: ModelGraph, taken: Sequence[bool]) -> list[Partition[bool]]:
    """Each piece of compiled code is one call of the accelerator."""
    return [Partition(kind, (index,)) for index, kind in enumerate(taken)]


def _foreign_code(own: Sequence[str]) -> Rule:
    @rule("compiled", "the code in it", "for this target", "Use the model from before compilation.")
    def foreign(node: ModelNode) -> Iterator[str]:
        if node.operator.custom_code in COMPILERS and node.name not in own:
            yield f"compiled {COMPILERS[node.name].phrase}"

    return foreign.causing("the model does not load")


def target_compiled_for(model: Model) -> Target | None:
    """Return the accelerator that the model holds code for, if any."""
    names = compiled_operators(model)
    if not names:
        return None
    compiler = COMPILERS[names[0]]
    own = [name for name in names if COMPILERS[name] == compiler]
    return Target(
        name=compiler.hardware,
        description=f"The model is already compiled {compiler.phrase}",
        version="As compiled",
        verification="read from the compiler's output; what is inside its code cannot be counted",
        backends=(_CompiledCode(dict.fromkeys(own, ())),),
        evidence=Evidence.CONFIRMED,
        compiled_operator=names[0],
        model_rules=(_foreign_code(own),),
        partitioner=_in_file_order,
    )


def for_model(target: Target, model: Model) -> Target:
    """Return the target as it meets this model: itself, unless the model holds compiled code."""
    compiled = target_compiled_for(model)
    if compiled is None:
        return target
    if target.compiled_operator in compiled.backends[0].operators and target.owns_code(model):
        return replace(compiled, name=target.name, memory=target.memory)
    known = [name for backend in target.backends for name in backend.operators]
    return replace(target, model_rules=(*target.model_rules, _foreign_code(known)))
