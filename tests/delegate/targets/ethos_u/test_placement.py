"""What Vela leaves on the CPU, when it stops, and how many partitions it makes."""

from functools import cache

import numpy as np
import pytest

import tfemu
from tests.delegate.arithmetic.oracle import emulated
from tests.delegate.targets.agreement import all_probes, corpus
from tests.delegate.targets.ethos_u import asking
from tests.delegate.targets.recordings import assert_recording_is_true, differing, recorded
from tests.delegate.targets.seeded_graphs import seeded_graphs
from tests.support.cli import run_cli
from tests.support.corpus import needs_corpus
from tests.support.models import ModelBuilder
from tfemu.analysis.confirmation import vela
from tfemu.delegate.placement import assess
from tfemu.parsers import options
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

NPUS = ["ethos-u55", "ethos-u85"]
_INTERNAL_ERROR = "1/47 int8: GATHER SPLIT SQUARED_DIFFERENCE MUL QUANTIZE SQUARED_DIFFERENCE PAD: false pass"
KNOWN = {
    "ethos-u55": [_INTERNAL_ERROR],
    "ethos-u85": ["CAST bool[1x4x4x8] -> bool[1x4x4x8]: false pass", _INTERNAL_ERROR],
}
KNOWN_IN_THE_CORPUS = {
    "ethos-u55": [],
    "ethos-u85": [
        "greater_mixed_rank: partitions",
        "where_dynamic_output: partitions",
        "conformer_torchaudio_float: partitions",
        "dynamic_shapes_attention: misplaced",
    ],
}

needs_vela = pytest.mark.skipif(bool(vela.missing()), reason="Vela is not installed")
probes = cache(all_probes)


@cache
def graphs():
    return list(seeded_graphs(1, 200, ("int8",)))


@pytest.mark.parametrize("target", NPUS)
def test_the_recorded_answers(target):
    cases = probes() + graphs()
    assert differing(target, cases, recorded(target, cases)) == KNOWN[target]


@pytest.mark.slow
@needs_vela
@pytest.mark.parametrize("target", NPUS)
def test_the_recording_is_true(target):
    answers = asking.probe_answers(probes(), target, lambda each: not assess(each.model, target).runs)
    answers += [asking.answer(each.model, target) for each in graphs()]
    assert_recording_is_true(target, probes() + graphs(), answers)


@pytest.mark.slow
@needs_vela
@needs_corpus
@pytest.mark.parametrize("target", NPUS)
def test_every_real_model(target):
    cases = corpus()
    answers = [asking.answer(each.model, target) for each in cases]
    assert differing(target, cases, answers) == KNOWN_IN_THE_CORPUS[target]


def keras_reshape(also_output=False):
    """Keras flattens with a free batch size by reading that size at run time."""
    b = ModelBuilder()
    x = b.input([1, 2, 4], np.int8, 0.02, shape_signature=[-1, 2, 4])
    b.op("ADD", [x, x], [doubled := b.tensor([1, 2, 4], np.int8, 0.02)], options.AddOptions())
    b.op(
        "SHAPE", [x if also_output else doubled], [shape := b.tensor([3], np.int32)], options.ShapeOptions(2)
    )
    bounds = [b.constant(np.int32([each])) for each in (0, 1, 1)]
    first = options.StridedSliceOptions(shrink_axis_mask=1)
    b.op("STRIDED_SLICE", [shape, *bounds], [batch := b.tensor([], np.int32)], first)
    b.op("PACK", [batch, b.constant(np.int32(8))], [flat := b.tensor([2], np.int32)], options.PackOptions(2))
    b.op("RESHAPE", [doubled, flat], [y := b.tensor([1, 8], np.int8, 0.02)])
    return b.model([y, shape] if also_output else [y])


def towers(count=3):
    """Each tower has an operator for the CPU between two for the NPU. TFLite would make two partitions."""
    b = ModelBuilder()
    x, tops = b.input([1, 8], np.int8, 1 / 128), []
    for _ in range(count):
        top = x
        for code in ("TANH", "L2_NORMALIZATION", "ABS"):
            settings = options.L2NormOptions() if code == "L2_NORMALIZATION" else None
            b.op(code, [top], [top := b.tensor([1, 8], np.int8, 1 / 128)], settings)
        tops.append(top)
    b.op(
        "CONCATENATION", tops, [y := b.tensor([count, 8], np.int8, 1 / 128)], options.ConcatenationOptions(0)
    )
    return b.model([y])


def joined_from_the_cpu():
    """The copy of the last part into the result is a partition, though it holds no operator."""
    b = ModelBuilder()
    x = b.input([1, 8], np.int8, 1 / 128)
    parts = []
    for _ in range(2):
        b.op("ABS", [x], [first := b.tensor([1, 8], np.int8, 1 / 128)])
        b.op(
            "L2_NORMALIZATION", [first], [part := b.tensor([1, 8], np.int8, 1 / 128)], options.L2NormOptions()
        )
        parts.append(part)
    b.op(
        "CONCATENATION",
        [*parts, x],
        [y := b.tensor([3, 8], np.int8, 1 / 128)],
        options.ConcatenationOptions(0),
    )
    return b.model([y])


@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize(
    ("model", "on_cpu", "partitions"),
    [
        (keras_reshape(), [], 1),
        (keras_reshape(also_output=True), [1], 1),
        (towers(), [1, 4, 7], 4),
        (joined_from_the_cpu(), [1, 3], 3),
    ],
    ids=["folded", "shape-is-needed", "towers", "joined"],
)
def test_folding_and_partitions(target, model, on_cpu, partitions):
    content = write_model(model)
    (said,) = tfemu.report(content, target).targets
    assert [each.facts.index for each in said.verdicts if each.partition is None] == on_cpu
    assert [each.partition for each in said.partitions] == list(range(partitions))
    x = np.arange(8, dtype=np.int8).reshape(model.subgraphs[0].tensors[0].shape)
    assert emulated(target, content, [[x]], fallback=True)[0].any()
    if not vela.missing():
        answer = asking.answer(model, target)
        assert ([index for _, index in answer.on_cpu], answer.partitions) == (on_cpu, partitions)


def test_a_reshape_on_the_cpu_keeps_its_shape_arithmetic_there():
    placed = assess(keras_reshape(), "ethos-u55", force_cpu="RESHAPE").operators
    assert [each.partition for each in placed] == [0, None, None, None, None]
    assert placed[1].stranded == "it computes the shape for an operator on the CPU"


@needs_vela
def test_vela_s_own_output_is_read_though_several_pieces_write_one_tensor():
    (said,) = tfemu.report(read_model(asking.compiled(towers(), "ethos-u55")), "ethos-u55").targets
    assert (len(said.partitions), said.memory.planned_bytes > 0) == (4, True)


@needs_vela
def test_confirm_asks_vela(tmp_path):
    (path := tmp_path / "towers.tflite").write_bytes(write_model(towers()))
    outcome = run_cli("report", path, "-t", "ethos-u65", "--confirm", "--json")
    assert (outcome.status, outcome.json["targets"][0]["evidence"]) == (0, "confirmed")
