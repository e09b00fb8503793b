"""What a session keeps from run to run, and what it lets go."""

import gc
import signal
import weakref

import numpy as np
import pytest

import tfemu
from tests.delegate.bounded.graphs import F32, I32, Writer
from tests.runtime import models
from tests.runtime.calls import exercise
from tests.support.oracle import BACKEND_ORDERS, assert_matches_litert, assert_same
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers import options
from tfemu.parsers.model import Signature
from tfemu.parsers.reader import read_model
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings


def engines(interpreter):
    stages = interpreter._session.latest(0).stages
    return {backend.name for stage in stages for backend in stage.program.backend_of.values()}


@pytest.mark.parametrize(
    "name", ["recurrent", "data_dependent", "loop", "growing_loop", "branch", "accumulator"]
)
def test_loops_state_and_bounded_sizes_are_one_native_program(name):
    interpreter = tfemu.Interpreter(model_content=models.SAMPLES[name]())
    interpreter.allocate_tensors()
    assert len(interpreter._session.latest(0).module.stages) == 1
    assert engines(interpreter) == {"jit"}
    assert {row["engine"] for row in interpreter.execution_plan()} <= {"jit", "folded"}


def test_an_inlined_composite_keeps_its_origin():
    main, body = Writer(), Writer()
    gathered = body.gather(body("NEG", body.input([2], F32)), body.input([1], I32))
    chosen = options.StableHLOCompositeOptions("test.pick", 1)
    y = main("STABLEHLO_COMPOSITE", main.input([2], F32), main.input([1], I32), chosen=chosen)
    interpreter = tfemu.Interpreter(
        model_content=main.build([y], body.subgraph([gathered])), backends=["numpy"]
    )
    rows = [(row["subgraph"], row["engine"], row["layers"][-1]) for row in interpreter.execution_plan()]
    assert rows[1:] == [(1, "numpy", "Neg"), (1, "numpy", "Gather")]
    interpreter.set_tensor(1, I32([2]))
    with pytest.raises(tfemu.Error, match=r"operator 0 \(Gather, from operator 1 of subgraph 1\): index 2"):
        interpreter.invoke()


def test_a_variable_may_change_its_shape():
    main, init = Writer(), Writer()
    main.op("CALL_ONCE", [], [], options.CallOnceOptions(1))
    history = models.handle(main)
    longer = main.join(main("READ_VARIABLE", history, dtype=F32), main.input([1], F32))
    main.op("ASSIGN_VARIABLE", [history, longer], [])
    init.op("ASSIGN_VARIABLE", [models.handle(init), init.constant(F32([7]))], [])
    session = Session(read_model(main.build([longer], init.subgraph([]))), Settings(("numpy",)))
    results = [session.call(0, [F32([n])])[0].tolist() for n in range(3)]
    assert results == [[7, 0], [7, 0, 1], [7, 0, 1, 2]]


def test_a_read_keeps_the_value_from_before_a_later_assignment():
    w = Writer()
    total, x = models.handle(w), w.input([2], F32)
    w.op("ASSIGN_VARIABLE", [total, x], [])
    before = models.apply(w, "READ_VARIABLE", [total], [2])
    w.op("ASSIGN_VARIABLE", [total, w("DYNAMIC_UPDATE_SLICE", before, F32([9]), [1])], [])
    after = models.apply(w, "READ_VARIABLE", [total], [2])
    assert_matches_litert(w.build([w("SUB", before, after)]), [F32([1, 2])], [F32([3, 4])])


def cache_writer():
    """Both signatures write a row into the cache that they are given."""
    writers, signatures, results = [Writer(), Writer()], [], []
    for number, w in enumerate(writers):
        inputs = {"cache": w.input([4, 2], F32), "row": w.input([1, 2], F32), "at": w.input([2], I32)}
        results.append(w("DYNAMIC_UPDATE_SLICE", *inputs.values()))
        signatures.append(Signature(f"step{number}", number, inputs, {"cache": results[-1]}))
    return writers[0].build(results[:1], writers[1].subgraph(results[1:]), signatures=signatures)


@pytest.mark.parametrize("backends", BACKEND_ORDERS.values(), ids=BACKEND_ORDERS)
def test_a_signature_updates_its_cache_in_place_but_invoke_keeps_its_inputs(backends):
    interpreter, empty = (
        tfemu.Interpreter(model_content=cache_writer(), backends=backends),
        np.zeros((4, 2), F32),
    )
    for number in 0, 1:
        step = interpreter.get_signature_runner(f"step{number}")
        first, second = (step(cache=empty, row=F32([[1, 2]]), at=I32([at, 0]))["cache"] for at in (0, 3))
        assert (first[:, 1].tolist(), second[:, 1].tolist()) == ([2, 0, 0, 0], [0, 0, 0, 2])
        tensors = interpreter._session.latest(number).tensors
        assert np.shares_memory(tensors[0], tensors[3]) == bool(number)
    assert not empty.any() and not interpreter.get_tensor(0).any()


def run_batch(interpreter, batch):
    interpreter.resize_tensor_input(0, [batch, 4])
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.full((batch, 4), 9, np.int8))
    interpreter.invoke()
    return interpreter.get_tensor(4)


def test_a_later_shape_gets_code_only_once_it_recurs():
    interpreter = tfemu.Interpreter(model_content=models.dense())
    expected = run_batch(interpreter, 2)[:1].repeat(3, 0)
    used = [engines(interpreter)]
    for _ in range(10):
        assert_same([run_batch(interpreter, 3)], [expected])
        used.append(engines(interpreter))
    assert (used[0], used[1], used[-1]) == ({"jit"}, {"numpy"}, {"jit"})


def test_the_execution_plan_tells_what_runs_a_shape_for_good():
    interpreter = tfemu.Interpreter(model_content=models.dense())
    expected = [run_batch(interpreter, batch) for batch in (1, 3)][1]
    assert {row["engine"] for row in interpreter.execution_plan()} == {"jit"}
    assert_same([interpreter.get_tensor(4), run_batch(interpreter, 3)], [expected] * 2)


@pytest.mark.parametrize("arguments", [{}, {"backends": ["numpy"]}, {"force_cpu": "NEG"}], ids=str)
@pytest.mark.parametrize("name", ["recurrent", "growing_loop", "accumulator", "strings"])
def test_memory_goes_with_the_last_reference(name, arguments):
    if "force_cpu" in arguments and name in ("accumulator", "strings"):
        arguments = {"force_cpu": ["ADD" if name == "accumulator" else "EQUAL"]}
    interpreter = tfemu.Interpreter(model_content=models.SAMPLES[name](), **arguments)
    gc.disable()
    try:
        exercise(interpreter, rounds=1)
        session = interpreter._session
        stages = [stage for stage in session.latest(0).stages if hasattr(stage, "program")]
        held = [
            session,
            session.model,
            *session.latest(0).tensors.values(),
            *(s.program.memory for s in stages),
        ]
        references = list(map(weakref.ref, held))
        del interpreter, session, stages, held
        assert [reference() for reference in references] == [None] * len(references)
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_in_a_finaliser_still_stops_preparing(private_registry):
    class Dropped:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def lower(builder, x):
        Dropped()
        return original.function(builder, x)

    original = private_registry["DEQUANTIZE"]
    lowers("DEQUANTIZE")(lower)
    interpreter = tfemu.Interpreter(model_content=models.dense(), backends=["numpy"])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interpreter.allocate_tensors()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    private_registry["DEQUANTIZE"] = original
    assert run_batch(interpreter, 1).shape == (1, 3)
