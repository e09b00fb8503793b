"""TFLite Micro's verdicts, held to the real package: whether a model loads, runs, and is right."""

from functools import cache

import numpy as np
import pytest

from tests.delegate.arithmetic.oracle import emulated
from tests.delegate.targets.agreement import all_probes, corpus
from tests.delegate.targets.micro.probes import REFUSED, SOUND, WRONG, dilated
from tests.delegate.targets.micro.stale import stale_graph
from tests.delegate.targets.probe import data, probe, stored
from tests.delegate.targets.recordings import assert_recording_is_true, differing, recorded
from tests.delegate.targets.seeded_graphs import seeded_graphs
from tests.support.cli import run_cli
from tests.support.corpus import needs_corpus
from tfemu.analysis.confirmation import micro, values
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target
from tfemu.parsers import writer
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model
from tfemu.runtime.inference import infer_shapes

TARGET = "tflite-micro"
UNSEEN_SEED = 7919
"""No rule was written from this seed's graphs."""
KNOWN = ["MEAN float32[1x8x6x8] int32[1] -> float32[1x1x6x8] keep_dims=True axes=[1]: false pass"]

needs_micro = pytest.mark.skipif(bool(micro.missing()), reason="TFLite Micro is not installed")


def by_rule(table):
    return [pytest.param(rule, each, id=each.label) for rule, cases in table.items() for each in cases]


def placed(case):
    return assess(infer_shapes(case.model), TARGET)


def answers(cases):
    """A probe that LiteRT cannot run is no model at all."""
    target = find_target(TARGET)
    is_valid = [
        values.cpu_outputs(each.model, values.seeded_inputs(each.model)) is not None for each in cases
    ]
    return [
        micro.ask(each.model, target) if valid else None for each, valid in zip(cases, is_valid, strict=True)
    ]


@cache
def probes():
    return [*all_probes(), *seeded_graphs(1, 100), *(stale_graph(1, index) for index in range(100))]


def test_the_recorded_answers():
    kept = recorded(TARGET, probes())
    assert differing(TARGET, probes(), kept) == KNOWN
    assert sum(bool(each and each.failure) for each in kept) > 400


@pytest.mark.slow
@needs_micro
def test_the_recording_is_true():
    assert_recording_is_true(TARGET, probes(), answers(probes()))


@pytest.mark.slow
@needs_micro
def test_500_unseen_graphs_have_no_false_pass():
    """Without a warning, Micro must give tfemu's values: integers to the bit."""
    wrong, checked = [], 0
    for graph in seeded_graphs(UNSEEN_SEED, 500):
        placement, attempt = placed(graph), micro.run_once(graph.model, graph.inputs)
        if placement.runs != (attempt.failure is None):
            wrong.append(graph.label)
        elif placement.runs and not any(each.warnings for each in placement.operators):
            checked += 1
            ours = emulated(TARGET, graph.content, [graph.inputs])
            wrong += [graph.label] * (not all(map(is_same, ours, attempt.result)))
    print(f"{len(wrong)} disagreements in 500 graphs; the values of {checked} were compared")
    assert (wrong, checked > 250) == ([], True)


def is_same(ours, theirs):
    if ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    return np.allclose(ours, theirs, rtol=1e-4, atol=1e-5 * np.abs(theirs).max(initial=1))


@pytest.mark.slow
@needs_micro
@needs_corpus
def test_every_real_model():
    cases = corpus()
    assert differing(TARGET, cases, answers(cases)) == []


def micro_s_gap(model):
    """Return the share of the values that differ from the right ones by more than a step."""
    inputs = values.seeded_inputs(model)
    (theirs,), (right,) = micro.run_once(model, inputs).result, emulated(None, write_model(model), [inputs])
    step = 1e-5 if right.dtype.kind == "f" else 1
    return np.mean(np.abs(theirs.astype(np.float64) - right) > step)


@pytest.mark.parametrize(("rule", "case"), by_rule(WRONG))
def test_what_micro_gets_wrong_is_warned_of(rule, case):
    placement = placed(case)
    assert placement.runs
    assert [finding.rule for each in placement.operators for finding in each.warnings] == [rule]
    if not micro.missing():
        assert micro_s_gap(case.model) > 0.4


@pytest.mark.parametrize(("rule", "case"), by_rule(REFUSED))
def test_what_stops_micro_is_refused(rule, case):
    assert [finding.rule for each in placed(case).operators for finding in each.failed] == [rule]
    if not micro.missing():
        assert micro.run_once(case.model, values.seeded_inputs(case.model)).failure


@pytest.mark.parametrize("case", SOUND, ids=lambda case: case.label)
def test_their_sound_relatives_pass(case):
    assert not any(each.failed or each.warnings for each in placed(case).operators)
    if not micro.missing():
        inputs = values.seeded_inputs(case.model)
        ours = emulated(TARGET, write_model(case.model), [inputs])
        assert all(map(is_same, ours, micro.run_once(case.model, inputs).result))


def test_weights_after_the_flatbuffer_are_lost(monkeypatch):
    monkeypatch.setattr(writer, "_INLINE_BYTES", 0)
    x = data((64,), "float32")
    model = read_model(write_model(probe("MAXIMUM", [x, stored(x, 5)], x).model))
    assert [finding.rule for finding in assess(model, TARGET).operators[0].warnings] == ["trailing-weights"]
    if not micro.missing():
        assert micro_s_gap(model) > 0.4


def saved(case, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(write_model(case.model))
    return path


def test_compare_does_not_call_stale_shapes_equal(tmp_path):
    outcome = run_cli("compare", saved(dilated(1), tmp_path), "--target", TARGET)
    assert "not [1, 2, 2, 1] for [4, 2, 2, 1]" in outcome.stdout + outcome.stderr
    assert "Equal to the bit." not in outcome.stdout


@needs_micro
@pytest.mark.parametrize(
    "command", ["run --target tflite-micro", "compare --target tflite-micro", "compare --side micro"]
)
def test_micro_s_own_explanation_is_shown(tmp_path, command):
    name, *flags = command.split()
    error = run_cli(name, saved(dilated(1, "RESHAPE"), tmp_path), *flags).error
    assert "num_input_elements != num_output_elements (4 != 16)" in error


@needs_micro
def test_confirm_shows_what_micro_says(tmp_path):
    def confirmation(case):
        outcome = run_cli("report", saved(case, tmp_path), "-t", TARGET, "--confirm", "--json")
        return outcome.json["targets"][0]["confirmation"]

    assert "failed to prepare" in confirmation(dilated(1, "RESHAPE"))["failure"]
    assert confirmation(dilated(1))["wrong_values"]
    sound = confirmation(dilated(4))
    assert (sound["values_checked"], sound["wrong_values"], sound["disagreements"]) == (True, None, [])
