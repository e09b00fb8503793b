"""Sound files, for models that take a waveform."""

import io
import re
from dataclasses import dataclass

import numpy as np

from tfemu.errors import InputError
from tfemu.limits import Limit
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.inputs.shapes import squeezed
from tfemu.parsers.inputs.values import integer_range, quantization_of, real_values, store_real
from tfemu.parsers.model import Array, Tensor


@dataclass(frozen=True)
class Sound:
    samples: Array
    """Frames by channels, from -1 to 1."""
    rate: int


def is_sound(data: bytes) -> bool:
    """Know WAV, FLAC, Ogg and AIFF by their first bytes."""
    is_chunked = data[:4] in (b"RIFF", b"RF64", b"FORM") and data[8:12] in (b"WAVE", b"AIFF", b"AIFC")
    return is_chunked or data[:4] in (b"fLaC", b"OggS")


def read_sound(data: bytes) -> Sound:
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            Limit.TENSOR_BYTES.check(8 * file.frames * file.channels, "the sound")
            sound = Sound(file.read(always_2d=True), file.samplerate)
            is_padded = file.subtype == "PCM_32" and re.search(r"Bit Width +: 24", file.extra_info)
    except soundfile.LibsndfileError as error:
        raise InputError(f"the sound cannot be decoded: {error.error_string}") from None
    if is_padded and (sound.samples * 2**23 % 1).any():
        raise InputError(
            "its 24-bit samples lie low in slots of 4 bytes, as ALSA's S24_LE; save it as 16-bit PCM"
        )
    if not sound.samples.size:
        raise InputError("the sound has no samples")
    return sound


def resample(sound: Sound, rate: int) -> Array:
    import soxr

    Limit.TENSOR_BYTES.check(sound.samples.nbytes * rate // sound.rate, "the resampled sound")
    return np.asarray(soxr.resample(sound.samples, sound.rate, rate))


def fit_sound(sound: Sound, port: Port) -> tuple[Array, list[str]]:
    tensor = port.tensor
    channels = 2 if tensor.shape[-1:] == (2,) else 1
    if len(squeezed(tensor.shape)) > channels or not _holds_waveform(tensor):
        raise InputError(
            "it is a sound, and the input takes features, such as a spectrogram; "
            "give those instead, or a model that computes them with --features"
        )
    samples, rate = sound.samples, port.metadata.sample_rate or sound.rate
    notes = [f"{len(samples) / sound.rate:.2f} s of sound at {sound.rate} Hz"]
    if samples.shape[1] != channels:
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
        notes.append("mixed to mono")
    if rate != sound.rate:
        samples = resample(Sound(samples, sound.rate), rate)
        notes.append(f"resampled to {rate} Hz as the model's metadata says")
    shape = _shape_for(len(samples), channels, port)
    length = int(np.prod(shape)) // channels
    if length < len(samples):
        notes.append(f"cut to the first {length:,} of {len(samples):,} samples")
    elif length > len(samples):
        notes.append(f"padded with silence from {len(samples):,} to {length:,} samples")
    samples = np.pad(samples[:length], ((0, max(0, length - len(samples))), (0, 0))).reshape(shape)
    if tensor.dtype.kind == "i" and quantization_of(tensor) is None:
        full_scale = 2 ** (8 * min(tensor.dtype.itemsize, 2) - 1)
        pcm = np.rint(samples * full_scale).clip(-full_scale, full_scale - 1)
        return pcm.astype(tensor.dtype), [*notes, f"samples from {-full_scale} to {full_scale - 1}"]
    stored, quantized = store_real(samples, tensor)
    return stored, [*notes, "samples from -1 to 1", *quantized]


def _holds_waveform(tensor: Tensor) -> bool:
    """A quantised input shows its range, and that of features is far from -1 to 1."""
    quantization = quantization_of(tensor)
    if quantization is None or quantization.per_channel:
        return tensor.dtype.kind in "if"
    lowest, highest = real_values(np.array(integer_range(tensor)), tensor)
    return bool(-2 <= lowest < 0 < highest <= 2)


def _shape_for(frames: int, channels: int, port: Port) -> list[int]:
    shape = list(port.tensor.shape)
    if port.tensor.size == channels and -1 in port.declared_shape:
        shape[max(axis for axis, size in enumerate(port.declared_shape) if size == -1)] = frames
    return shape
