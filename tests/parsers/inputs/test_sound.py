import struct

import numpy as np
import pytest
import soundfile

from tests.parsers.inputs.support import described, metadata_bytes, model_taking, prepared, with_metadata
from tfemu.errors import InputError

WAVE = np.array([0, 0.5, -0.5, -1])
PCM_GUID = bytes.fromhex("0100000000001000800000aa00389b71")
PCM32 = (WAVE * 2**31).astype("<i4").tobytes()
PCM16 = (WAVE * 2**15).astype("<i2").tobytes()


@pytest.fixture
def wav(tmp_path):
    def save(body=PCM16, encoding=1, bits=16, channels=1, rate=8000, extension=b"", slot=None):
        frame = channels * (slot or bits) // 8
        header = struct.pack("<HHIIHH", encoding, channels, rate, rate * frame, frame, bits) + extension
        chunks = [(b"fmt ", header), (b"LIST", b"odd"), (b"data", body)]
        data = b"".join(struct.pack("<4sI", name, len(c)) + c + bytes(len(c) % 2) for name, c in chunks)
        (tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(data) + 4) + b"WAVE" + data)
        return tmp_path / "a.wav"

    return save


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"body": bytes([128, 192, 64, 0]), "bits": 8},
        {"body": b"".join(int(x * 2**23).to_bytes(3, "little", signed=True) for x in WAVE), "bits": 24},
        {"body": PCM32, "bits": 32},
        {"body": WAVE.astype("<f4").tobytes(), "encoding": 3, "bits": 32},
        {"encoding": 0xFFFE, "extension": struct.pack("<HHI16s", 22, 16, 4, PCM_GUID)},
        {
            "body": PCM32,
            "bits": 32,
            "encoding": 0xFFFE,
            "extension": struct.pack("<HHI16s", 22, 24, 4, PCM_GUID),
        },
        {"body": np.stack([2 * WAVE, 0 * WAVE], 1).tobytes(), "encoding": 3, "bits": 64, "channels": 2},
    ],
    ids=["16 bits", "8 bits", "24 bits", "32 bits", "float", "extensible", "24 of 32 bits", "stereo"],
)
def test_every_encoding_gives_the_same_wave(wav, form):
    np.testing.assert_array_equal(prepared(model_taking([1, 4]), wav(**form))[0], [WAVE])


@pytest.mark.parametrize(
    ("model", "expected", "remark"),
    [
        (model_taking([3]), [0, 0.5, -0.5], "cut to the first 3 of 4"),
        (model_taking([1, 5, 1]), [*WAVE, 0], "padded with silence"),
        (model_taking([1], shape_signature=[-1]), WAVE, "8000 Hz"),
        (model_taking([4], np.int16), WAVE * 2**15, "-32768 to 32767"),
        (model_taking([4], np.int8, scale=1 / 128), WAVE * 128, "quantised"),
    ],
)
def test_the_wave_is_fitted_to_the_input(wav, model, expected, remark):
    array, note = prepared(model, wav())
    np.testing.assert_array_equal(array.ravel(), expected)
    assert remark in note


def test_24_bits_in_slots_of_four_bytes(wav):
    tone = np.sin(np.arange(4000) / 9) / 2
    codes = np.rint(tone * 2**23).astype("<i4")
    array, _ = prepared(model_taking([4000]), wav((codes << 8).tobytes(), bits=24, slot=32))
    np.testing.assert_allclose(array, tone, atol=1e-6)
    with pytest.raises(InputError, match="S24_LE"):
        prepared(model_taking([4000]), wav(codes.tobytes(), bits=24, slot=32))


def test_flac_gives_the_same_wave(tmp_path):
    soundfile.write(tmp_path / "a.flac", np.frombuffer(PCM16, "<i2"), 8000)
    np.testing.assert_array_equal(prepared(model_taking([4]), tmp_path / "a.flac")[0], WAVE)


def test_resampling_keeps_the_tone_and_drops_what_would_alias(wav):
    time = np.arange(480) / 48000
    sound = 0.5 * np.sin(2 * np.pi * 1000 * time) + 0.3 * np.sin(2 * np.pi * 15000 * time)
    model = with_metadata(model_taking([160]), metadata_bytes([described(sample_rate=16000)]))
    array, _ = prepared(model, wav(sound.tobytes(), encoding=3, bits=64, rate=48000))
    # The filter rings where the sound starts and stops.
    np.testing.assert_allclose(array[70:90], 0.5 * np.sin(2 * np.pi * 1000 * time[::3])[70:90], atol=1e-4)


@pytest.mark.parametrize(
    ("model", "form", "message"),
    [
        (model_taking([1, 49, 10, 1]), {}, "takes features"),
        (model_taking([1, 1960], np.int8, scale=0.1, zero_point=-128), {}, "takes features"),
        (model_taking([4]), {"encoding": 0x1234}, "cannot be decoded"),
        (model_taking([4]), {"body": b""}, "no samples"),
    ],
)
def test_refusals(wav, model, form, message):
    with pytest.raises(InputError, match=message):
        prepared(model, wav(**form))
