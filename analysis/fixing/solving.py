"""The best chain of rewrites for one troubled operator.

Each rewrite that fits is tried. Where none ends the trouble, the search goes on from those that changed
it, since one rewrite may open the way for another. The number of trials is bounded.
"""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tfemu.analysis.fixing import windows
from tfemu.analysis.fixing.patch_proof import PatchProver
from tfemu.analysis.fixing.trials import Bench, Trial, gains, total
from tfemu.delegate.rewrites.catalog import REWRITES
from tfemu.delegate.rewrites.core.builder import Patch, make_patch
from tfemu.delegate.rewrites.core.draft import Draft
from tfemu.delegate.rewrites.core.rewrite import Declined, Rewrite
from tfemu.delegate.rewrites.core.wires import Op
from tfemu.parsers.calls import called_subgraphs

DEPTH = 4
"""How many rewrites may follow the first."""
_BREADTH = 4
_TRIALS = 80
_TRIALS_FOR_EACH_NEW_TROUBLE = 20
"""More for an inlined body, which brings troubles of its own."""
_FUTILE_TRIALS = 2
"""A rewrite that has led nowhere so often in the same trouble, and never helped, is not tried on it again."""


@dataclass(frozen=True)
class _Scope:
    draft: Draft
    depth: int
    may_round: bool
    banned: frozenset[Rewrite] = frozenset()
    """These have failed their check."""
    used: frozenset[Rewrite] = frozenset()
    """These made the operator, and must not undo or repeat each other."""


class Solver:
    def __init__(self, bench: Bench, prover: PatchProver, budget: int = sys.maxsize) -> None:
        """`budget` bounds the trials of all operators together."""
        self.bench, self.prover, self._budget = bench, prover, budget
        self.trials = 0
        """How many it has made in all."""
        self._most_trials = 0
        self._inlinings: dict[tuple[Rewrite, Op], Patch | None] = {}
        self._futile, self._helpful = Counter[Hashable](), set[Hashable]()

    def find(self, draft: Draft, op: Op, *, may_round: bool, depth: int = DEPTH) -> list[Trial]:
        """Return the best checked way to ease an operator's trouble. Nothing is applied."""
        if not self.bench.focus(draft, op):
            return []
        scope = _Scope(draft, depth, may_round=False)
        while True:
            best = self._solve_afresh(op, scope)
            # An exact remedy is preferred, unless it moves far more data, as a table may.
            own_bytes = self.bench.standings[op].cost.moved_bytes
            if may_round and (
                total(best).moved_bytes > own_bytes or not self.bench.ends_trouble(draft, op, best)
            ):
                rounding = self._solve_afresh(op, replace(scope, may_round=True))
                ours, theirs = total(rounding), total(best)
                if (ours.trouble, ours.moved_bytes + own_bytes) < (theirs.trouble, theirs.moved_bytes):
                    best = rounding
            refuted = next((each.patch for each in best if not self.prover.check(each.patch).holds), None)
            if refuted is None:
                return best
            scope = replace(scope, banned=scope.banned | {refuted.rewrite})

    def patches(
        self, draft: Draft, op: Op, rewrites: Iterable[Rewrite], *, may_round: bool
    ) -> Iterator[Patch]:
        for rewrite in rewrites:
            patch = self._patch(rewrite, draft, op)
            if patch and (may_round or self.prover.is_exact(patch)):
                yield patch

    def _patch(self, rewrite: Rewrite, draft: Draft, op: Op) -> Patch | None:
        """Unrolling a loop is costly and needs no neighbour, so it is done once."""
        known = self._inlinings.get((rewrite, op))
        if (rewrite, op) in self._inlinings and (known is None or known.fits()):
            return known
        try:
            patch = make_patch(rewrite, draft, op)
        except Declined:
            patch = None
        if op.name in rewrite.operators and called_subgraphs(op.operator):
            self._inlinings[rewrite, op] = patch
        return patch

    def _solve_afresh(self, op: Op, scope: _Scope) -> list[Trial]:
        self._most_trials = self.trials + _TRIALS
        return self._solve(op, scope)

    def _solve(self, op: Op, scope: _Scope) -> list[Trial]:
        best: list[Trial] = []
        cost = self.bench.standings[op].cost
        # A target that takes an operator and then goes wrong may do so because of a neighbour.
        reaches_out = scope.depth == DEPTH and (cost.hazards or not cost.refused)
        for anchors in ([op], dict.fromkeys(windows.neighbours(scope.draft, op)) if reaches_out else ()):
            trials = (trial for anchor in anchors for trial in self._promising(op, anchor, scope))
            for trial in sorted(trials, key=lambda each: each.change)[:_BREADTH]:
                chain = [trial, *(self._follow_up(trial, scope) if scope.depth else [])]
                if gains(chain) and total(chain) < total(best):
                    best = chain
                    if self.bench.ends_trouble(scope.draft, op, chain):
                        return best
        return best

    def _promising(self, op: Op, anchor: Op, scope: _Scope) -> Iterator[Trial]:
        operands = tuple((wire.type, wire.rank, wire.is_static) for wire in anchor.wires)
        case = op.name, self.bench.standings[op].findings, anchor.name, anchor is op, operands
        rewrites = (
            each
            for each in REWRITES
            if (anchor.name in each.operators or not each.operators)
            and each not in scope.banned
            and (each.repeats or each not in scope.used)
            and ((each, case) in self._helpful or self._futile[each, case] < _FUTILE_TRIALS)
            and self.trials < min(self._most_trials, self._budget)
        )
        for patch in self.patches(scope.draft, anchor, rewrites, may_round=scope.may_round):
            self.trials += 1
            trial = self.bench.try_out(patch)
            if gains([trial]) or called_subgraphs(op.operator) or not self._is_stuck(op, trial):
                self._helpful.add((patch.rewrite, case))
                yield trial
            else:
                self._futile[patch.rewrite, case] += 1

    def _is_stuck(self, op: Op, trial: Trial) -> bool:
        """Whether the patch leaves such an operator in the same trouble."""
        before = self.bench.standings[op]
        left = [
            trial.standings[each]
            for each in (*trial.troubled, op)
            if each.name == op.name and each in trial.standings
        ]
        if trial.patch.rewrite.repeats:  # A size that is over a limit may need halving more than once.
            return any(set(each.findings) >= set(before.findings) for each in left)
        return any(each.rules >= before.rules for each in left)

    def _follow_up(self, trial: Trial, scope: _Scope) -> Sequence[Trial]:
        """Ease the troubles that a patch makes and, while it has gained nothing, those next to it."""
        if len(trial.troubled) > _BREADTH and scope.depth == DEPTH:
            self._most_trials += _TRIALS_FOR_EACH_NEW_TROUBLE * len(trial.troubled)
        beside = [
            op for op, standing in trial.standings.items() if standing.findings and op not in trial.troubled
        ]
        deeper = replace(scope, depth=scope.depth - 1, used=scope.used | {trial.patch.rewrite})
        aside = replace(scope, depth=0, used=frozenset())
        chain: list[Trial] = []
        with self.bench.tentatively(scope.draft) as apply:
            apply(trial)
            for op, inner in (
                *((op, deeper) for op in trial.troubled),
                *((op, aside) for op in beside[:_BREADTH]),
            ):
                if inner is aside and gains([trial, *chain]):
                    break
                if op in scope.draft.ops and self.bench.standings[op].findings:
                    for each in self._solve(op, inner):
                        chain.append(each)
                        apply(each)
        return chain
