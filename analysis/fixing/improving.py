"""Rewrites a model for as long as that improves its score."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

from tfemu.analysis.fixing import windows
from tfemu.analysis.fixing.emulator import ReferenceEmulator
from tfemu.analysis.fixing.patch_proof import PatchCheck, PatchProver
from tfemu.analysis.fixing.pruning import prune
from tfemu.analysis.fixing.result import Change
from tfemu.analysis.fixing.scoring import Score, score
from tfemu.analysis.fixing.search import Remedy, Search
from tfemu.delegate.placement import assess
from tfemu.delegate.rewrites.catalog import INTERFACE_REWRITES
from tfemu.delegate.rewrites.core.draft import ModelDraft
from tfemu.delegate.rewrites.core.rewrite import Declined, Kind
from tfemu.delegate.rewrites.interface.change import Circumstances, InterfaceRewrite
from tfemu.delegate.rewrites.interface.duties import Duty
from tfemu.delegate.rewrites.interface.edges import drop_float_conversions
from tfemu.delegate.targets import Target
from tfemu.parsers.model import Model, Shape
from tfemu.runtime.inference import infer_shapes

Site: TypeAlias = tuple[int, int]

# Each pass must lower the score, so this bounds only the time.
_MOST_PASSES = 6
_REFRESHED = Change(
    Kind.EXACT,
    ("refresh-shapes",),
    ("Store the shapes that the tensors really have.",),
    ("the file stores stale shapes, or leaves sizes open that are fixed",),
)


@dataclass(frozen=True)
class Version:
    """A model, and how it came from the original."""

    model: Model
    score: Score
    origins: Mapping[Site, Site]
    """For each operator, the original's that it stands for."""
    changes: tuple[Change, ...] = ()
    checks: tuple[PatchCheck, ...] = ()
    duties: tuple[Duty, ...] = ()
    rounds: bool = False


class Improver:
    def __init__(
        self,
        target: Target,
        allowed: Collection[Kind],
        seed: int = 0,
        input_shapes: Mapping[Site, Shape] | None = None,
    ) -> None:
        self.target, self.allowed, self.input_shapes = target, allowed, input_shapes or {}
        self.emulator, self.prover = ReferenceEmulator(), PatchProver(seed)
        self._hopeless: set[Hashable] = set()

    def improve(self, model: Model) -> Version:
        sites = (
            (number, index)
            for number, each in enumerate(model.subgraphs)
            for index in range(len(each.operators))
        )
        version = Version(model, self._score(model), {site: site for site in sites})
        if Kind.INTERFACE in self.allowed:
            # No other rewrite removes a conversion at an edge, and some would hide it in other operators.
            with suppress(Declined):
                changed = self.change_interface(version, drop_float_conversions)
                version = changed if changed.score.trouble < version.score.trouble else version
        version = self.settle(version)
        for _ in range(_MOST_PASSES if Kind.INTERFACE in self.allowed else 0):
            start = version
            for rewrite in INTERFACE_REWRITES:
                with suppress(Declined):
                    changed = self.settle(self.change_interface(version, rewrite))
                    version = changed if changed.score.trouble < version.score.trouble else version
            if version is start:
                break
        return version

    def settle(self, version: Version) -> Version:
        """Search until a fresh start finds nothing more, as a second run on the result would."""
        for _ in range(_MOST_PASSES):
            improved = self._search(version)
            if improved.score >= version.score:
                break
            version = improved
        return version

    def change_interface(self, version: Version, rewrite: InterfaceRewrite) -> Version:
        troubles = windows.troubles(version.model, self.target)
        if not troubles:
            raise Declined
        change = rewrite.function(version.model, Circumstances(self.emulator, troubles, self.input_shapes))
        if change.rounds and Kind.ROUNDING not in self.allowed:
            raise Declined("its recurrent cell would round differently, which needs --allow rounding too")
        model = change.model
        left = {each for said in windows.troubles(model, self.target).values() for each in said}
        gone = (each for said in troubles.values() for each in said if each not in left)
        reasons = tuple(dict.fromkeys(message for _, message in gone))
        done = Change(Kind.INTERFACE, (rewrite.name,), (rewrite.summary,), reasons, details=change.details)
        moved = self._moved(version, model, done)
        return replace(
            moved, duties=(*version.duties, *change.duties), rounds=version.rounds or change.rounds
        )

    def _moved(self, version: Version, model: Model, change: Change) -> Version:
        """After a change to the whole, operators are known again by the names of their outputs."""
        earlier = {label: version.origins.get(site) for site, label in _labels(version.model)}
        origins = {site: origin for site, label in _labels(model) if (origin := earlier.get(label))}
        return replace(
            version,
            model=model,
            score=self._score(model),
            origins=origins,
            changes=(*version.changes, change),
        )

    def _search(self, version: Version) -> Version:
        draft = ModelDraft(version.model, self.emulator)
        search = Search(
            draft, self.target, self.prover, may_round=Kind.ROUNDING in self.allowed, hopeless=self._hopeless
        )
        search.run()
        remedies = prune(search) if search.remedies else []
        is_refreshed = any(
            wire.tensor is not each.source.tensors[wire.index or 0]
            for each in draft.drafts
            for wire in each.wires
        )
        if not (remedies or is_refreshed):
            return version
        export = draft.export()
        origins = {
            (number, index): origin
            for number, (each, ops) in enumerate(zip(export.drafts, export.ops, strict=True))
            for index, op in enumerate(ops)
            if (origin := version.origins.get((each.number, op.key[0])))
        }
        changes = [self._change(remedy, version.origins) for remedy in remedies]
        return replace(
            version,
            model=export.model,
            score=self._score(export.model),
            origins=origins,
            changes=(*version.changes, *([_REFRESHED] if is_refreshed else []), *changes),
            checks=(
                *version.checks,
                *(self.prover.check(patch) for each in remedies for patch in each.patches),
            ),
            rounds=version.rounds or any(change.kind == Kind.ROUNDING for change in changes),
        )

    def _change(self, remedy: Remedy, origins: Mapping[Site, Site]) -> Change:
        rewrites = list(dict.fromkeys(patch.rewrite for patch in remedy.patches))
        origin = origins.get((remedy.draft.number, remedy.op.key[0]))
        return Change(
            Kind.EXACT if all(map(self.prover.is_exact, remedy.patches)) else Kind.ROUNDING,
            tuple(each.name for each in rewrites),
            tuple(each.summary for each in rewrites),
            tuple(finding.message for finding in remedy.findings) or ("it moves data that need not move",),
            remedy.op.name,
            (origin,) if origin else (),
        )

    def _score(self, model: Model) -> Score:
        inferred = infer_shapes(model)
        return score(inferred, assess(inferred, self.target))


def _labels(model: Model) -> Iterable[tuple[Site, tuple[str, ...]]]:
    for number, subgraph in enumerate(model.subgraphs):
        for index, operator in enumerate(subgraph.operators):
            names = tuple(subgraph.tensors[each].name for each in operator.outputs)
            if any(names):
                yield (number, index), (subgraph.name, operator.name, *names)


def merged(changes: Iterable[Change]) -> list[Change]:
    """Make one change of those that do the same to operators of one kind. The first gives the reasons."""
    groups: dict[object, list[Change]] = {}
    for change in changes:
        groups.setdefault((change.kind, change.op, change.rewrites, change.details), []).append(change)
    return [
        replace(group[0], sites=tuple(sorted({site for change in group for site in change.sites})))
        for group in groups.values()
    ]
