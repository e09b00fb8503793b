"""Keeps those remedies that pay in the whole model, where partitions and their limits count."""

from collections.abc import Hashable, Sequence

from tfemu.analysis.fixing.scoring import Score, score
from tfemu.analysis.fixing.search import Remedy, Search
from tfemu.delegate.placement import assess

# Each trial judges the whole model, so a bound on their number keeps pruning linear.
_MOST_GROUPS = 24


def prune(search: Search) -> list[Remedy]:
    """Drop each kind of remedy without which the model is as good, and leave the rest applied."""
    kept = search.remedies
    best, on_cpu = _judge(search)
    groups: dict[Hashable, set[Remedy]] = {}
    for remedy in kept:
        # With nothing left on the CPU, the end of any trouble is part of the gain.
        if best.cpu_bytes or best.hazards or not remedy.findings:
            is_stranded = all(
                op in on_cpu or op not in remedy.draft.ops for patch in remedy.patches for op in patch.body
            )
            groups.setdefault((is_stranded, remedy.op.name, remedy.patches[0].rewrite), set()).add(remedy)
    stranded = {
        remedy for key, group in groups.items() if isinstance(key, tuple) and key[0] for remedy in group
    }
    for group in [stranded, *reversed(groups.values())][:_MOST_GROUPS]:
        if group.intersection(kept):
            fewer = _replay(search, [remedy for remedy in kept if remedy not in group])
            found, _ = _judge(search)
            if _is_no_worse(found, best, group):
                kept, best = fewer, found
    kept = _replay(search, kept) if groups else kept
    live = search.model.export().drafts
    return [remedy for remedy in kept if remedy.draft in live]


def _is_no_worse(without: Score, best: Score, group: set[Remedy]) -> bool:
    """A remedy for a trouble must pay in troubles. A few bytes less do not make up for a changed model."""
    if any(remedy.findings for remedy in group):
        return without.trouble <= best.trouble
    return without <= best


def _judge(search: Search) -> tuple[Score, set[object]]:
    export = search.model.export()
    placement = assess(export.model, search.target)
    on_cpu = {export.ops[each.subgraph][each.index] for each in placement.operators if each.partition is None}
    return score(export.model, placement), set(on_cpu)


def _replay(search: Search, remedies: Sequence[Remedy]) -> list[Remedy]:
    """Apply these alone. One that builds on a remedy which is left out is left out too."""
    while search.edits:
        draft, edit = search.edits.pop()
        draft.undo(edit)
    applied = []
    for remedy in remedies:
        start = len(search.edits)
        for patch in remedy.patches:
            if not patch.fits():
                while len(search.edits) > start:
                    remedy.draft.undo(search.edits.pop()[1])
                break
            search.edits.append((remedy.draft, patch.apply()))
        else:
            applied.append(remedy)
    return applied
