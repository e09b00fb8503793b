"""From a ranking of the layers to the cheapest choice that meets the goal, in few trials.

Errors can cancel, so nothing is assumed of a choice that has not been tried.
"""

from collections.abc import Mapping, Sequence

from tfemu.analysis.quantizing.layers import Choice, Layer, Precision, between
from tfemu.analysis.quantizing.recipes import Scheme
from tfemu.analysis.quantizing.trials import Trial, Trials

# Bisection stops when what is undecided costs this share of what is kept. No smaller group is pruned.
_NEGLIGIBLE = 0.02
# A layer that leaves the delegate runs this much slower, and its hand-over costs this share of the model.
_CPU_SLOWDOWN, _HAND_OVER = 10, 0.002


class Search:
    def __init__(self, trials: Trials, sensitivities: Mapping[int, float], budget: int) -> None:
        self._try, self._sensitivities, self._budget = trials, sensitivities, budget
        self._layers, self._plain = trials.layers, trials({})
        self._is_static = trials.scheme is Scheme.STATIC_INT8
        self._quantised = [index for index, each in self._plain.precisions.items() if each != Precision.FLOAT]

    def run(self) -> None:
        """Try each way to widen a layer. The trials keep the best."""
        if self._is_static and self._try.target:
            int16 = dict.fromkeys(self._quantised, Precision.INT16)
            if not self._search({}, int16) and (reached := self._try(int16).precisions):
                self._search(
                    {}, {i: p if reached.get(i) == p else self._on_floats(i) for i, p in int16.items()}
                )
        wider = {index: self._on_floats(index) for index in self._quantised}
        self._search({}, wider)
        if not self._try.best.is_enough:
            floats = {index: Precision.FLOAT for index, each in wider.items() if each != Precision.FLOAT}
            # A target that cannot run int8 weights on floats must start without them.
            if self._try(wider).failure:
                self._search({}, wider | floats)
            else:
                self._search(wider, floats)

    def _on_floats(self, index: int) -> Precision:
        """Return the next precision that takes and gives floats."""
        has_step = self._layers[index].weights and self._plain.precisions[index] != Precision.INT8_WEIGHTS
        return Precision.INT8_WEIGHTS if has_step else Precision.FLOAT

    def _search(self, start: Choice, wider: Choice) -> bool:
        """Add to `start` as few of `wider` as will do, and tell whether any will."""
        top = self._try({**start, **wider})
        if top.fatal & wider.keys():
            wider = {index: each for index, each in wider.items() if index not in top.fatal}
            top = self._try({**start, **wider})
        if not wider or not top.precisions or not (top.is_enough or top.failure):
            return False
        wider = {index: each for index, each in wider.items() if top.precisions.get(index) == each}
        way = _Way(self._layers, start, wider, self._prices(wider, top))
        limit = len(self._try.made) + self._budget
        kept = self._bisect(way, top, limit)
        if kept is None:
            return top.is_enough
        kept = self._prune(way, kept, limit)
        if self._try.target and self._is_static:
            # Islands that are joined split the delegate's work less often.
            self._try(way.choice([*kept, *between(self._layers, set(kept), lambda each: not each.macs)]))
        return True

    def _prices(self, wider: Choice, top: Trial) -> dict[int, float]:
        def price(layer: Layer) -> float:
            return layer.work + layer.weights if self._is_static else layer.weights

        hand_over = _HAND_OVER * sum(map(price, self._layers))
        leaving = top.on_cpu - self._plain.on_cpu
        prices = {index: price(self._layers[index]) + 1 for index in wider}
        return {i: each * _CPU_SLOWDOWN + hand_over if i in leaving else each for i, each in prices.items()}

    def _bisect(self, way: "_Way", top: Trial, limit: int) -> list[int] | None:
        """Find the shortest run of the layers that win most for their price."""

        def worth(index: int) -> tuple[bool, float]:
            return index in self._plain.fatal, self._sensitivities[index] / way.prices[index]

        order = sorted(way.wider.keys() & self._sensitivities.keys(), key=worth, reverse=True)
        low, high, kept = 0, len(order), list(way.wider) if top.is_enough else None
        while high - low > 1 and len(self._try.made) < limit:
            if way.price(order[low:high]) < _NEGLIGIBLE * way.price(order[:high]):
                break
            middle = (low + high) // 2
            trial = self._try(way.choice(order[:middle]))
            if trial.is_enough:
                high, kept = middle, order[:middle]
            elif trial.failure and top.failure:  # Then widening is what breaks it.
                high = middle
            else:
                low = middle
        return kept

    def _prune(self, way: "_Way", kept: list[int], limit: int) -> list[int]:
        """Let go of groups that the goal can do without: those that save most for their error first."""
        roles: dict[object, list[int]] = {}
        for index in kept:
            roles.setdefault(self._layers[index].role if len(kept) > self._budget else index, []).append(
                index
            )

        def saving(group: Sequence[int]) -> float:
            return way.price(group) / (sum(self._sensitivities.get(index, 0) for index in group) + 1e-12)

        best = self._try(way.choice(kept))
        for group in sorted(roles.values(), key=saving, reverse=True):
            if len(self._try.made) < limit and way.price(group) >= _NEGLIGIBLE * way.price(kept):
                rest = [index for index in kept if index not in group]
                if (trial := self._try(way.choice(rest))).standing < best.standing:
                    kept, best = rest, trial
        return kept


class _Way:
    """One way to widen layers, and what each would cost."""

    def __init__(self, layers: Sequence[Layer], start: Choice, wider: Choice, prices: Mapping[int, float]):
        self._layers, self._start, self.wider, self.prices = layers, start, wider, prices

    def choice(self, kept: Sequence[int]) -> Choice:
        """A layer that only moves data goes with its neighbours, or it would round what they keep."""
        moving = between(self._layers, set(kept), lambda layer: layer.only_moves)
        return {**self._start, **{i: self.wider[i] for i in (*kept, *moving) if i in self.wider}}

    def price(self, kept: Sequence[int]) -> float:
        return sum(self.prices[index] for index in kept)
