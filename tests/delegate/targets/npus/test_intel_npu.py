"""The rules of `intel-npu` against the real plug-in's recorded answers."""

from functools import cache

import pytest

from tests.delegate.targets.agreement import all_probes
from tests.delegate.targets.npus import intel_plugin, intel_values
from tests.delegate.targets.npus.patterns import lost_options, patterns
from tests.delegate.targets.probe import Probe
from tests.delegate.targets.recordings import assert_recording_is_true, differing, recorded
from tests.delegate.targets.seeded_graphs import seeded_graphs
from tests.support.corpus import corpus_models
from tfemu.parsers.reader import read_model

needs_plugin = pytest.mark.skipif(not intel_plugin.LIBS, reason="TFEMU_OPENVINO_LIBS is not set")


@cache
def cases(suite):
    if suite == "values":
        pairs = zip(cases("probes"), recorded("intel-npu-probes", cases("probes")), strict=True)
        taken = [each for each, answer in pairs if answer and answer.on_cpu == () and _is_float(each.model)]
        return [*taken, *lost_options()]
    if suite == "graphs":
        return list(seeded_graphs(1702, 150))  # No rule was written from this seed.
    return all_probes() if suite == "probes" else patterns()


def _is_float(model):
    (graph,) = model.subgraphs
    return all(x.type_name in ("float32", "int32", "bool") and not x.quantization for x in graph.tensors)


KNOWN = {
    "probes": [],
    "values": [],
    "patterns": ["a composite with a partly refused body: partitions"],
    "graphs": [],
}


@pytest.mark.parametrize("suite", KNOWN)
def test_the_rules_give_the_recorded_answers(suite):
    assert differing("intel-npu", cases(suite), recorded(f"intel-npu-{suite}", cases(suite))) == KNOWN[suite]


@pytest.mark.slow
@needs_plugin
@pytest.mark.parametrize("suite", KNOWN)
def test_the_plugin_gives_the_recorded_answers(suite):
    if suite == "probes":
        answers = intel_plugin.probe_answers(cases(suite))
    elif suite == "values":
        answers = intel_values.value_answers(cases(suite))
    elif suite == "graphs":
        answers = [intel_values.answer_with_values(each.model) for each in cases(suite)]
    else:
        answers = [intel_plugin.answer(each.model) for each in cases(suite)]
    assert_recording_is_true(f"intel-npu-{suite}", cases(suite), answers)


@pytest.mark.slow
@needs_plugin
@pytest.mark.parametrize("path", corpus_models())
def test_the_plugin_agrees_on_real_models(path):
    case = Probe(path.stem, read_model(path.read_bytes()))
    known = [f"{case.label}: false pass"] * (case.label == "dynamic_shapes_attention")
    assert differing("intel-npu", [case], [intel_plugin.answer(case.model)]) == known
