"""What a benchmark measures and how it works out its figures. Nothing here asserts a speed."""

import numpy as np
import pytest

from tests.runtime import models
from tests.support.models import ModelBuilder
from tfemu.analysis.benchmark import latency, layers, startup, tables
from tfemu.analysis.benchmark.workload import Workload
from tfemu.errors import InputError
from tfemu.models import DIGITS_MODEL
from tfemu.parsers import options
from tfemu.parsers.inputs import random_inputs
from tfemu.parsers.operators import count_macs
from tfemu.parsers.reader import read_model

ORDERS = [("numpy",), ("jit", "numpy")]


@pytest.fixture
def workload(tmp_path):
    def make(content, **choices):
        path = tmp_path / "model.tflite"
        path.write_bytes(content)
        return Workload(path, tuple(random_inputs(read_model(content))), **choices)

    return make


def profile(workload, backends=("numpy",)):
    return layers.profile(layers.open_session(workload, backends), seconds=0)


def test_engines_take_turns():
    calls = []
    timings = latency.race({name: lambda name=name: calls.append(name) for name in "ab"}, seconds=0)
    assert calls == ["a", "b"] * latency.ROUNDS
    assert timings["a"].to_dict()["runs"] == latency.ROUNDS


def test_percentiles_are_over_every_call():
    seconds = np.arange(101) / 1e3
    found = latency.Timing([list(seconds[:10]), list(seconds[10:])], cpu_seconds=2.02).to_dict()
    expected = {
        "runs": 101,
        "min_ms": 0,
        "p50_ms": 50,
        "p90_ms": 90,
        "p99_ms": 99,
        "max_ms": 100,
        "cpu_ms": 20,
    }
    assert found == pytest.approx(expected)


def test_a_ratio_survives_a_change_of_pace_and_one_bad_round():
    assert latency.Timing([[1], [10], [99]]).ratio_to(latency.Timing([[2], [20], [2]])) == 0.5


@pytest.mark.parametrize("backends", ORDERS, ids=",".join)
def test_the_layers_make_as_many_products_as_the_operators(backends, workload):
    session = layers.open_session(workload(DIGITS_MODEL.read_bytes()), backends)
    rows, main = layers.profile(session, seconds=0), session.model.subgraphs[0]
    products = [count_macs(main, operator) for operator in main.operators]
    assert sum(row["macs"] for row in rows) == sum(products) > 0
    assert backends[0] in {row["engine"] for row in rows}
    assert all(size > 0 for size in layers.planned_memory(session).values())


def test_a_fused_layer_names_all_its_operators_and_keeps_its_products(workload):
    b = ModelBuilder()
    operands = [b.input([2, 3, 4], np.float32), b.input([2, 4, 5], np.float32)]
    product = models.apply(b, "BATCH_MATMUL", operands, [2, 3, 5], chosen=options.BatchMatMulOptions())
    (row,) = profile(workload(b.build([models.apply(b, "ABS", [product], [2, 3, 5])])), ("jit",))
    assert row["operators"] == [{"index": 0, "op": "BATCH_MATMUL"}, {"index": 1, "op": "ABS"}]
    assert (row["macs"], row["output"]) == (2 * 3 * 4 * 5, "float32[2, 3, 5]")
    assert row["gmacs_per_s"] == pytest.approx(row["macs"] / row["ms"] / 1e6)


@pytest.mark.parametrize("make", [models.data_dependent, models.loop, models.recurrent, models.strings])
def test_the_profile_covers_control_flow_state_and_changing_shapes(make, workload):
    content = make()
    profiled = {operator["index"] for row in profile(workload(content)) for operator in row["operators"]}
    assert len(read_model(content).subgraphs[0].operators) - 1 in profiled


def test_what_a_target_refuses_is_profiled_on_litert(workload):
    rows = profile(workload(models.data_dependent(), target="xnnpack"))
    refused = [operator["op"] for row in rows if row["engine"] == "litert" for operator in row["operators"]]
    assert "WHERE" in refused


def test_a_batch_repeats_the_first_axis_and_leaves_scalars():
    batch = Workload(DIGITS_MODEL, (np.zeros((2, 3)), np.array(1))).batched(5)
    assert [array.shape for array in batch.inputs] == [(10, 3), ()]
    with pytest.raises(InputError, match="no input has an axis"):
        Workload(DIGITS_MODEL, (np.array(1),)).batched(5)


@pytest.mark.skipif(not startup._STATUS.exists(), reason="memory is measured on Linux only")
def test_a_soak_sees_a_leak():
    leaked = []
    soak = startup._soak(lambda: leaked.append(b"x" * (4 << 20)), 13)
    assert len(leaked) == soak["invokes"] == 13
    assert soak["growth_bytes"] > 0


def test_the_mean_is_geometric_and_leaves_out_a_peer_that_failed():
    def model(ratio):
        peer = {"engine": "XNNPACK", **({"p50_ms": 1234.5, "ratios": {}} if ratio else {"failure": "no"})}
        ours = {"engine": "numpy", "p50_ms": 0.012345, "ratios": {"XNNPACK": ratio} if ratio else {}}
        return {"model": "folder/m.tflite", "latency": [ours, peer]}

    assert tables.medians([model(0.125), model(None), model(2)]).rows[1:] == [
        ["m", "0.0123", "-", "-"],
        ["m", "0.0123", "1,234", "2.0"],
        ["geometric mean", "", "", "0.50"],
    ]
