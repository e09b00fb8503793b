"""Runs a model in float32 and in float16, and tabulates where the second is at risk."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfemu.analysis.fp16 import measures
from tfemu.analysis.fp16.result import OperatorRisk, Remedy, RiskTable
from tfemu.analysis.fp16.search import find_remedy
from tfemu.delegate.targets import TargetLike
from tfemu.errors import InputError, RunError
from tfemu.parsers.inputs import Sample
from tfemu.parsers.inputs.ports import entry_subgraph
from tfemu.parsers.inputs.values import real_values
from tfemu.parsers.model import ABSENT, Array, Model
from tfemu.runtime.linking import LinkedModule
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings, Site
from tfemu.runtime.targeting import settings_for

# Each trial runs only a few times, which would not repay compiling it.
_BASE = Settings(backends=("numpy",))


def assess_risk(
    model: Model,
    samples: Sequence[Sample],
    *,
    target: TargetLike | None,
    precision: str,
    signature: str | None,
    tolerance: float,
    trials: int,
) -> RiskTable:
    settings = settings_for(model, target, base=_BASE, precision=precision)
    if settings.arithmetic.half is None:
        raise InputError(f"the risk table needs a precision of fp16, not {precision!r}")
    study = _Study(model, settings, entry_subgraph(model, signature))
    for sample in samples:
        study.observe(sample.arrays)
    error = max(error for error, *_ in study.runs)
    remedy = Remedy([], error, is_minimal=True)
    if error > tolerance:
        remedy = find_remedy(
            study.suspects(), lambda kept: study.error_with(kept, tolerance), tolerance, trials
        )
    rows = study.operators()
    return RiskTable(settings.arithmetic, samples[0].notes, rows, error, tolerance, remedy, study.peaks)


def _in_float32(settings: Settings, sites: Sequence[Site]) -> Settings:
    full = {site: replace(settings.arithmetic_at(site), half=None) for site in sites}
    return replace(settings, arithmetic_overrides={**settings.arithmetic_overrides, **full})


class _Study:
    def __init__(self, model: Model, settings: Settings, entry: int) -> None:
        self._model, self._settings, self._entry = model, settings, entry
        observed = replace(settings, preserve_all_tensors=True)
        self._sites = [
            (number, index)
            for number, subgraph in enumerate(model.subgraphs)
            for index in range(len(subgraph.operators))
            if settings.is_delegated((number, index))
            and settings.arithmetic.for_operator(subgraph, index).half
        ]
        self._half, self._exact = Session(model, observed), Session(model, _in_float32(observed, self._sites))
        self._rows: dict[Site, OperatorRisk] = {}
        self.peaks: dict[Site, float] = {}
        self.runs: list[tuple[float, Sequence[Array], list[Array]]] = []
        """For each sample: the error, the inputs and the outputs in float32."""

    def operators(self) -> list[OperatorRisk]:
        return [self._rows[site] for site in self._sites if site in self._rows]

    def observe(self, inputs: Sequence[Array]) -> None:
        expected = self._run(self._exact, inputs)
        self.runs.append((self._error(self._half, inputs, expected), inputs, expected))
        for number, index in self._sites:
            exact, half = (session.latest(number) for session in (self._exact, self._half))
            if exact and index not in exact.module.folded and index not in exact.module.refusals:
                self._measure(number, index, exact, half.tensors if half else {})

    def suspects(self) -> list[Site]:
        """Return every operator that rounds, the likeliest cause of the error first."""

        def suspicion(row: OperatorRisk) -> tuple[bool, float]:
            return bool(row.overflows or row.lost_integer or row.weights.clamped), row.added_error

        ranked = [row.site for row in sorted(self.operators(), key=suspicion, reverse=True)]
        return ranked + [site for site in self._sites if site not in self._rows]

    def error_with(self, kept: Sequence[Site], enough: float) -> float:
        """Return the error with these operators in float32, or the first that is more than `enough`."""
        session, worst = Session(self._model, _in_float32(self._settings, kept)), 0.0
        for _, inputs, expected in sorted(self.runs, key=lambda run: -run[0]):
            if (worst := max(worst, self._error(session, inputs, expected))) > enough:
                break
        return worst

    def _run(self, session: Session, inputs: Sequence[Array]) -> list[Array]:
        session.reset()
        subgraph = self._model.subgraphs[self._entry]
        outputs = zip(session.call(self._entry, inputs), subgraph.outputs, strict=True)
        return [real_values(array, subgraph.tensors[index]) for array, index in outputs]

    def _error(self, session: Session, inputs: Sequence[Array], expected: Sequence[Array]) -> float:
        try:
            outputs = self._run(session, inputs)
        except RunError:
            # Rounding has made a divisor zero, or an index too large.
            return float("inf")
        return max(map(measures.relative_error, outputs, expected), default=0.0)

    def _measure(self, number: int, index: int, exact: LinkedModule, half: Mapping[int, Array]) -> None:
        subgraph = self._model.subgraphs[number]
        operator = subgraph.operators[index]

        def floats(arrays: Mapping[int, Array | None]) -> dict[int, Array]:
            held = ((i, arrays.get(i)) for i in (*operator.inputs, *operator.outputs) if i != ABSENT)
            reals = ((i, real_values(x, subgraph.tensors[i])) for i, x in held if x is not None)
            return {i: x for i, x in reals if x.dtype.kind == "f"}

        known = (i for i in operator.inputs if i != ABSENT and exact.tensors.is_constant(i))
        constants = floats({i: exact.tensors[i] for i in known})
        if (number, index) not in self._rows:
            weights = measures.count_weights(constants.values())
            self._rows[number, index] = OperatorRisk(number, index, operator.name, weights)
        row, rounded = self._rows[number, index], floats(half)
        data = {i: x for i, x in floats(exact.tensors).items() if i not in constants}

        for i, x in (data | constants).items():
            self.peaks[number, i] = max(self.peaks.get((number, i), 0), measures.peak(x))
        row.peak = max([row.peak, *(self.peaks[number, i] for i in data)])
        row.overflows |= any(measures.overflows(x, rounded.get(i)) for i, x in data.items())
        lost = [row.lost_integer, *map(measures.lost_integer, (data | constants).values())]
        row.lost_integer = max(filter(None, lost), key=abs, default=None)
        errors = {i: min(measures.relative_error(rounded[i], x), 1) for i, x in data.items() if i in rounded}
        before, after = (
            max((errors.get(i, 0) for i in side), default=0) for side in (operator.inputs, operator.outputs)
        )
        row.added_error = max(row.added_error, after - before)
