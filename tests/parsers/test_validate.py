import re

import numpy as np
import pytest

from tests.parsers.samples import (
    branching_model,
    dense_model,
    edited,
    exercise,
    exotic_model,
    unary_subgraph,
    with_zip,
)
from tests.support.models import ModelBuilder
from tfemu.errors import LimitError, ModelError
from tfemu.parsers.model import Model
from tfemu.parsers.options import StableHLOCompositeOptions
from tfemu.parsers.reader import read_model
from tfemu.parsers.validate import scale_warnings
from tfemu.parsers.writer import write_model

T = "subgraphs.0.tensors"
OP = "subgraphs.0.operators"
LEVEL = f"{T}.4.sparsity.dimMetadata"

FAULTS = {
    dense_model: [
        ("version", 2, "version is 2, not 3"),
        ("subgraphs", [], "no subgraphs"),
        ("subgraphs.0.inputs", [5], "subgraph 0: input tensor 5 does not exist"),
        ("subgraphs.0.inputs", [0, 0], "input tensor 0 is already an input"),
        ("subgraphs.0.outputs", [-1], "subgraph 0: output tensor -1 does not exist"),
        ("subgraphs.0.operators", [], "tensor 4 'y' of subgraph 0 is an output, but nothing writes it"),
        ("operatorCodes.1.builtinCode", 9999, "operator 1 of subgraph 0: builtin code 9999 is unknown"),
        (
            "buffers.1.data",
            [1, 2],
            "tensor 1 'weights' of subgraph 0: it has 2 bytes, but int8 [2, 4] needs 8",
        ),
        ("buffers.1.offset", 1 << 40, "truncated or damaged"),
        ("signatureDefs.0.subgraphIndex", 1, "signature 'main': subgraph 1 does not exist"),
        ("signatureDefs.0.outputs.0.tensorIndex", 9, "signature 'main': output tensor 9 does not exist"),
        (f"{T}.1.buffer", 9, "tensor 1 'weights' of subgraph 0: buffer 9 does not exist"),
        (f"{T}.1.externalBuffer", 1, "external buffer 1 is not listed"),
        (f"{T}.0.type", 99, "type 99 is unknown"),
        (f"{T}.0.shape", [1, -4], "[1, -4] has a negative size"),
        (f"{T}.0.shapeSignature", [-2, 4], "[-2, 4] has a size below -1"),
        (f"{T}.0.shape", [1] * 17, "17 axes in one tensor"),
        (f"{T}.0.shape", [1 << 30] * 3, "set TFEMU_MAX_TENSOR_BYTES"),
        (f"{T}.0.shape", [0, *[1 << 30] * 3], "set TFEMU_MAX_TENSOR_BYTES"),
        (f"{T}.0.quantization.zeroPoint", [128], "zero point 128 is outside -128 to 127"),
        (f"{T}.1.quantization.zeroPoint", [0, 0, 0], "2 scales but 3 zero points"),
        (f"{T}.1.quantization.quantizedDimension", 1, "2 scales for axis 1 of its shape [2, 4]"),
        (f"{T}.1.quantization.quantizedDimension", 2, "along axis 2"),
        (f"{OP}.1.opcodeIndex", 2, "operator 1 of subgraph 0: operator code 2 does not exist"),
        (f"{OP}.1.inputs", [-2], "operator 1 (RELU) of subgraph 0: input tensor -2 does not exist"),
        (f"{OP}.1.intermediates", [5], "intermediate tensor 5 does not exist"),
        (f"{OP}.1.inputs", [4], "reads tensor 4 'y' before anything writes it"),
        (f"{OP}.1.outputs", [0], "writes tensor 0 'x', which is an input"),
        (f"{OP}.1.outputs", [2], "writes tensor 2 'bias', which is a constant"),
        (f"{OP}.1.outputs", [3], "which is the output of operator 0"),
        (f"{OP}.1.outputs", [4, 4], "outputs [4, 4] repeat a tensor"),
    ],
    branching_model: [
        (f"{OP}.1.builtinOptions.thenSubgraphIndex", 4, "(IF) of subgraph 0: subgraph 4 does not exist"),
        (f"{OP}.1.builtinOptions.thenSubgraphIndex", 0, "subgraph 0 calls itself"),
        (f"{OP}.1.builtinOptions", None, "subgraph 0 calls itself"),
    ],
    exotic_model: [
        ("metadata.0.buffer", 99, "metadata 'note': buffer 99 does not exist"),
        (f"{T}.3.quantization.details.scales", 99, "block scales' tensor 99 does not exist"),
        (f"{T}.3.quantization.details.blockSize", 1, "4 scales for blocks of 1 do not cover shape [2, 4]"),
        (f"{T}.4.buffer", 0, "sparse but has no data"),
        (f"{T}.4.sparsity.traversalOrder", [0, 1, 2, 2], "traversal order [0, 1, 2, 2]"),
        (f"{T}.4.sparsity.blockMap", [0, 2], "block map [0, 2]"),
        (f"{LEVEL}.0.denseSize", 3, "level 0 has size 3, but its axis has 2"),
        (f"{LEVEL}.2.denseSize", 0, "blocks of 0 do not divide"),
        (f"{LEVEL}.1.arrayIndices", None, "lacks valid segments or indices"),
        (f"{LEVEL}.1.arrayIndices.values", [0, 1, 2], "indices 0 to 2, in an axis of 2"),
        (f"{LEVEL}.1.arraySegments.values", [0, 3], "2 segment bounds, not 3"),
        (f"{LEVEL}.1.arraySegments.values", [0, 4, 3], "do not rise from 0 to 3"),
        (f"{T}.5.shape", [4], "holds 3 strings, but has shape [4]"),
        ("buffers.5.data", [255] * 28, "cannot hold the 4,294,967,295 strings"),
        ("buffers.5.data", [3] + [0] * 27, "offsets of its strings"),
    ],
}


@pytest.mark.parametrize(
    ("make", "path", "value", "message"), [(make, *row) for make, rows in FAULTS.items() for row in rows]
)
def test_a_fault_is_named(make, path, value, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        read_model(edited(make(), path, value))


def calling(callee):
    return unary_subgraph("STABLEHLO_COMPOSITE", StableHLOCompositeOptions("call", callee))


def test_indirect_recursion_is_refused():
    with pytest.raises(ModelError, match=r"subgraph \d calls itself through subgraph \d"):
        read_model(write_model(Model((calling(1), calling(2), calling(1)))))


def test_nesting_is_limited_and_the_limit_can_be_raised(monkeypatch):
    content = write_model(Model((*map(calling, range(1, 34)), unary_subgraph("ABS"))))
    with pytest.raises(LimitError, match="subgraph 0 needs 33 levels"):
        read_model(content)
    monkeypatch.setenv("TFEMU_MAX_NESTING", "33")
    assert len(read_model(content).subgraphs) == 34


def test_operators_are_counted_over_all_subgraphs(monkeypatch):
    monkeypatch.setenv("TFEMU_MAX_OPERATORS", "4")
    with pytest.raises(LimitError, match="needs 5 operators"):
        read_model(write_model(branching_model()))


@pytest.mark.parametrize("scale", [0.0, -0.5, np.inf, np.nan])
def test_a_bad_scale_is_a_warning(scale):
    b = ModelBuilder()
    b.input([1], np.int8, scale=1e-20)
    x = b.input([1], np.int8, scale=scale, name="x")
    b.constant(np.int8([1, 2]), scale=[1, scale], name="w")
    first, second = scale_warnings(read_model(b.build([x])))
    assert first.startswith(f"tensor 1 'x' of subgraph 0 has scale {scale:g};")
    assert second.startswith(f"tensor 2 'w' of subgraph 0 has scale {scale:g} in channel 1")


@pytest.mark.parametrize("make", [dense_model, branching_model, exotic_model])
def test_damaged_bytes_give_a_usable_model_or_a_model_error(make, monkeypatch):
    monkeypatch.setenv("TFEMU_MAX_TENSOR_BYTES", "1000000")
    original = np.frombuffer(with_zip(write_model(make()), {"labels.txt": b"a\nb\n"}), np.uint8)
    random = np.random.default_rng(0)
    verdicts = set()
    for _ in range(400):
        content = original.copy()
        places = random.integers(len(content), size=random.integers(1, 4))
        content[places] = random.choice([0, 1, 2, 127, 128, 255, random.integers(256)], len(places))
        verdicts.add(exercise(content.tobytes()))
    assert verdicts == {True, False}


def test_a_file_cut_anywhere_is_called_truncated():
    content = write_model(dense_model()).rstrip(b"\0")
    for length in range(1, len(content), 3):
        with pytest.raises(ModelError, match="truncated"):
            read_model(content[:length])


def test_scales_that_batch_matmul_ignores_are_warned_of():
    b = ModelBuilder()
    x, y = b.input([2, 3], np.int8, 0.5), b.tensor([2, 2], np.int8, 0.5)
    b.op("BATCH_MATMUL", [x, b.constant(np.ones((3, 2), np.int8), [0.1, 0.2], axis=1)], [y])
    (warning,) = scale_warnings(read_model(b.build([y])))
    assert "tensor 2" in warning
    assert "outputs only the zero point" in warning
