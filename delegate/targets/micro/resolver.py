"""The methods by which an application gives Micro's `MicroMutableOpResolver` each kernel."""

from tfemu.delegate.targets.micro.rules import OPERATORS

# The other builtins' methods are their names in camel case.
_IRREGULAR = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "TFLM_DECODE": "Decode",
    "ethos-u": "EthosU",
}


def resolver_method(operator: str) -> str | None:
    """Return None for an operator that Micro lacks."""
    if operator not in OPERATORS:
        return None
    if operator.startswith("Signal"):
        return f"Add{operator.removeprefix('Signal')}"
    return f"Add{_IRREGULAR.get(operator) or operator.title().replace('_', '')}"
