"""Trying a patch: it is applied, judged on a window, and undone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from tfemu.analysis.fixing import windows
from tfemu.analysis.fixing.scoring import Cost, Standing
from tfemu.delegate.rewrites.core.builder import Patch
from tfemu.delegate.rewrites.core.draft import Draft, Edit
from tfemu.delegate.rewrites.core.wires import Op
from tfemu.delegate.targets import Target

_MARGINS = (1, 4, 16)


@dataclass(frozen=True, eq=False)
class Trial:
    patch: Patch
    standings: dict[Op, Standing]
    """Of the operators in and round the patch, once it is applied."""
    change: Cost
    troubled: tuple[Op, ...]
    """The operators that it makes, or makes worse, and that the target objects to."""


def total(trials: Iterable[Trial]) -> Cost:
    return _sum(trial.change for trial in trials)


def gains(trials: Iterable[Trial]) -> bool:
    return total(trials).trouble < Cost().trouble


def _sum(costs: Iterable[Cost]) -> Cost:
    return reduce(Cost.plus, costs, Cost())


class Bench:
    """Holds each operator's standing, and keeps it in step with the trials that are applied."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.standings: dict[Op, Standing] = {}
        self._margin = _MARGINS[0]

    def focus(self, draft: Draft, op: Op) -> bool:
        """Widen the window until the target finds in it what it found in the whole model, if it ever does."""
        for self._margin in _MARGINS:
            found = windows.judge(draft, windows.around(draft, [op], 1), self._margin, self.target)
            if found[op].rules >= self.standings[op].rules:
                self.standings.update(found)
                return True
        return False

    def try_out(self, patch: Patch) -> Trial:
        draft, edit = patch.draft, patch.apply()
        try:
            touched = windows.around(draft, [*edit.added, *edit.removed], 1)
            found = windows.judge(draft, touched, self._margin, self.target)
        finally:
            draft.undo(edit)
        earlier = {op: self.standings[op] for op in found if op in draft.ops}
        before = _sum(self.standings[op].cost for op in (*edit.removed, *earlier))
        earlier |= {new: self.standings[old] for old, new in patch.moved.items()}
        troubled = (
            op
            for op, standing in found.items()
            if standing.findings and (op not in earlier or standing.cost.trouble > earlier[op].cost.trouble)
        )
        return Trial(patch, found, _sum(each.cost for each in found.values()).minus(before), tuple(troubled))

    def apply(self, trial: Trial) -> Edit:
        self.standings.update(trial.standings)
        return trial.patch.apply()

    @contextmanager
    def tentatively(self, draft: Draft) -> Iterator[Callable[[Trial], None]]:
        """Yield a function that applies trials. They are all undone afterwards."""
        journal: list[tuple[dict[Op, Standing], Edit]] = []

        def apply(trial: Trial) -> None:
            earlier = {op: self.standings[op] for op in trial.standings if op in draft.ops}
            journal.append((earlier, self.apply(trial)))

        try:
            yield apply
        finally:
            for earlier, edit in reversed(journal):
                draft.undo(edit)
                self.standings.update(earlier)
                for op in edit.added:
                    self.standings.pop(op, None)

    def ends_trouble(self, draft: Draft, op: Op, trials: Sequence[Trial]) -> bool:
        with self.tentatively(draft) as apply:
            for trial in trials:
                apply(trial)
            concerned = (op, *(each for trial in trials for each in trial.troubled))
            return not any(each in draft.ops and self.standings[each].findings for each in concerned)
