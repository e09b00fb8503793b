"""Every lowering is tested and listed, and together they cover what users need."""

import importlib
import pkgutil
import sys

import pytest

from scripts.generate_operators import PAGE, page
from tests import operators
from tests.operators.litert_coverage import samples
from tests.support.corpus import corpus_models, needs_corpus
from tests.support.oracle import HALF, assert_same, run_tfemu
from tfemu.analysis.coverage.operators import lowered_samples
from tfemu.analysis.coverage.templates import templates
from tfemu.delegate import lowering
from tfemu.delegate.lowering.registry import lowerings
from tfemu.parsers.enums import BuiltinOperator
from tfemu.parsers.reader import read_model

# Arm NN's delegate as of 23.08, with GELU, BROADCAST_TO and SCATTER_ND from later releases.
ARM_NN = """
    ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D AveragePool3D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO CAST
    CEIL CONCATENATION CONV_2D CONV_3D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV ELU EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FULLY_CONNECTED GATHER GATHER_ND GELU GREATER GREATER_EQUAL HARD_SWISH
    L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND
    LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX LSTM MAXIMUM MAX_POOL_2D MaxPool3D MEAN MINIMUM MIRROR_PAD MUL
    NEG NOT_EQUAL PACK PAD PADV2 POW PRELU QUANTIZE RANK REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6
    RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RSQRT SCATTER_ND SHAPE SIN SLICE
    SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB
    SUM TANH TILE TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
"""


@pytest.fixture
def lowered():
    """The names of our own lowerings, without any that another test has registered."""
    ours = lowering.__name__
    return {name for name, found in lowerings().items() if found.function.__module__.startswith(ours)}


def test_every_lowering_has_a_case(lowered):
    tested = set()
    for found in pkgutil.iter_modules(operators.__path__, f"{operators.__name__}."):
        module = importlib.import_module(found.name)
        tested |= {case.op for case in getattr(module, "CASES", ())} | getattr(module, "ALSO_COVERS", set())
    assert lowered - tested == set(), "add a row to CASES, or name the operator in ALSO_COVERS"


def test_at_least_145_builtins_have_lowerings(lowered):
    builtins = {name for name in BuiltinOperator.__members__ if not name.startswith("STABLEHLO_")}
    assert len(lowered & builtins) >= 145


def test_every_operator_of_arm_nn_has_a_lowering(lowered):
    assert set(ARM_NN.split()) - lowered == set()


@needs_corpus
@pytest.mark.parametrize("path", corpus_models())
def test_every_builtin_of_the_corpus_has_a_lowering(path, lowered):
    codes = {operator.code for subgraph in read_model(path).subgraphs for operator in subgraph.operators}
    assert codes - lowered <= {"CUSTOM"}


def test_every_lowering_has_a_template(lowered):
    assert lowered == set(templates()), "add a row to analysis/coverage/templates.py"


# LiteRT is at fault in these, as docs/numerics.md says. The random operators have no seed here.
DIFFERENT = {
    ("DEPTHWISE_CONV_2D", "float32/int8"),
    ("DEPTHWISE_CONV_2D", "int16/int4"),
    ("EMBEDDING_LOOKUP", "int8/int4"),
}
if sys.platform == "win32":
    DIFFERENT.add(("SCATTER_ND", "uint8"))  # Only that build starts from the zero point.
RANDOM = ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")


def test_each_type_that_is_listed_runs_and_gives_what_litert_gives():
    different = set()
    for name, kind, content, inputs, expected in samples():
        results = run_tfemu(content, inputs, backends=("numpy",))
        if expected is not None and name not in RANDOM:
            try:
                assert_same(results, expected, HALF)
            except AssertionError:
                different.add((name, kind))
    assert different == DIFFERENT
    assert sum(each.expected is not None for each in samples()) > 800


def test_every_template_fits_some_type():
    assert [name for name, uses in templates().items() if not any(lowered_samples(name, uses))] == []


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run python -m scripts.generate_operators"
