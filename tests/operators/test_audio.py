"""TFLite Micro's audio front end. LiteRT has none of these operators, so Micro is the oracle."""

from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.delegate.arithmetic.cases import with_stored_shapes
from tests.delegate.arithmetic.oracle import emulated, largest_gap, python_for, real_outputs
from tests.operators.cases import Case, Const, In, Out, ints
from tests.operators.codes import fed
from tests.support.corpus import corpus_model
from tfemu.errors import ModelError, Unsupported
from tfemu.parsers.enums import TensorType

_RNG = np.random.default_rng(0)


def case(op, inputs, outputs, name="", **options):
    outputs = [Out(dtype) for dtype in outputs]
    return Case(op, inputs, outputs, name=name, custom_options=bytes(flexbuffers.Dumps(options)))


def levels(dtype, bits):
    """Return an input with numbers of every length up to so many bits, the smallest among them."""
    drawn = (2 ** _RNG.uniform(0, bits, 2000)).astype(dtype)
    return fed([0, 1, 2, 3, 2**bits - 1, *drawn.tolist()], dtype)


def fft(shape, length):
    return case(
        "SignalRfft",
        [In(shape, np.int16)],
        [np.int16],
        str(length),
        T=int(TensorType.INT16),
        fft_length=length,
    )


def filter_bank(widths):
    weights = [Const((12,), np.int16, between=(0, 4096)) for _ in range(2)]
    bands = [ints(each, np.int16) for each in ([1, 3, 6], [0, 4, 8], widths)]
    operands = [In((10,), np.uint32, between=(0, 2**32 - 1)), *weights, *bands]
    return case("SignalFilterBank", operands, [np.uint64], num_channels=2)


def subtraction(clamping):
    weights = {"smoothing": 409, "one_minus_smoothing": 15975, "min_signal_remaining": 819}
    weights |= {"alternate_smoothing": 9830, "alternate_one_minus_smoothing": 6554}
    sizes = {"num_channels": 41, "smoothing_bits": 10, "spectral_subtraction_bits": 14}
    x, outputs = In((41,), np.uint32, between=(0, 2**21)), [np.uint32] * 2
    return case(
        "SignalFilterBankSpectralSubtraction",
        [x],
        outputs,
        str(clamping),
        clamping=clamping,
        **weights,
        **sizes,
    )


_WINDOW = case("SignalWindow", [In((3, 40), np.int16), Const((40,), np.int16)], [np.int16], shift=12)
_GAINS = Const((125,), np.int16, between=(-500, 3000))
_AGAINST_MICRO = [
    _WINDOW,
    *(
        case(
            "SignalFftAutoScale",
            [In((30,), np.int16, between=(-peak, peak))],
            [np.int16, np.int32],
            str(peak),
        )
        for peak in (0, 1, 300, 32767)
    ),
    *(fft((size,), length) for size, length in ((4, 4), (8, 8), (50, 64), (480, 512), (1024, 1024))),
    case("SignalEnergy", [In((20,), np.int16)], [np.uint32], start_index=0, end_index=10),
    filter_bank([2, 3, 4]),
    case("SignalFilterBankSquareRoot", [levels(np.uint64, 63), fed(0, np.int32)], [np.uint32]),
    case("SignalFilterBankSquareRoot", [levels(np.uint64, 32), fed(3, np.int32)], [np.uint32], "shifted"),
    subtraction(False),
    subtraction(True),
    case("SignalPCAN", [levels(np.uint32, 20), levels(np.uint32, 32), _GAINS], [np.uint32], snr_shift=6),
    case(
        "SignalFilterBankLog", [levels(np.uint32, 32)], [np.int16], input_correction_bits=3, output_scale=1600
    ),
]
ALSO_COVERS = {each.op for each in _AGAINST_MICRO}


def test_each_operator_equals_micro():
    jobs = [with_stored_shapes(each) for each in _AGAINST_MICRO]
    answers = real_outputs("tflite-micro", jobs, python_for("tflite-micro"))
    for each, job, answer in zip(_AGAINST_MICRO, jobs, answers, strict=True):
        for backend in ("numpy", "jit"):
            assert largest_gap(emulated(None, *job, backend), answer) == 0, each.id


def test_the_whole_front_end_equals_micro():
    content = corpus_model("micro_speech_preprocessor_signal_ops").read_bytes()
    runs = [[_RNG.integers(-peak, peak, (1, 480), np.int16)] for peak in (20, 30000, 500, 1, 4000) * 4]
    (answer,) = real_outputs("tflite-micro", [(content, runs)], python_for("tflite-micro"))
    assert largest_gap(emulated("tflite-micro", content, runs, "jit"), answer) == 0
    assert np.unique(answer).size > 50


@pytest.mark.parametrize(
    ("faulty", "error", "message"),
    [
        (replace(_WINDOW, custom_options=b""), ModelError, "no whole number shift"),
        (fft((9,), 8), ModelError, "does not fit the length 8"),
        (fft((9,), 12), Unsupported, "not a power of two"),
        (filter_bank([2, 3, 5]), ModelError, "band 2 lies outside"),
    ],
)
def test_a_faulty_operator_is_refused(faulty, error, message):
    with pytest.raises(error, match=message):
        emulated(None, *faulty.build())
