"""The search for rewrites, one troubled operator at a time.

Each rewrite that applies is tried, judged on a window, and undone. Where none ends the trouble, the
search goes on from those that changed it, since one rewrite may open the way for another. The work for
one operator is bounded, so the search is linear in the size of the model.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce

from tfemu.analysis.fixing import windows
from tfemu.analysis.fixing.patch_proof import PatchProver
from tfemu.analysis.fixing.scoring import Cost, Standing, running_subgraphs, standings
from tfemu.delegate.rewrites.catalog import REWRITES
from tfemu.delegate.rewrites.core.builder import Patch, make_patch
from tfemu.delegate.rewrites.core.draft import Draft, Edit, ModelDraft
from tfemu.delegate.rewrites.core.rewrite import Declined, Rewrite
from tfemu.delegate.rewrites.core.wires import Op
from tfemu.delegate.targets import Finding, Target
from tfemu.parsers.calls import called_subgraphs

_MOST_ROUNDS = 8
_DEPTH = 4
_BREADTH = 4
_TRIALS = 150
"""For one troubled operator."""
_TRIALS_FOR_EACH_NEW_TROUBLE = 20
"""More for an inlined body, which brings troubles of its own."""
_MARGINS = (1, 4, 16)
_FAILURES_OF_A_KIND = 2
_FUTILE_TRIALS = 3
"""A rewrite that has led nowhere so often in the same trouble, and never helped, is not tried on it again."""
_NOTHING = Cost()


@dataclass(frozen=True, eq=False)
class Trial:
    patch: Patch
    standings: dict[Op, Standing]
    """Of the operators in and round the patch, once it is applied."""
    change: Cost
    troubled: tuple[Op, ...]
    """The operators that it makes, or makes worse, and that the target objects to."""


@dataclass(frozen=True, eq=False)
class Remedy:
    """The patches that together ease one operator's trouble."""

    draft: Draft
    op: Op
    findings: tuple[Finding, ...]
    """Empty if the target took the operator, and the patches only save work."""
    patches: tuple[Patch, ...]
    edits: tuple[Edit, ...]

    def removed(self, subgraph: int, index: int) -> bool:
        """Whether it took away this operator of the file."""
        return subgraph == self.draft.number and any(
            op.key == (index,) for edit in self.edits for op in edit.removed
        )


class Search:
    def __init__(self, model: ModelDraft, target: Target, prover: PatchProver, *, may_round: bool) -> None:
        self.model, self.target, self.prover, self.may_round = model, target, prover, may_round
        self.standings: dict[Op, Standing] = {}
        self.remedies: list[Remedy] = []
        self.edits: list[tuple[Draft, Edit]] = []
        self._failures = Counter[Hashable]()
        self._futile, self._helpful = Counter[Hashable](), set[Hashable]()
        self._spared: set[Op] = set()
        self._trials_left, self._margin = 0, _MARGINS[0]

    def run(self, admits: Callable[[Draft, Op], bool] = lambda draft, op: True) -> None:
        """Apply every remedy that eases a trouble. Whether it pays in the whole model is judged later."""
        for _ in range(_MOST_ROUNDS):
            count = len(self.remedies)
            for draft, op in self.survey():
                if op in draft.ops and admits(draft, op):
                    self._visit(draft, op)
            if len(self.remedies) == count:
                return

    def survey(self) -> list[tuple[Draft, Op]]:
        """Judge the whole model, and return the operators to visit."""
        export = self.model.export()
        placement = windows.assess_without_limits(export.model, self.target)
        for ops, found in zip(export.ops, standings(export.model, placement), strict=True):
            self.standings.update(zip(ops, found, strict=True))
        return [
            (export.drafts[number], op)
            for number in running_subgraphs(export.model)
            for op in export.ops[number]
        ]

    def find(self, draft: Draft, op: Op, *, may_round: bool) -> list[Trial]:
        """Return the best proved way to ease an operator's trouble. Nothing is applied."""
        if not self._find_margin(draft, op):
            return []
        banned: set[Rewrite] = set()
        while True:
            trials = self._solve_afresh(draft, op, frozenset(banned), may_round=False)
            if may_round and not self._ends_trouble(draft, op, trials):
                rounding = self._solve_afresh(draft, op, frozenset(banned), may_round=True)
                trials = rounding if _total(rounding).trouble < _total(trials).trouble else trials
            refuted = next(
                (trial.patch for trial in trials if not self.prover.check(trial.patch).holds), None
            )
            if refuted is None:
                return trials
            banned.add(refuted.rewrite)

    def _visit(self, draft: Draft, op: Op) -> None:
        findings = self.standings[op].findings
        if not findings:
            trials = self._save_work(draft, op)
        elif self._failures[kind := self._kind(draft, op)] < _FAILURES_OF_A_KIND:
            trials = self.find(draft, op, may_round=self.may_round)
            self._failures[kind] += not trials
        else:
            trials = []
        edits = tuple(trial.patch.apply() for trial in trials)
        for trial, edit in zip(trials, edits, strict=True):
            self.edits.append((draft, edit))
            self.standings.update(trial.standings)
        if trials:
            self.remedies.append(Remedy(draft, op, findings, tuple(trial.patch for trial in trials), edits))

    def _save_work(self, draft: Draft, op: Op) -> list[Trial]:
        if op in self._spared:
            return []
        self._spared.add(op)
        self._margin = _MARGINS[0]
        for patch in self._patches(
            draft, op, (each for each in REWRITES if each.unprompted), may_round=False
        ):
            trial = self._try(patch)
            if trial.change < _NOTHING and self.prover.check(patch).holds:
                return [trial]
            self._spared.update(patch.replaced)
        return []

    def _kind(self, draft: Draft, op: Op) -> Hashable:
        """Operators that look alike, among neighbours that look alike, have the same remedies."""

        def looks(each: Op) -> Hashable:
            wires = tuple(
                (wire.type, wire.shape, wire.is_static, wire.bounds, wire.is_output) for wire in each.wires
            )
            small = tuple(bytes(wire.tensor.data or b"") for wire in each.inputs if wire.nbytes <= 32)
            return each.name, each.operator.options, wires, small, self.standings[each].rules

        return looks(op), tuple(map(looks, windows.neighbours(draft, op)))

    def _find_margin(self, draft: Draft, op: Op) -> bool:
        """Widen the window until the target finds in it what it found in the whole model."""
        for margin in _MARGINS:
            found = windows.judge(draft, windows.around(draft, [op], 1), margin, self.target)
            if found[op].rules >= self.standings[op].rules:
                self._margin = margin
                self.standings.update(found)
                return True
        return False

    def _solve_afresh(
        self, draft: Draft, op: Op, banned: frozenset[Rewrite], *, may_round: bool
    ) -> list[Trial]:
        self._trials_left = _TRIALS
        return self._solve(draft, op, _DEPTH, banned, frozenset(), may_round)

    def _solve(
        self,
        draft: Draft,
        op: Op,
        depth: int,
        banned: frozenset[Rewrite],
        used: frozenset[Rewrite],
        may_round: bool,
    ) -> list[Trial]:
        """`used` are the rewrites that made this operator, which must not undo or repeat each other."""
        best: list[Trial] = []
        standing = self.standings[op]
        rewrites = [each for each in REWRITES if each not in banned and (each.repeats or each not in used)]
        # A target that takes an operator and then goes wrong may do so because of a neighbour.
        reaches_out = depth == _DEPTH and (standing.cost.hazards or not standing.cost.refused)
        for anchors in ([op], list(dict.fromkeys(windows.neighbours(draft, op))) if reaches_out else []):
            hopeful = [each for each in rewrites if anchors != [op] or self._is_hopeful(op, each)]
            patches = (patch for each in anchors for patch in self._patches(draft, each, hopeful, may_round))
            trials = sorted(
                (self._try(patch) for patch in patches if self._trials_left > 0), key=lambda each: each.change
            )
            promising = [each for each in trials if self._is_promising(each, op, standing)]
            for trial in promising[:_BREADTH]:
                plan = [
                    trial,
                    *(self._follow_up(draft, trial, depth, banned, used, may_round) if depth else []),
                ]
                if _total(plan).trouble < _NOTHING.trouble and _total(plan) < _total(best):
                    best = plan
                    if self._ends_trouble(draft, op, plan):
                        return best
        return best

    def _is_promising(self, trial: Trial, op: Op, standing: Standing) -> bool:
        """A patch leads nowhere if it gains nothing, and leaves such an operator in the same trouble."""
        patch = trial.patch
        left = [
            trial.standings[each]
            for each in (*trial.troubled, op)
            if each.name == op.name and each in trial.standings
        ]
        if patch.rewrite.repeats:  # A size that is over a limit may need halving more than once.
            is_stuck = any(set(each.findings) >= set(standing.findings) for each in left)
        else:
            is_stuck = any(each.rules >= standing.rules for each in left)
        is_promising = (
            not is_stuck or trial.change.trouble < _NOTHING.trouble or bool(called_subgraphs(op.operator))
        )
        if patch.anchor is op and is_promising:
            self._helpful.add(self._case(op, patch.rewrite))
        elif patch.anchor is op:
            self._futile[self._case(op, patch.rewrite)] += 1
        return is_promising

    def _is_hopeful(self, op: Op, rewrite: Rewrite) -> bool:
        if rewrite.operators and op.name not in rewrite.operators:
            return False
        case = self._case(op, rewrite)
        return case in self._helpful or self._futile[case] < _FUTILE_TRIALS

    def _case(self, op: Op, rewrite: Rewrite) -> Hashable:
        operands = tuple((wire.type, wire.rank, wire.is_static) for wire in op.wires)
        return rewrite, op.name, self.standings[op].findings, operands

    def _follow_up(
        self,
        draft: Draft,
        trial: Trial,
        depth: int,
        banned: frozenset[Rewrite],
        used: frozenset[Rewrite],
        may_round: bool,
    ) -> list[Trial]:
        """Ease the troubles that a patch makes and, while it has gained nothing, those next to it."""
        if len(trial.troubled) > _BREADTH:
            self._trials_left += _TRIALS_FOR_EACH_NEW_TROUBLE * len(trial.troubled) * (depth == _DEPTH)
        beside = [
            op for op, standing in trial.standings.items() if standing.findings and op not in trial.troubled
        ]
        plan: list[Trial] = []
        with self._applied(draft) as do:
            do(trial)
            for op in (*trial.troubled, *beside[:_BREADTH]):
                is_own = op in trial.troubled
                if not is_own and _total([trial, *plan]).trouble < _NOTHING.trouble:
                    break
                if op in draft.ops and self.standings[op].findings and self._trials_left > 0:
                    made_by = used | {trial.patch.rewrite} if is_own else frozenset()
                    for each in self._solve(
                        draft, op, depth - 1 if is_own else 0, banned, made_by, may_round
                    ):
                        plan.append(each)
                        do(each)
        return plan

    def _ends_trouble(self, draft: Draft, op: Op, plan: Sequence[Trial]) -> bool:
        with self._applied(draft) as do:
            for trial in plan:
                do(trial)
            concerned = (op, *(each for trial in plan for each in trial.troubled))
            return not any(each in draft.ops and self.standings[each].findings for each in concerned)

    def _patches(self, draft: Draft, op: Op, rewrites: Iterable[Rewrite], may_round: bool) -> Iterator[Patch]:
        for rewrite in rewrites:
            if op.name in rewrite.operators or not rewrite.operators:
                with suppress(Declined):
                    patch = make_patch(rewrite, draft, op)
                    if may_round or self.prover.is_exact(patch):
                        yield patch

    def _try(self, patch: Patch) -> Trial:
        self._trials_left -= 1
        draft, edit = patch.draft, patch.apply()
        try:
            found = windows.judge(
                draft, windows.around(draft, [*edit.added, *edit.removed], 1), self._margin, self.target
            )
        finally:
            draft.undo(edit)
        stayed = [op for op in found if op in draft.ops]
        before = _sum(self.standings[op].cost for op in (*edit.removed, *stayed))
        earlier = {op: self.standings[op] for op in stayed} | {
            new: self.standings[old] for old, new in patch.moved.items()
        }
        troubled = (
            op
            for op, standing in found.items()
            if standing.findings and (op not in earlier or standing.cost.trouble > earlier[op].cost.trouble)
        )
        return Trial(patch, found, _sum(each.cost for each in found.values()).minus(before), tuple(troubled))

    @contextmanager
    def _applied(self, draft: Draft) -> Iterator["_Journal"]:
        journal = _Journal(draft, self.standings)
        try:
            yield journal
        finally:
            journal.undo()


class _Journal:
    """Applies trials, and undoes them all."""

    def __init__(self, draft: Draft, standings: dict[Op, Standing]) -> None:
        self._draft, self._standings = draft, standings
        self._entries: list[tuple[Edit, dict[Op, Standing]]] = []

    def __call__(self, trial: Trial) -> None:
        earlier = {op: self._standings[op] for op in trial.standings if op in self._draft.ops}
        self._entries.append((trial.patch.apply(), earlier))
        self._standings.update(trial.standings)

    def undo(self) -> None:
        for edit, earlier in reversed(self._entries):
            self._draft.undo(edit)
            self._standings.update(earlier)
            for op in edit.added:
                self._standings.pop(op, None)


def _sum(costs: Iterable[Cost]) -> Cost:
    return reduce(Cost.plus, costs, _NOTHING)


def _total(trials: Iterable[Trial]) -> Cost:
    return _sum(trial.change for trial in trials)
