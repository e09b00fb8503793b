"""What can run a model for a comparison: tfemu, LiteRT's kernel sets, and TFLite Micro."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple, TypeVar

from tfemu.analysis.comparison.exposing import has_state
from tfemu.analysis.comparison.frames import Tensors
from tfemu.analysis.confirmation import micro
from tfemu.analysis.hazards import Hazard, explaining, target_hazards
from tfemu.delegate.targets import TargetLike, find_target
from tfemu.delegate.targets.selection import Selector
from tfemu.errors import MissingDependency
from tfemu.parsers.model import Array, Model, Subgraph
from tfemu.parsers.writer import write_model
from tfemu.runtime.fallback.litert import Kernels, runtime
from tfemu.runtime.fallback.litert_model import FallbackJob, LiteRTModel, Rejected
from tfemu.runtime.program import check_backends
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings, Site
from tfemu.runtime.targeting import settings_for

Result = TypeVar("Result")
Run = Callable[[Mapping[int, Array], Sequence[int]], Tensors]
"""Takes the inputs and any variables to set, and returns the outputs and variables that are asked for."""

DEFAULT_BACKENDS = ("jit", "numpy")
_BACKENDS = {"jit": DEFAULT_BACKENDS, "numpy": ("numpy",)}


class Engine(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def shows_weights(self) -> bool:
        """Whether it can give the result of an operator that only unpacks a constant."""
        return True

    @property
    def fuses(self) -> bool:
        """Whether it may compute otherwise when it need not show every tensor."""
        return True

    def moved(self, new_site: Callable[[Site], Site | None]) -> "Engine":
        """Return the engine for a model in which the operators are elsewhere, or left out."""
        return self

    @abstractmethod
    def open(self, model: Model, number: int, variant: Subgraph) -> Run:
        """Prepare a variant of subgraph `number`, in which the operators have kept their indices."""

    def open_restartable(self, model: Model, number: int) -> Callable[[], Run]:
        """Prepare a subgraph. Each call of the result gives a run that starts from fresh state."""
        start = partial(self.open, model, number, model.subgraphs[number])
        return start if has_state(model) else cache(start)


@dataclass(frozen=True)
class Emulator(Engine):
    label: str
    settings: Settings
    hazards: tuple[Hazard, ...] = ()

    @property
    def name(self) -> str:
        return self.label

    def moved(self, new_site: Callable[[Site], Site | None]) -> "Emulator":
        # The target has judged the real model. A variant must not change its mind.
        def move(by_site: Mapping[Site, Result]) -> dict[Site, Result]:
            return {new: value for site, value in by_site.items() if (new := new_site(site))}

        settings = replace(
            self.settings,
            refused=move(self.settings.refused),
            on_cpu=move(self.settings.on_cpu),
            arithmetic_overrides=move(self.settings.arithmetic_overrides),
        )
        return replace(self, settings=settings)

    def open(self, model: Model, number: int, variant: Subgraph) -> Run:
        return partial(run_session, self.session(model, number, variant))

    def open_restartable(self, model: Model, number: int) -> Callable[[], Run]:
        session = self.session(model, number, model.subgraphs[number])

        def restart() -> Run:
            session.reset()
            return partial(run_session, session)

        return restart

    def session(self, model: Model, number: int, variant: Subgraph) -> Session:
        moved = self.moved(lambda site: (0, site[1]) if site[0] == number else site if site[0] else None)
        return Session(_with_main(model, variant), moved.settings)


PLAIN = Emulator("tfemu", Settings(("numpy",)))
"""For what runs only once, so that compiling it would not pay."""


@dataclass(frozen=True)
class LiteRT(Engine):
    kernels: Kernels

    @property
    def name(self) -> str:
        return f"LiteRT's {self.kernels.label} kernels"

    @property
    def shows_weights(self) -> bool:
        return self.kernels is not Kernels.XNNPACK

    @property
    def fuses(self) -> bool:
        return self.kernels is not Kernels.REFERENCE

    def open(self, model: Model, number: int, variant: Subgraph) -> Run:
        litert = LiteRTModel(write_model(_with_main(model, variant)), self.kernels)
        return lambda feeds, fetches: dict(
            zip(fetches, litert.run(FallbackJob(0, feeds, fetches)), strict=True)
        )


@dataclass(frozen=True)
class Micro(Engine):
    """It can neither show nor take the values of variables, so it keeps its own."""

    @property
    def name(self) -> str:
        return "TFLite Micro"

    def open(self, model: Model, number: int, variant: Subgraph) -> Run:
        try:
            interpreter = micro.MicroInterpreter(_with_main(model, variant))
        except micro.MicroFailure as error:
            raise Rejected(f"cannot prepare it: {error}") from None

        def run(feeds: Mapping[int, Array], fetches: Sequence[int]) -> Tensors:
            try:
                outputs = interpreter.run([feeds[index] for index in variant.inputs])
            except micro.MicroFailure as error:
                raise Rejected(f"failed to run it: {error}") from None
            return dict(zip(variant.outputs, outputs, strict=True))

        return run


class Emulation(NamedTuple):
    """How a tfemu side is to differ from the reference."""

    target: TargetLike | None = None
    precision: str | None = None
    force_cpu: Selector | Iterable[Selector] = ()


def find_engine(model: Model, spec: str, emulation: Emulation, base: Settings) -> Engine | None:
    """Return the engine that a side's text names, or None if it names none, and so may be a path."""
    family, _, detail = spec.partition(":")
    family = family.lower()
    if family == "tfemu" or family in _BACKENDS:
        backends = check_backends(_BACKENDS.get(family, base.backends))
        own = emulation._replace(target=detail or emulation.target)
        return emulator_for(model, own, replace(base, backends=backends))
    if family == "litert":
        kernels = Kernels.named(detail or "reference")
        runtime()
        return LiteRT(kernels)
    if spec.lower() == "micro":
        if missing := micro.missing():
            raise MissingDependency(missing)
        return Micro()
    return None


def emulator_for(model: Model, emulation: Emulation, base: Settings) -> Emulator:
    target, precision, force_cpu = emulation
    name = "tfemu" if target is None else f"tfemu as {find_target(target).name}"
    if precision:
        name += f" in {precision}"
    if base.backends != DEFAULT_BACKENDS:
        name += f" on {', '.join(base.backends)}"
    # The result has these warnings too.
    with warnings.catch_warnings(action="ignore", category=UserWarning), explaining(model, target):
        settings = settings_for(model, target, force_cpu, base, precision)
    return Emulator(name, settings, tuple(target_hazards(model, target, force_cpu)))


def run_session(session: Session, feeds: Mapping[int, Array], fetches: Sequence[int]) -> Tensors:
    main = session.model.subgraphs[0]
    linked = session.link(0, [feeds[index].shape for index in main.inputs])
    for index, array in feeds.items():
        linked.tensors[index][...] = array
    linked.run(session)
    return {index: linked.tensors[index].copy() for index in fetches}


def _with_main(model: Model, variant: Subgraph) -> Model:
    return Model((variant, *model.subgraphs[1:]))
