"""Whether a real tool's outputs are wrong, or merely rounded in another way. `compare` is finer."""

from collections.abc import Sequence

import numpy as np

from tfemu.analysis.confirmation.child import Child
from tfemu.parsers.content import stored_content
from tfemu.parsers.inputs.random import random_array
from tfemu.parsers.model import Array, Model
from tfemu.runtime.fallback.litert import Kernels, open_litert, runtime

# Shares of an output's peak. On random inputs, rounding alone moves a quantised model's result that far.
_FLOAT_ERROR, _QUANTIZED_ERROR = 0.05, 0.5
# A choice among near ties can go either way, and then nothing after it can be judged.
_CHOOSING = frozenset(
    {
        "ARG_MAX",
        "ARG_MIN",
        "NON_MAX_SUPPRESSION_V4",
        "NON_MAX_SUPPRESSION_V5",
        "TFLite_Detection_PostProcess",
        "TOPK_V2",
        "MULTINOMIAL",
        "RANDOM_STANDARD_NORMAL",
        "RANDOM_UNIFORM",
    }
)

LITERT = Child(runtime)


def content_of(model: Model) -> bytes:
    return bytes(stored_content(model))


def seeded_inputs(model: Model) -> list[Array]:
    """Return an array for each input of the main subgraph, in the subgraph's order."""
    main, generator = model.subgraphs[0], np.random.default_rng(0)
    return [random_array(main.tensors[index], generator) for index in main.inputs]


def run_litert(content: bytes, kernels: Kernels, inputs: Sequence[Array]) -> list[Array]:
    interpreter = open_litert(content, kernels, num_threads=1)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [
        interpreter.get_tensor(detail["index"]) if all(detail["shape"]) else np.zeros(0, detail["dtype"])
        for detail in interpreter.get_output_details()
    ]


def cpu_outputs(model: Model, inputs: Sequence[Array]) -> list[Array] | None:
    """Return what LiteRT computes without a delegate, or None if it cannot run the model."""
    return LITERT.attempt(run_litert, content_of(model), Kernels.OPTIMIZED, inputs).result


def judged_outputs(model: Model) -> list[int]:
    """Return the positions of the outputs that depend on no choice among near ties."""
    main, chosen = model.subgraphs[0], set[int]()
    for operator in main.operators:
        if operator.name in _CHOOSING or not chosen.isdisjoint(operator.inputs):
            chosen.update(operator.outputs)
    return [position for position, index in enumerate(main.outputs) if index not in chosen]


def how_wrong(model: Model, got: Sequence[Array], expected: Sequence[Array]) -> str | None:
    """Describe the first output of the main subgraph that is far from the CPU's, if there is one."""
    tensors = (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors)
    is_quantized = any(tensor.quantization or tensor.block_quantization for tensor in tensors)
    main = model.subgraphs[0]
    for position in judged_outputs(model):
        ours, theirs = np.ravel(got[position]), np.ravel(expected[position])
        if ours.size != theirs.size:
            return f"output {position} has {ours.size} values, not {theirs.size}"
        if theirs.dtype.kind not in "fiub":
            continue
        quantization = main.tensors[main.outputs[position]].quantization
        zero = quantization.zero_point if quantization and theirs.dtype.kind != "f" else 0
        ours, theirs = ours.astype(np.float64) - zero, theirs.astype(np.float64) - zero
        finite = np.isfinite(theirs)
        if (
            not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True)
            or not np.isfinite(ours[finite]).all()
        ):
            return f"output {position} has its infinities or NaNs elsewhere than the CPU's"
        # Where codes are all near zero, two steps of rounding would be a large share of the peak.
        peak = max(np.abs(theirs[finite]).max(initial=0), 4 if quantization else 1e-6)
        error = np.abs(ours[finite] - theirs[finite]).max(initial=0) / peak
        if error > (_QUANTIZED_ERROR if is_quantized else _FLOAT_ERROR):
            return f"output {position} is off by {error:.2g} of its peak"
    return None
