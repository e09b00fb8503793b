"""The hook for custom operators written in Python."""

from tfemu.delegate.graph import EagerLayer, Value
from tfemu.delegate.layers.eager import CustomFunction, PythonOperator
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.registry import lowerings, lowers
from tfemu.errors import InputError
from tfemu.parsers.enums import BuiltinOperator


def register_custom_operator(name: str, function: CustomFunction) -> None:
    """Run the custom operator of this name as `function(inputs, options)`, in interpreters made from now on.

    `inputs` is a list of arrays, with None for one that the model leaves out, and `options` holds the
    operator's option bytes. The function returns an array or a list of them, of the declared types.
    """
    if not isinstance(name, str) or not name or name in BuiltinOperator.__members__:
        raise InputError(f"{name!r} is not the name of a custom operator")
    if not callable(function):
        raise InputError(f"a custom operator needs a function, not {type(function).__name__}")

    def lower(builder: Builder, *inputs: Value | None) -> EagerLayer:
        present = tuple(operand is not None for operand in inputs)
        dtypes = tuple(output.dtype for output in builder.outputs)
        return PythonOperator(function, builder.operator.custom_options, present, dtypes)

    # Ours are loaded first, so that this one replaces any of the same name.
    lowerings()
    lowers(name)(lower)
