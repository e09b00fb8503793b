"""Which of a report's blockers `tfemu fix` removes, found by rewriting a few operators of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tfemu.analysis.fixing import windows
from tfemu.analysis.fixing.emulator import ReferenceEmulator
from tfemu.analysis.fixing.patch_proof import PatchProver
from tfemu.analysis.fixing.search import Remedy, Search
from tfemu.analysis.text import tensor_type
from tfemu.delegate.rewrites.catalog import INTERFACE_REWRITES
from tfemu.delegate.rewrites.core.draft import Draft, ModelDraft
from tfemu.delegate.rewrites.core.rewrite import Declined, Kind
from tfemu.delegate.rewrites.core.wires import Op, in_order
from tfemu.delegate.rewrites.interface.change import Circumstances
from tfemu.delegate.targets import Target
from tfemu.errors import Error
from tfemu.parsers.model import ABSENT, Model
from tfemu.parsers.operators import facts_of

Sites: TypeAlias = tuple[tuple[int, int], ...]

# A report must stay quick on any model, so these bound the work.
_MOST_OPERATORS = 10_000
_MOST_BLOCKERS = 8
_LEAST_TRIALS = 48
_TRIALS_FOR_EACH_OPERATOR = 5
_MOST_CHECKED_WORK = 1 << 24
_LONGEST_LIST = 1024
_MOST_STEPS_SHOWN = 5


@dataclass(frozen=True)
class Advice:
    kind: Kind
    rewrites: tuple[str, ...]
    summaries: tuple[str, ...]
    steps: tuple[str, ...] = ()
    """The operators that take the place of the first one, for someone who would rather edit the source."""

    @property
    def hints(self) -> list[str]:
        command = "tfemu fix" if self.kind == Kind.EXACT else f"tfemu fix --allow {self.kind}"
        shown = (
            [f"The first becomes {', then '.join(self.steps)}."]
            if 0 < len(self.steps) <= _MOST_STEPS_SHOWN
            else []
        )
        return [f"`{command}` removes this. {' '.join(self.summaries)}", *shown]

    def to_dict(self) -> dict[str, Any]:
        return {"class": self.kind.value, "rewrites": list(self.rewrites)}


def advise(model: Model, target: Target, blockers: Sequence[Sites]) -> Mapping[Sites, Advice]:
    """Return advice for those of the blockers, given as their operators, that rewrites remove."""
    if sum(len(subgraph.operators) for subgraph in model.subgraphs) > _MOST_OPERATORS:
        return {}
    blockers = [
        sites
        for sites in blockers[:_MOST_BLOCKERS]
        if not any(_has_a_huge_list(model, *site) for site in sites)
    ]
    try:
        found = _by_search(model, target, blockers, may_round=False)
        found |= _by_search(model, target, [each for each in blockers if each not in found], may_round=True)
        return found | _by_interface(model, target, [each for each in blockers if each not in found])
    except Error:
        return {}  # A report also describes models that cannot be run, and so cannot be fixed.


def _has_a_huge_list(model: Model, number: int, index: int) -> bool:
    """A search would read a damaged file's list of axes again for each trial."""
    subgraph = model.subgraphs[number]
    operator = subgraph.operators[index]
    lists = (
        i for at in facts_of(operator.name).shape_inputs for i in operator.inputs[at : at + 1] if i != ABSENT
    )
    return any(subgraph.tensors[i].is_constant and subgraph.tensors[i].size > _LONGEST_LIST for i in lists)


def _by_search(
    model: Model, target: Target, blockers: Sequence[Sites], *, may_round: bool
) -> dict[Sites, Advice]:
    if not blockers:
        return {}
    whole = ModelDraft(model, ReferenceEmulator())
    prover = PatchProver(most_work=_MOST_CHECKED_WORK)
    trials = max(_LEAST_TRIALS, _TRIALS_FOR_EACH_OPERATOR * sum(len(draft.ops) for draft in whole.drafts))
    search = Search(whole, target, prover, may_round=may_round, budget=trials)
    ops = {(draft.number, op.key[0]): op for draft in whole.drafts for op in draft.ops}
    samples = {sites: _first_and_last(sites, ops) for sites in blockers}
    nearby = {
        (number, op.key[0])
        for sites in samples.values()
        for number, index in sites
        for op in windows.around(whole.drafts[number], [ops[number, index]], 2)
    }
    search.run(lambda draft, op: (draft.number, op.key[0]) in nearby and bool(search.standings[op].findings))
    left = {(draft.number, op.key[0]) for draft, op in search.survey() if search.standings[op].cost.refused}
    found = {}
    for sites, chosen in samples.items():
        remedies = [each for each in search.remedies if any(each.removed(*site) for site in chosen)]
        if left.isdisjoint(chosen) and all(any(each.removed(*site) for each in remedies) for site in chosen):
            found[sites] = _advice(remedies, search)
    return found


def _first_and_last(sites: Sites, ops: Mapping[tuple[int, int], Op]) -> list[tuple[int, int]]:
    """Return the first and the last operator of each name."""
    last = {ops[site].name: site for site in sites}
    first = {ops[site].name: site for site in reversed(sites)}
    return sorted({*first.values(), *last.values()})


def _advice(remedies: Sequence[Remedy], search: Search) -> Advice:
    patches = [patch for remedy in remedies for patch in remedy.patches]
    rewrites = dict.fromkeys(patch.rewrite for patch in patches)
    return Advice(
        Kind.EXACT if all(map(search.prover.is_exact, patches)) else Kind.ROUNDING,
        tuple(each.name for each in rewrites),
        tuple(each.summary for each in rewrites),
        _steps(remedies[0].draft, remedies[0]),
    )


def _steps(draft: Draft, remedy: Remedy) -> tuple[str, ...]:
    made = [op for edit in remedy.edits for op in edit.added if op.outputs]
    body = {op for patch in remedy.patches for op in patch.body}
    kept = in_order(op for op in made if op in draft.ops and op in body)
    return tuple(f"{op.name} to {tensor_type(op.out.tensor.type_name, op.out.shape)}" for op in kept)


def _by_interface(model: Model, target: Target, blockers: Sequence[Sites]) -> dict[Sites, Advice]:
    """A change of interface removes a blocker if the target no longer says that of such operators."""
    if not blockers:
        return {}
    before = windows.troubles(model, target)
    found: dict[Sites, Advice] = {}
    for rewrite in INTERFACE_REWRITES:
        try:
            change = rewrite.function(model, Circumstances(ReferenceEmulator(), before))
        except Declined:
            continue
        left = {each for said in windows.troubles(change.model, target).values() for each in said}
        for sites in blockers:
            said = {each for site in sites for each in before.get(site, ())}
            if said and left.isdisjoint(said) and not change.rounds:
                found.setdefault(sites, Advice(Kind.INTERFACE, (rewrite.name,), (rewrite.summary,)))
    return found
