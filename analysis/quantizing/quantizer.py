"""Google's ai-edge-quantizer, which does all the quantising."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from dataclasses import replace
from typing import Any

from tfemu.analysis.quantizing.layers import stored_constant
from tfemu.analysis.quantizing.recipes import Recipe
from tfemu.errors import MissingDependency, Unsupported
from tfemu.parsers.appended import append_files, appended_files
from tfemu.parsers.constants import constant_array, constant_bytes
from tfemu.parsers.content import stored_content
from tfemu.parsers.inputs.ports import entry_subgraph, find_signature, input_ports, output_ports
from tfemu.parsers.model import Array, Model, Signature, Subgraph
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model


class Quantizer:
    """Calibrates once, and then quantises by any number of recipes."""

    def __init__(self, model: Model) -> None:
        try:
            from ai_edge_quantizer.quantizer import Quantizer
        except ImportError:
            raise MissingDependency(
                "quantising needs ai-edge-quantizer: pip install 'tfemu[quantize]'"
            ) from None
        self._files = appended_files(model)
        self._model = model = _with_plain_weights(model)
        self._ranges: dict[str, Any] | None = None
        with _calling("read the model"):
            self._tool = Quantizer(bytes(stored_content(model)))

    def calibrate(
        self, recipe: Recipe, key: str | None, calls: Sequence[Sequence[Array]], *, is_stream: bool
    ) -> None:
        """By default a range is a moving average. That would clip a stream, with its quiet frames."""
        from ai_edge_quantizer.calibrator import Calibrator
        from ai_edge_quantizer.recipe_manager import RecipeManager
        from ai_edge_quantizer.utils.qsv_utils import min_max_update

        model, signature, inputs = (
            self._model,
            find_signature(self._model, key),
            input_ports(self._model, key),
        )
        content = stored_content(model)
        if signature is None:  # It calls a model only by a signature, and the ranges go by tensors' names.
            ports = ({port.name: port.index for port in side} for side in (inputs, output_ports(model, key)))
            signature = Signature("calibration", entry_subgraph(model, key), *ports)
            content = write_model(replace(model, signatures=(signature,)))
        named = [{port.name: x for port, x in zip(inputs, each, strict=True)} for each in calls]
        with _calling("calibrate the model"):
            rules, update = RecipeManager(), {"qsv_update_func": min_max_update} if is_stream else {}
            rules.load_quantization_recipe(recipe)
            calibrator = Calibrator(bytes(content), num_threads=1, **update)
            calibrator.calibrate({signature.key: named}, rules)
            self._ranges = calibrator.get_model_qsvs()

    def quantize(self, recipe: Recipe) -> bytes:
        with _calling("quantise the model"):
            self._tool.load_quantization_recipe(recipe)
            # It overwrites the ranges of tensors that must share a scale, which differ from recipe to recipe.
            ranges = deepcopy(self._ranges)
            result = self._tool.quantize(ranges, enable_progress_bar=False, enable_progress_report=False)
        return append_files(bytes(result.quantized_model), self._files)


def _with_plain_weights(model: Model) -> Model:
    """Expand float16 and sparse weights, which the quantizer would take for activations."""
    subgraphs = tuple(map(_unpacked, model.subgraphs))
    if all(len(a.operators) == len(b.operators) for a, b in zip(subgraphs, model.subgraphs, strict=True)):
        return model
    return read_model(write_model(replace(model, subgraphs=subgraphs)))


def _unpacked(subgraph: Subgraph) -> Subgraph:
    tensors, operators, packed = list(subgraph.tensors), [], set[int]()
    for operator in subgraph.operators:
        if len(operator.outputs) == 1 and (source := stored_constant(subgraph, operator.outputs[0])):
            result = tensors[operator.outputs[0]]
            data = constant_bytes(constant_array(source).astype(result.dtype), result.type)
            tensors[operator.outputs[0]] = replace(result, shape=source.shape, data=data)
            packed.update(operator.inputs)
        else:
            operators.append(operator)
    for index in packed.difference(subgraph.outputs, *(each.inputs for each in operators)):
        tensors[index] = replace(tensors[index], data=None, sparsity=None, shape=(0,), shape_signature=None)
    return replace(subgraph, tensors=tuple(tensors), operators=tuple(operators))


@contextmanager
def _calling(task: str) -> Iterator[None]:
    """Some of its progress bars have no switch, and it has no exception class of its own."""
    try:
        with redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except MemoryError:
        raise
    except Exception as error:
        raise Unsupported(f"ai-edge-quantizer cannot {task}: {error}") from error
