"""What still blocks a model, and why no rewrite removes it."""

from collections.abc import Iterator

from tfemu.analysis.fixing.improving import Improver, Version
from tfemu.analysis.fixing.result import Obstacle
from tfemu.analysis.fixing.search import Search
from tfemu.analysis.fixing.solving import DEPTH
from tfemu.delegate.rewrites.catalog import INTERFACE_REWRITES, REWRITES
from tfemu.delegate.rewrites.core.builder import make_patch
from tfemu.delegate.rewrites.core.draft import Draft, ModelDraft
from tfemu.delegate.rewrites.core.rewrite import Declined, Kind
from tfemu.delegate.rewrites.core.wires import Op

_MOST_EXPLAINED = 32
_MOST_REASONS = 3
_MOST_DEEP_TRIALS = 400


def obstacles(version: Version, improver: Improver) -> list[Obstacle]:
    whole = ModelDraft(version.model, improver.emulator)
    search = Search(whole, improver.target, improver.prover, may_round=True)
    kinds: dict[object, list[tuple[Draft, Op]]] = {}
    for draft, op in search.survey():
        if (standing := search.standings[op]).findings:
            kinds.setdefault((op.name, standing.rules), []).append((draft, op))
    found = []
    for position, members in enumerate(kinds.values()):
        draft, op = members[0]
        reasons = tuple(finding.message for finding in search.standings[op].findings)
        why_not = (
            tuple(_why_not(search, improver, draft, op))[:_MOST_REASONS] if position < _MOST_EXPLAINED else ()
        )
        found.append(
            Obstacle(op.name, tuple((draft.number, op.key[0]) for draft, op in members), reasons, why_not)
        )
    return found


def _why_not(search: Search, improver: Improver, draft: Draft, op: Op) -> Iterator[str]:
    depth = DEPTH if search.solver.trials < _MOST_DEEP_TRIALS else 0
    if trials := search.solver.find(draft, op, may_round=True, depth=depth):
        names = " and ".join(dict.fromkeys(trial.patch.rewrite.name for trial in trials))
        if Kind.ROUNDING in improver.allowed or all(
            improver.prover.is_exact(trial.patch) for trial in trials
        ):
            yield f"{names} would ease this, but the model as a whole would gain nothing"
        else:
            yield f"{names} would ease this, with --allow rounding"
        return
    declined, tried = dict[str, str](), []
    for rewrite in (each for each in REWRITES if op.name in each.operators):
        try:
            make_patch(rewrite, draft, op)
            tried.append(rewrite.name)
        except Declined as why:
            if str(why):
                declined.setdefault(str(why), rewrite.name)
    if tried:
        yield f"what {', '.join(tried)} would make does no better on the target, or fails its check"
    yield from (f"{name} does not apply, as {why}" for why, name in declined.items())
    if not (tried or declined):
        yield f"no rewrite fits this {op.name}"


def interface_notes(version: Version, improver: Improver) -> Iterator[str]:
    """Say which changes of interface would help, or why they cannot be made."""
    for rewrite in INTERFACE_REWRITES:
        try:
            changed = improver.change_interface(version, rewrite)
        except Declined as why:
            yield from [f"{rewrite.name} does not apply, as {why}."] if str(why) else []
        else:
            if Kind.INTERFACE not in improver.allowed and (
                changed.changes[-1].reasons or changed.score.trouble < version.score.trouble
            ):
                yield f"With --allow interface, {rewrite.name} may help: {rewrite.summary}"
