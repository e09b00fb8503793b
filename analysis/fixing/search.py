"""The search through a model, one troubled operator at a time.

The work for one operator is bounded, and so is the number of rounds. The search is therefore linear in the
size of the model.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from tfemu.analysis.fixing import windows
from tfemu.analysis.fixing.patch_proof import PatchProver
from tfemu.analysis.fixing.scoring import Cost, running_subgraphs, standings
from tfemu.analysis.fixing.solving import DEPTH, Solver
from tfemu.analysis.fixing.trials import Bench, Trial
from tfemu.delegate.rewrites.catalog import REWRITES
from tfemu.delegate.rewrites.core.builder import Patch
from tfemu.delegate.rewrites.core.draft import Draft, Edit, ModelDraft
from tfemu.delegate.rewrites.core.wires import Op
from tfemu.delegate.targets import Finding, Target

_MOST_ROUNDS = 10
_UNPROMPTED = [each for each in REWRITES if each.unprompted]
# Constants up to this size are parameters, whose values decide which rewrites apply.
_PARAMETER_BYTES = 64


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
    def __init__(
        self,
        model: ModelDraft,
        target: Target,
        prover: PatchProver,
        *,
        may_round: bool,
        hopeless: set[Hashable] | None = None,
        budget: int = sys.maxsize,
    ) -> None:
        """`hopeless` holds the cases for which nothing was found. Searches that are alike may share it."""
        self.model, self.target, self.prover, self.may_round = model, target, prover, may_round
        self.bench = Bench(target)
        self.solver = Solver(self.bench, prover, budget)
        self.standings = self.bench.standings
        self.remedies: list[Remedy] = []
        self.edits: list[tuple[Draft, Edit]] = []
        self._hopeless = set[Hashable]() if hopeless is None else hopeless
        self._spared: set[Op] = set()

    def run(self, admits: Callable[[Draft, Op], bool] = lambda draft, op: True) -> None:
        """Apply every remedy that eases a trouble. Whether it pays in the whole model is judged later.

        Single rewrites go first, since a trouble often ends with its neighbour's and needs no chain.
        """
        visits = self.survey()
        for _ in range(_MOST_ROUNDS):
            count = len(self.remedies)
            for depth in (0, DEPTH):
                for draft, op in visits:
                    if op in draft.ops and admits(draft, op):
                        self._visit(draft, op, depth)
            if len(self.remedies) == count:
                return
            visits = self.survey()

    def survey(self) -> list[tuple[Draft, Op]]:
        """Judge the whole model, and return the operators to visit."""
        export = self.model.export()
        placement = windows.assess_without_limits(export.model, self.target)
        for ops, found in zip(export.ops, standings(export.model, placement), strict=True):
            self.standings.update(zip(ops, found, strict=True))
        return [(export.drafts[n], op) for n in running_subgraphs(export.model) for op in export.ops[n]]

    def _visit(self, draft: Draft, op: Op, depth: int) -> None:
        findings = self.standings[op].findings
        if not findings:
            self._commit(draft, op, findings, self._save_work(draft, op) if depth else [])
        elif (case := (depth, self._case(draft, op))) not in self._hopeless:
            trials = self.solver.find(draft, op, may_round=self.may_round, depth=depth)
            if trials and (depth or self._is_plain_win(draft, op, trials)):
                self._commit(draft, op, findings, trials)
            else:
                self._hopeless.add(case)

    def _is_plain_win(self, draft: Draft, op: Op, trials: Sequence[Trial]) -> bool:
        """A remedy that rounds waits until chains of exact ones have had their turn, unless it saves work."""
        is_exact = all(self.prover.is_exact(trial.patch) for trial in trials)
        return (is_exact or trials[0].change.moved_bytes < 0) and self.bench.ends_trouble(draft, op, trials)

    def _commit(self, draft: Draft, op: Op, findings: tuple[Finding, ...], trials: Sequence[Trial]) -> None:
        if trials:
            edits = tuple(map(self.bench.apply, trials))
            self.edits += ((draft, edit) for edit in edits)
            self.remedies.append(Remedy(draft, op, findings, tuple(trial.patch for trial in trials), edits))

    def _save_work(self, draft: Draft, op: Op) -> list[Trial]:
        if op in self._spared:
            return []
        self._spared.add(op)
        for patch in self.solver.patches(draft, op, _UNPROMPTED, may_round=False):
            if self.bench.focus(draft, op):
                trial = self.bench.try_out(patch)
                if trial.change < Cost() and self.prover.check(patch).holds:
                    return [trial]
            self._spared.update(patch.replaced)
        return []

    def _case(self, draft: Draft, op: Op) -> Hashable:
        """Operators that look alike, among neighbours that look alike, have the same remedies."""

        def looks(each: Op) -> Hashable:
            wires = tuple(
                (w.type, w.shape, w.is_static, w.bounds, w.is_output, len(w.readers) > 1) for w in each.wires
            )
            small = tuple(bytes(w.tensor.data or b"") for w in each.inputs if w.nbytes <= _PARAMETER_BYTES)
            return each.name, each.operator.options, wires, small, self.standings[each].rules

        # Whether a rewrite of quantised operators passes its check can depend on their scales.
        scales = tuple(wire.scaling for wire in op.wires) if op.name == "QUANTIZE" else ()
        return looks(op), scales, tuple(map(looks, windows.neighbours(draft, op)))
