"""One choice of precisions: quantised, placed on the target, run and scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfemu.analysis.comparison.engines import Emulation, Engine, LiteRT, emulator_for
from tfemu.analysis.fixing.scoring import score
from tfemu.analysis.quantizing.goals import Accuracy, Goal, Judge
from tfemu.analysis.quantizing.layers import Choice, Layer, Precision, counterparts, precision_of
from tfemu.analysis.quantizing.recipes import Scheme
from tfemu.analysis.quantizing.samples import Samples
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import Target
from tfemu.errors import Error
from tfemu.parsers.model import Model
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.litert import Kernels
from tfemu.runtime.inference import infer_shapes
from tfemu.runtime.settings import Settings

# Below this many multiply-accumulates in all, generating code takes longer than it saves.
_WORTH_COMPILING = 1e10


class Cost(NamedTuple):
    """Less is better, and earlier fields matter more. The first three are the target's."""

    hazards: int = 0
    cpu_macs: int = 0
    partitions: int = 0
    wide_work: int = 0
    """For static int8, the work that is done on wider activations. Float counts twice."""
    size: int = 0


@dataclass(frozen=True, eq=False)
class Trial:
    choice: Choice
    precisions: Choice = field(default_factory=dict)
    """What every layer came to."""
    cost: Cost = field(default_factory=Cost)
    is_float: bool = False
    """Whether it has given up all the quantised weights and products. That is no answer."""
    on_cpu: frozenset[int] = frozenset()
    fatal: frozenset[int] = frozenset()
    """The layers that stop the model from running on the target."""
    accuracy: Accuracy | None = None
    """The worst that any engine gave. None if there is a failure."""
    shortfall: float = float("inf")
    cautious_shortfall: float = float("inf")
    """With a margin for the kernel sets that were not tried."""
    engines: tuple[str, ...] = ()
    failure: str = ""

    @property
    def is_met(self) -> bool:
        return self.shortfall <= 0

    @property
    def is_enough(self) -> bool:
        return self.cautious_shortfall <= 0

    @property
    def standing(self) -> tuple[bool, bool, float, float, Cost]:
        """The best trial is the cheapest that meets the goal with its margin, or else the nearest."""
        missed = max(self.shortfall, 0), max(self.cautious_shortfall, 0)
        return bool(self.failure), self.is_float, *missed, self.cost


def settings_for_runs(layers: Sequence[Layer], runs: int) -> Settings:
    return Settings() if runs * sum(each.work for each in layers) > _WORTH_COMPILING else Settings(("numpy",))


@dataclass
class Trials:
    """Makes each trial once, and keeps the model of the best."""

    quantize: Callable[[Choice], bytes]
    scheme: Scheme
    number: int
    layers: Sequence[Layer]
    target: Target | None
    samples: Samples
    judge: Judge
    goal: Goal
    on_trial: Callable[[int, Trial], None]
    made: list[Trial] = field(default_factory=list)
    best_content: bytes = b""

    @property
    def best(self) -> Trial:
        return min(self.made, key=lambda trial: trial.standing)

    def __call__(self, choice: Choice) -> Trial:
        if known := next((trial for trial in self.made if trial.choice == choice), None):
            return known
        trial, content = Trial(choice), b""
        try:
            content = self.quantize(choice)
            model = read_model(content)
            trial = self._costed(choice, model, len(content))
            trial = self._judged(trial, model, content)
        except Error as error:
            trial = replace(trial, failure=str(error))
        self.made.append(trial)
        if self.best is trial:
            self.best_content = content
        self.on_trial(len(self.made), trial)
        return trial

    def _costed(self, choice: Choice, model: Model, size: int) -> Trial:
        subgraph = model.subgraphs[self.number]
        places = counterparts(self.layers, subgraph)
        precisions = {index: precision_of(subgraph, subgraph.operators[at]) for index, at in places.items()}
        factors = {Precision.INT8: 0, Precision.INT16: 1}
        wide = sum(self.layers[index].work * factors.get(each, 2) for index, each in precisions.items())
        trial = Trial(
            choice, precisions, Cost(wide_work=wide * (self.scheme is Scheme.STATIC_INT8), size=size)
        )
        heavy = {each for i, each in precisions.items() if self.layers[i].macs or self.layers[i].weights}
        trial = replace(trial, is_float=(heavy or set(precisions.values())) == {Precision.FLOAT})
        if self.target is None:
            return trial
        inferred = infer_shapes(model)
        placement = assess(inferred, self.target)
        scored, placed = score(inferred, placement), placement.subgraphs[self.number]
        fatal = {at for failure in placed.failures if failure.fatal for at in failure.operators}
        return replace(
            trial,
            cost=trial.cost._replace(
                hazards=scored.hazards, cpu_macs=scored.cpu_macs, partitions=placement.delegated_partitions
            ),
            on_cpu=frozenset(index for index, at in places.items() if placed.operators[at].partition is None),
            fatal=frozenset(index for index, at in places.items() if at in fatal),
        )

    def _judged(self, trial: Trial, model: Model, content: bytes) -> Trial:
        """Kernel sets round differently, and depth amplifies that. So without a target, two must pass."""
        base = settings_for_runs(self.layers, self.samples.steps)
        emulator = emulator_for(model, Emulation(self.target), base)
        own = f"tfemu as {self.target.name}" if self.target else "the reference arithmetic"
        engines: dict[str, Engine] = {} if self.target else {(real := LiteRT(Kernels.XNNPACK)).name: real}
        found: dict[str, Accuracy] = {}
        for name, engine in (engines | {own: emulator}).items():
            found[name] = self.judge(self.samples.outputs(engine, content))
            if self.goal.shortfall(found[name]) > 0:
                break
        ranked = sorted(found.values(), key=self.goal.shortfall)
        return replace(
            trial,
            accuracy=ranked[-1],
            shortfall=self.goal.shortfall(ranked[-1]),
            cautious_shortfall=self.goal.shortfall(ranked[-1].less_its_gap_to(ranked[0])),
            engines=tuple(found),
        )
