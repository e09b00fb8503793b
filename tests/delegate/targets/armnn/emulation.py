"""What tfemu computes under a target."""

import warnings

import tfemu
from tfemu.analysis.confirmation.values import content_of


def emulate(model, target, inputs, backends=("numpy",), runs=1):
    """Return the outputs of the last run."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        interpreter = tfemu.Interpreter(model_content=content_of(model), target=target, backends=backends)
        interpreter.allocate_tensors()
        for _ in range(runs):
            for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
                interpreter.set_tensor(detail["index"], array)
            interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
