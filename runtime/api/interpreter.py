"""`tfemu.Interpreter`: LiteRT's interface over a session."""

import enum
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from tfemu.errors import InputError, RunError
from tfemu.limits import out_of_memory, within_memory
from tfemu.parsers.calls import entries_of
from tfemu.parsers.model import Array, Model
from tfemu.parsers.reader import read_model
from tfemu.parsers.validate import scale_warnings
from tfemu.runtime.api.details import operator_details, signature_details, tensor_details
from tfemu.runtime.api.execution_plan import execution_plan
from tfemu.runtime.api.runner import Runner
from tfemu.runtime.program import check_backends
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings
from tfemu.runtime.start_cache import StartCache

if TYPE_CHECKING:
    from tfemu.delegate.targets import TargetLike
    from tfemu.delegate.targets.selection import Selector

_SCALES_SHOWN = 5


class OpResolverType(enum.Enum):
    """LiteRT's kernel sets. tfemu accepts each, and computes as the reference or as the target."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Runs a `.tflite` model. It has LiteRT's arguments and methods, and these of its own:

    target: compute as this delegate does, and leave what it refuses to LiteRT. None takes all we can.
    precision: "fp32" or "fp16[:accumulator=fp32|fp16][:overflow=inf|saturate]", in place of the target's.
    backends: the backends to offer each layer to, in order.
    fallback: "auto" runs on LiteRT what tfemu does not take; "none" raises instead.
    force_cpu: operators to leave to LiteRT, by index, range or name.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | Model | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        target: "TargetLike | None" = None,
        precision: str | None = None,
        backends: Sequence[str] = ("jit", "numpy"),
        fallback: str = "auto",
        force_cpu: "Selector | Iterable[Selector]" = (),
    ) -> None:
        _check_choices(num_threads, experimental_op_resolver_type, fallback)
        settings = Settings(
            backends=check_backends(backends.split(",") if isinstance(backends, str) else backends),
            threads=num_threads or 1,
            fallback=fallback == "auto",
            preserve_all_tensors=bool(experimental_preserve_all_tensors),
            # A signature is given all its inputs in each call.
            overwrite_inputs=True,
            keep_main_inputs=True,
        )
        model = _read(model_path, model_content)
        if experimental_delegates:
            warnings.warn("tfemu ignores experimental_delegates; pass target= to emulate one", stacklevel=2)
        if found := scale_warnings(model):
            more = [f"and {len(found) - _SCALES_SHOWN} more"] if len(found) > _SCALES_SHOWN else []
            warnings.warn("\n".join(found[:_SCALES_SHOWN] + more), stacklevel=2)

        if not (target is None and precision is None and isinstance(force_cpu, tuple) and not force_cpu):
            # Importing the targets takes longer than a cached start does.
            from tfemu.runtime.targeting import settings_for

            settings = settings_for(model, target, force_cpu, settings, precision)
        self._session = Session(model, settings, StartCache.of(model, settings))
        self._runners = [Runner(self._session, number) for number in range(len(model.subgraphs))]
        self._main = self._runners[0]
        self._compress_zero_points = experimental_compress_quantization_zero_points
        self._loans: set[weakref.ref[_Loan]] = set()

    def allocate_tensors(self) -> None:
        """Prepare the model for the current input shapes, or name everything that stops it from running."""
        self._require_no_views()
        self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """Give an input a new shape. With `strict`, only the -1 in its shape signature may change."""
        self._require_no_views()
        sizes = np.array(tensor_size, np.int32)
        if sizes.ndim != 1:
            raise InputError(f"a shape must be a list of sizes, not {tensor_size!r}")
        self._main.resize(input_index, tuple(sizes.tolist()), strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copy a value into an input or a variable tensor. Its type and shape must match."""
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        if self._loans:
            self._require_no_views()
        try:
            self._main.run()
        except MemoryError as error:
            raise out_of_memory(error, "the model") from error

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """Return a copy of a tensor. Intermediates need `experimental_preserve_all_tensors`."""
        return (self._runner(subgraph_index) if subgraph_index else self._main).get(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """Return a function that gives a live view of a tensor. Keep the function, never the view."""

        def view() -> Array:
            loan = _Loan(self._main.array(tensor_index))
            self._loans.add(weakref.ref(loan, self._loans.discard))
            return np.asarray(loan)

        return view

    def reset_all_variables(self) -> None:
        """Reset the main subgraph's variable tensors. As in LiteRT, resource variables keep their values."""
        self._session.reset_variables(0)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(index) for index in self._main.subgraph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(index) for index in self._main.subgraph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        count = len(self._runner(subgraph_index).subgraph.tensors)
        return [self._get_tensor_details(index, subgraph_index) for index in range(count)]

    def num_subgraphs(self) -> int:
        return len(self._runners)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(names) for side, names in sides.items()}
            for key, sides in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """Return a function of named inputs. The key may be left out if the model has one signature."""
        keys = list(self.get_signature_list())
        if signature_key is None and len(keys) != 1:
            raise InputError(f"name a signature: the model has {len(keys)}, {keys}")
        return SignatureRunner(self, keys[0] if signature_key is None else signature_key)

    def execution_plan(self) -> list[dict[str, Any]]:
        """Return what runs each operator: its subgraph, index, op, engine, layers, reason and arithmetic."""
        entries = entries_of(self._session.model)
        for number in entries:
            self._runners[number].allocate()
        return execution_plan(self._session, entries)

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compress_zero_points

    # Private in LiteRT too, but many scripts call these three.

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        runner, index = self._runner(subgraph_index), int(tensor_index)
        return tensor_details(runner.subgraph, index, runner.shape(index), self._compress_zero_points)

    def _get_ops_details(self) -> list[dict[str, Any]]:
        subgraph = self._main.subgraph
        return [operator_details(subgraph, index) for index in range(len(subgraph.operators))]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return signature_details(self._session.model)

    def _runner(self, subgraph: int) -> Runner:
        if not 0 <= subgraph < len(self._runners):
            raise InputError(f"there is no subgraph {subgraph}: the model has {len(self._runners)}")
        return self._runners[subgraph]

    def _require_no_views(self) -> None:
        if self._loans:
            raise RunError(
                "There is at least 1 reference to internal data, a view from tensor() that could go stale; "
                "keep the function that tensor() returns, and call it each time"
            )


class InterpreterWithCustomOps(Interpreter):
    """LiteRT's class for native custom operators. In tfemu, `register_custom_operator` provides them."""

    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **kwargs: Any) -> None:
        if custom_op_registerers:
            message = "tfemu ignores custom_op_registerers; use tfemu.register_custom_operator"
            warnings.warn(message, stacklevel=2)
        super().__init__(**kwargs)


class SignatureRunner:
    """Runs one signature: call it with an array for each input, and get a dictionary of outputs."""

    def __init__(self, interpreter: Interpreter | None = None, signature_key: str | None = None) -> None:
        if interpreter is None:
            raise InputError("a signature runner needs an interpreter")
        signatures = {signature.key: signature for signature in interpreter._session.model.signatures}
        if signature_key not in signatures:
            raise InputError(f"there is no signature {signature_key!r}: the model has {sorted(signatures)}")
        names = interpreter._get_full_signature_list()[signature_key]
        self._interpreter, self._subgraph = interpreter, signatures[signature_key].subgraph
        self._inputs, self._outputs = names["inputs"], names["outputs"]

    def __call__(self, /, **kwargs: ArrayLike) -> dict[str, Any]:
        if kwargs.keys() != self._inputs.keys():
            raise InputError(f"the signature takes the inputs {list(self._inputs)}, not {sorted(kwargs)}")
        runner = self._interpreter._runner(self._subgraph)
        for name, value in kwargs.items():
            runner.resize(self._inputs[name], np.shape(value))
        runner.allocate()
        for name, value in kwargs.items():
            runner.set(self._inputs[name], value)
        with within_memory():
            runner.run()
        return runner.get_named(self._outputs)

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._inputs)

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._outputs)

    def _details(self, tensors: dict[str, int]) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._get_tensor_details(i, self._subgraph) for name, i in tensors.items()}


class _Loan:
    """The base of a view that `tensor()` gives out. It lives as long as the view, or any slice of it."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__


def _check_choices(threads: int | None, resolver: enum.Enum, fallback: str) -> None:
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise InputError(f"num_threads must be an int of at least 1, not {threads!r}")
    # By name, so that LiteRT's own enum serves too.
    if getattr(resolver, "name", None) not in OpResolverType.__members__:
        raise InputError(f"experimental_op_resolver_type must be an OpResolverType, not {resolver!r}")
    if fallback not in ("auto", "none"):
        raise InputError(f"fallback must be 'auto' or 'none', not {fallback!r}")


def _read(path: str | os.PathLike[str] | None, content: bytes | Model | None) -> Model:
    source = path or content
    if not source or (path and content):
        raise InputError("give exactly one of model_path and model_content")
    return read_model(source)
