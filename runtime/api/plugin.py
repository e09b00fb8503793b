"""tfemu as a real TFLite delegate: LiteRT's interpreter hands us partitions, and keeps the rest."""

import ctypes
import inspect
import platform
import sys
import weakref
from collections.abc import Sequence
from dataclasses import replace
from types import FrameType

import numpy as np

from tfemu.delegate.targets import TargetLike
from tfemu.errors import InputError, RunError, Unsupported
from tfemu.parsers.content import stored_content
from tfemu.parsers.enums import TensorType
from tfemu.parsers.extract import extract
from tfemu.parsers.model import ABSENT, Array, Model, Operator, Subgraph
from tfemu.parsers.reader import ModelSource, read_model
from tfemu.runtime.api import c_api
from tfemu.runtime.fallback.blockers import must_stay
from tfemu.runtime.fallback.releases import RELEASES
from tfemu.runtime.linking import LinkedModule
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings
from tfemu.runtime.targeting import settings_for

# The hosts whose structs are known to be laid out as `c_api` says, and the calling conventions it relies on.
_CHECKED_HOSTS = {"ai_edge_litert": RELEASES, "tflite_runtime": ("2.14",)}
_CHECKED_MACHINES = ("x86_64", "aarch64", "arm64")
# TFLite stores these otherwise than NumPy does.
_ENCODED_TYPES = {TensorType.STRING, TensorType.INT4, TensorType.UINT4, TensorType.INT2}


def load_delegate(model: ModelSource, target: TargetLike | None = None) -> "Plugin":
    """Return a delegate for LiteRT's `experimental_delegates`. It serves any number of interpreters.

    It takes the operators that the target accepts, or with no target all that tfemu can lower.
    """
    parsed = read_model(model)
    return Plugin(parsed, settings_for(parsed, target))


class Plugin:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings = model, settings
        session = Session(model, settings)
        self._accepted = [
            {index for index, operator in enumerate(graph.operators) if _can_cross(graph, operator)}
            - session.fallbacks.refusals(number).keys()
            - {index for subgraph, index in settings.on_cpu if subgraph == number}
            for number, graph in enumerate(model.subgraphs)
        ]

    def _get_native_delegate_pointer(self) -> int:
        """The host's constructor calls this. Only its frame tells which runtime and which model it has."""
        frame = inspect.currentframe()
        assert frame and frame.f_back
        _check_host(frame.f_back)
        arguments = frame.f_back.f_locals
        theirs = read_model(arguments["model_path"] or arguments["model_content"])
        if not np.array_equal(_content(theirs), _content(self._model)):
            raise InputError("the interpreter's model is not the one that load_delegate was given")
        binding = _Binding(self._model, self._settings, self._accepted)
        # The callbacks must last as long as the native interpreter, which can outlive its Python shell.
        weakref.finalize(arguments["self"]._interpreter, id, binding).atexit = False
        return ctypes.addressof(binding.delegate)


def _can_cross(subgraph: Subgraph, operator: Operator) -> bool:
    """The host owns the state here, so it also keeps control flow and resources."""
    operands = [subgraph.tensors[i] for i in operator.inputs + operator.outputs if i != ABSENT]
    encoded = any(tensor.type in _ENCODED_TYPES and not tensor.is_constant for tensor in operands)
    return not (encoded or must_stay(subgraph, operator))


def _content(model: Model) -> Array:
    return np.frombuffer(stored_content(model), np.uint8)


def _check_host(frame: FrameType) -> None:
    package = frame.f_globals["__name__"].partition(".")[0]
    version = str(getattr(sys.modules.get(package), "__version__", "of no known version"))
    checked = any(version.startswith(f"{release}.") for release in _CHECKED_HOSTS.get(package, ()))
    if not checked or platform.machine() not in _CHECKED_MACHINES or ctypes.sizeof(ctypes.c_void_p) != 8:
        hosts = " and ".join(f"{name} {', '.join(releases)}" for name, releases in _CHECKED_HOSTS.items())
        raise Unsupported(
            f"tfemu has not been checked against the struct layout of {package} {version} on "
            f"{platform.machine()}; it plugs into {hosts} on 64-bit Linux and macOS"
        )


class _Binding:
    """The delegate as one interpreter holds it."""

    def __init__(self, model: Model, settings: Settings, accepted: Sequence[set[int]]) -> None:
        self._model, self._settings, self._accepted = model, settings, accepted
        self._numbers: dict[int, int] = {}
        self._kernels: dict[tuple[int, tuple[int, ...]], _Kernel] = {}
        self._registration = c_api.Registration(
            prepare=c_api.callback(lambda context, node: self._kernel(context, node).prepare(context)),
            invoke=c_api.callback(lambda context, node: self._kernel(context, node).invoke(context)),
            custom_name=b"tfemu",
            version=1,
        )
        self.delegate = c_api.Delegate(prepare=c_api.callback(self._claim), flags=c_api.ALLOW_DYNAMIC_TENSORS)

    def _claim(self, context: c_api.Context, _: int) -> None:
        accepted = self._accepted[self._number(context)]
        nodes = [index for index in context.execution_plan() if index in accepted]
        context.delegate(nodes, self._registration, self.delegate)

    def _number(self, context: c_api.Context) -> int:
        """TFLite offers the subgraphs in order, without their numbers, and may skip some."""
        address = ctypes.addressof(context)
        if address not in self._numbers:
            subgraphs = self._model.subgraphs
            unseen = range(max(self._numbers.values(), default=-1) + 1, len(subgraphs))
            number = next((n for n in unseen if _is_same(context, subgraphs[n])), None)
            if number is None:
                raise RunError("TFLite offered a subgraph that the delegate's model does not have")
            self._numbers[address] = number
        return self._numbers[address]

    def _kernel(self, context: c_api.Context, node: int) -> "_Kernel":
        params = c_api.Params.from_address(c_api.Node.from_address(node).builtin_data)
        number, operators = key = self._number(context), c_api.read_ints(params.nodes)
        if key not in self._kernels:
            settings = replace(self._settings, threads=max(context.recommended_num_threads, 1))
            outputs = c_api.read_ints(params.outputs)
            self._kernels[key] = _Kernel(self._model, settings, number, operators, outputs)
        return self._kernels[key]


def _is_same(context: c_api.Context, subgraph: Subgraph) -> bool:
    # An unnamed tensor gets a placeholder, and names that are not plain text may have been decoded otherwise.
    return context.tensors_size >= len(subgraph.tensors) and all(
        context.tensors[index].name == tensor.name.encode()
        for index, tensor in enumerate(subgraph.tensors)
        if tensor.name and tensor.name.isascii() and tensor.name.isprintable()
    )


class _Kernel:
    """One partition, as a model of its own. Its messages number the operators from its first."""

    def __init__(
        self, model: Model, settings: Settings, number: int, operators: Sequence[int], outputs: Sequence[int]
    ) -> None:
        part = extract(model, number, operators, outputs)
        overrides = {
            (0, position): settings.arithmetic_overrides[number, index]
            for position, index in enumerate(operators)
            if (number, index) in settings.arithmetic_overrides
        }
        self._session = Session(part.model, replace(settings, refused={}, arithmetic_overrides=overrides))
        inner = part.model.subgraphs[0]
        self._inputs = dict(zip(part.inputs, inner.inputs, strict=True))
        self._outputs = dict(zip(part.outputs, inner.outputs, strict=True))
        self._variables = part.variables

    def prepare(self, context: c_api.Context) -> None:
        for theirs, ours in self._variables.items():
            if context.shape(theirs) != self._session.model.subgraphs[0].tensors[ours].shape:
                self._session.resize_variable(0, ours, context.shape(theirs))
        linked = self._link(context)
        linked.prepare(self._session)
        for theirs, ours in self._outputs.items():
            if linked.has_static_shapes:
                context.resize(theirs, linked.shape(ours))
            else:
                context.make_dynamic(theirs)

    def invoke(self, context: c_api.Context) -> None:
        linked = self._link(context)
        tensors = linked.tensors
        for theirs, ours in (*self._inputs.items(), *self._variables.items()):
            tensors[ours][...] = context.view(theirs, tensors[ours])
        linked.run(self._session)
        for theirs, ours in (*self._outputs.items(), *self._variables.items()):
            if context.tensors[theirs].allocation_type == c_api.DYNAMIC:
                context.resize(theirs, tensors[ours].shape)
            context.view(theirs, tensors[ours])[...] = tensors[ours]

    def _link(self, context: c_api.Context) -> LinkedModule:
        return self._session.link(0, [context.shape(index) for index in self._inputs])
