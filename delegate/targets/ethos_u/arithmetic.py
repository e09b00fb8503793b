"""What Vela programs the NPU to compute."""

from tfemu.delegate.arithmetic import Arithmetic, Operation
from tfemu.delegate.targets.micro.arithmetic import with_micro_lstm

_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def _tailor_ethos_u(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    return with_micro_lstm(arithmetic, operation) if operation.name == _LSTM else arithmetic


ETHOS_U = Arithmetic(
    "ethos-u",
    "not verified: Vela's documentation says that Arm tests it to the bit against TFLite's reference "
    "kernels, and its LSTM against TFLite Micro's",
    _tailor_ethos_u,
)
