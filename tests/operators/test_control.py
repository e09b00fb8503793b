import numpy as np
import pytest
from flatbuffers import flexbuffers

import tfemu
from tests.runtime import models
from tests.runtime.calls import exercise, needs_current_litert, reference_results
from tests.runtime.models import RESOURCE, apply
from tests.support.ctrl_c import interrupt
from tests.support.models import ModelBuilder
from tests.support.oracle import BACKEND_ORDERS, assert_matches_litert, assert_same, run_tfemu
from tfemu.errors import LimitError, ModelError, RunError
from tfemu.parsers import options
from tfemu.parsers.enums import TensorType
from tfemu.runtime.fallback.litert import Kernels

CASES = []
ALSO_COVERS = {
    *("WHILE", "IF", "CALL_ONCE", "STABLEHLO_COMPOSITE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
    *("HASHTABLE", "HASHTABLE_IMPORT", "HASHTABLE_FIND", "HASHTABLE_SIZE"),
}

PAIR = np.float32([1.5, -2])
WORDS = np.array([b"one", b"two", b"one", b""], object)
NUMBERS = np.int64([1, 2, 3, 1 << 40])


def counting_to(end):
    return [np.array(0, np.int32), np.array(end, np.int32), PAIR]


@pytest.mark.parametrize("grows", [False, True])
def test_while(grows):
    assert_matches_litert(models.loop(grows), *map(counting_to, (3, 0, 1, 4)))


def test_if():
    assert_matches_litert(models.branch(), *([np.array([choice]), PAIR] for choice in (True, False, True)))


@needs_current_litert
def test_composite_runs_its_decomposition():
    b = ModelBuilder()
    chosen = options.StableHLOCompositeOptions("test.negate", 1, bytes(flexbuffers.Dumps({})))
    y = apply(b, "STABLEHLO_COMPOSITE", [b.input([2], np.float32)], [2], chosen=chosen)
    assert_matches_litert(b.build([y], models.unary_subgraph("NEG")), [PAIR])


@pytest.mark.parametrize("backends", BACKEND_ORDERS.values(), ids=BACKEND_ORDERS)
def test_signatures_share_variables_that_are_initialised_once(backends):
    content = models.accumulator()
    ours = tfemu.Interpreter(model_content=content, backends=backends, fallback="none")
    assert_same(exercise(ours), reference_results(content))


def table_model(keys, values, imports=2):
    b = ModelBuilder()
    kinds = [TensorType.STRING if array.dtype.hasobject else TensorType.INT64 for array in (keys, values)]
    table = apply(b, "HASHTABLE", [], [1], RESOURCE, options.HashtableOptions(7, *kinds))
    for shift in range(imports):
        b.op("HASHTABLE_IMPORT", [table, b.constant(keys), b.constant(np.roll(values, shift))], [])
    queries, default = b.input([2, 2], keys.dtype), b.constant(values[1:2] * 2)
    found = apply(b, "HASHTABLE_FIND", [table, queries, default], [2, 2], values.dtype)
    return b.build([found, apply(b, "HASHTABLE_SIZE", [table], [1], np.int64)])


@pytest.mark.parametrize(("keys", "values"), [(WORDS, NUMBERS), (NUMBERS, WORDS)], ids=["string", "int64"])
def test_hashtable(keys, values):
    queries = keys.reshape(2, 2)
    assert_matches_litert(table_model(keys, values), [queries], [queries * 2], kernels=Kernels.OPTIMIZED)


def test_a_table_must_be_filled_before_it_is_searched():
    with pytest.raises(RunError, match=r"HASHTABLE_FIND.*before anything is imported"):
        run_tfemu(table_model(NUMBERS, WORDS, imports=0), [NUMBERS.reshape(2, 2)])


def test_a_variable_must_be_assigned_before_it_is_read():
    b = ModelBuilder()
    with pytest.raises(RunError, match=r"READ_VARIABLE.*before anything is assigned"):
        run_tfemu(b.build([apply(b, "READ_VARIABLE", [models.handle(b)], [2])]), [])


@pytest.mark.parametrize(
    ("code", "inputs", "chosen", "message"),
    [
        ("WHILE", [([2], np.float32)], options.WhileOptions(1, 1), r"must give \(bool\), not \(float32\)"),
        ("IF", [([2], bool), ([2], np.float32)], options.IfOptions(1, 1), "must be one bool"),
        ("IF", [([1], bool), ([2], np.int8)], options.IfOptions(1, 1), r"must take \(int8\)"),
        ("CALL_ONCE", [], options.CallOnceOptions(1), r"outputs must be \(\)"),
        ("READ_VARIABLE", [([2], np.int32)], None, "needs one resource"),
        ("HASHTABLE", [], options.HashtableOptions(0, 99, 0), "must map int64 to string"),
    ],
)
def test_invalid_operators_are_named(code, inputs, chosen, message):
    b = ModelBuilder()
    y = apply(b, code, [b.input(*each) for each in inputs], [2], chosen=chosen)
    with pytest.raises(ModelError, match=f"{code}.*{message}"):
        tfemu.Interpreter(model_content=b.build([y], models.unary_subgraph("NEG"))).allocate_tensors()


def test_the_loop_limit_counts_each_run_afresh(monkeypatch):
    monkeypatch.setenv("TFEMU_MAX_LOOP_ITERATIONS", "5")
    assert run_tfemu(models.loop(), counting_to(5), counting_to(5))[2] == 5
    with pytest.raises(LimitError, match=r"WHILE.*TFEMU_MAX_LOOP_ITERATIONS"):
        run_tfemu(models.loop(), counting_to(6))


def test_nested_calls_share_the_limit(monkeypatch):
    def calling_twice(callee):
        b = ModelBuilder()
        x, chosen = b.input([2], np.float32), options.StableHLOCompositeOptions("test.twice", callee)
        for _ in range(2):
            x = apply(b, "STABLEHLO_COMPOSITE", [x], [2], chosen=chosen)
        return b, x

    monkeypatch.setenv("TFEMU_MAX_LOOP_ITERATIONS", "100")
    (main, y), *others = map(calling_twice, range(1, 31))
    content = main.build([y], *(b.subgraph([x]) for b, x in others), models.unary_subgraph("NEG"))
    with pytest.raises(LimitError, match="over the limit of 100"):
        run_tfemu(content, [PAIR])


def test_ctrl_c_stops_an_endless_loop_and_the_interpreter_still_works(monkeypatch):
    monkeypatch.setenv("TFEMU_MAX_LOOP_ITERATIONS", str(10**12))
    interpreter = tfemu.Interpreter(model_content=models.loop(step=0))
    interpreter.allocate_tensors()
    interpreter.set_tensor(1, np.int32(1))
    interrupt(interpreter.invoke, 0.05, of_cpu_time=True)
    interpreter.set_tensor(0, np.int32(7))
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]) == 7
