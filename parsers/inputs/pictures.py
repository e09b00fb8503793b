"""Pictures: opened upright, fitted to an input, and normalised."""

import io
import warnings
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tfemu.errors import InputError
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.inputs.preprocessing import Preprocessing
from tfemu.parsers.inputs.values import cast, quantization_of, store_real
from tfemu.parsers.model import Array, Shape

# Pillow knows many more, but some have no magic number and one runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_EXIF_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Layout:
    height: int
    width: int
    channels: int
    channels_first: bool = False


@dataclass(frozen=True)
class Picture:
    """An upright picture, and the part of it that the model saw."""

    image: Image.Image
    window: tuple[float, float, float, float]
    """Left, top, right and bottom in pixels. With padding, it reaches past the edges."""

    def locate(self, x: float, y: float) -> tuple[float, float]:
        """Turn fractions of the model's input into fractions of the picture."""
        left, top, right, bottom = self.window
        return (left + x * (right - left)) / self.image.width, (top + y * (bottom - top)) / self.image.height


def layout_of(shape: Shape) -> Layout | None:
    """Return how a tensor of this shape holds one picture, if it can."""
    match shape:
        case (1, height, width, channels) if channels in _MODES:
            return Layout(height, width, channels)
        case (1, channels, height, width) if channels in _MODES:
            return Layout(height, width, channels, channels_first=True)
        case (1, height, width) | (height, width) if min(height, width) > 4:
            return Layout(height, width, 1)
        case (height, width, channels) if channels in _MODES and height > 1:
            return Layout(height, width, channels)
        case (3, height, width):
            return Layout(height, width, 3, channels_first=True)
    return None


def open_picture(data: bytes) -> tuple[Image.Image, list[str]] | None:
    """Decode a picture and turn it upright. Return None if the bytes are not a picture."""
    Image.init()
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns of odd EXIF data, which is common.
            opened = Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
            opened.load()
            turned = opened.getexif().get(_EXIF_ORIENTATION, 1) != 1
            image = ImageOps.exif_transpose(opened) or opened
    except UnidentifiedImageError:
        return None
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"the picture cannot be decoded: {error}") from error
    notes = [f"{image.width}x{image.height} {opened.format} picture"]
    if turned:
        notes.append("turned upright as its EXIF data says")
    if opened.format == "TIFF" and opened.mode == "I":
        raise InputError("the picture has signed or 32-bit pixels of unknown range; save them as .npy")
    return _eight_bits(image), notes


def _eight_bits(image: Image.Image) -> Image.Image:
    # Pillow's own conversion would clip 16-bit grey at 255.
    if image.mode.startswith("I"):
        return Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.mode == "F":
        raise InputError("the picture has floating-point pixels of unknown range; save them as .npy")
    return image


def fit_picture(image: Image.Image, port: Port, choices: Preprocessing) -> tuple[Array, Picture, list[str]]:
    layout = _layout_for(image, port)
    notes = []
    mode = _MODES[layout.channels]
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        notes.append("transparency laid on white")
    if mode == "L" and Image.getmodebase(image.mode) != "L":
        notes.append("made grey")
    size = layout.width, layout.height
    picture = Picture(image, _window(image.size, size, choices.resize))
    if image.size != size:
        verb = {"stretch": "resized", "crop": "cropped and resized", "pad": "padded and resized"}
        notes.append(f"{verb[choices.resize]} to {layout.width}x{layout.height}")
    pixels = np.asarray(_resized(image.convert(mode), size, choices.resize)).reshape(*size[::-1], -1)
    if choices.bgr and layout.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
        notes.append("channels in BGR order")
    if layout.channels_first:
        pixels = pixels.transpose(2, 0, 1)
        notes.append("channels first")
    shape = port.tensor.shape if pixels.size == port.tensor.size else (1, *pixels.shape)
    stored, normalization = normalize(pixels.reshape(shape), port, choices)
    return stored, picture, notes + normalization


def _layout_for(image: Image.Image, port: Port) -> Layout:
    shape = port.tensor.shape
    if len(shape) == 4 and port.declared_shape[1:].count(-1) == 2:
        # The stored size of a free axis is 1. The picture keeps its own.
        own_size = iter((image.height, image.width))
        shape = (shape[0], *(next(own_size) if size == -1 else size for size in port.declared_shape[1:]))
    layout = layout_of(shape)
    if layout is None and image.width * image.height == port.tensor.size:
        layout = Layout(image.height, image.width, 1)  # A dense network takes its pixels flattened.
    if layout is None or 0 in shape or port.tensor.dtype.kind not in "iuf":
        raise InputError("it is a picture, and the input has no height, width and 1, 3 or 4 channels")
    return layout


def _window(source: tuple[int, int], size: tuple[int, int], resize: str) -> tuple[float, float, float, float]:
    width, height = source
    if resize == "stretch":
        return 0, 0, width, height
    scale = (min if resize == "crop" else max)(width / size[0], height / size[1])
    left, top = (width - size[0] * scale) / 2, (height - size[1] * scale) / 2
    return left, top, width - left, height - top


def _resized(image: Image.Image, size: tuple[int, int], resize: str) -> Image.Image:
    method = Image.Resampling.BILINEAR
    if resize == "stretch":
        return image.resize(size, method)
    if resize == "crop":
        return ImageOps.fit(image, size, method)
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * scale)) for side in image.size)
    padded = Image.new(image.mode, size)
    padded.paste(image.resize((width, height), method), ((size[0] - width) // 2, (size[1] - height) // 2))
    return padded


def normalize(pixels: Array, port: Port, choices: Preprocessing) -> tuple[Array, list[str]]:
    """Turn pixels from 0 to 255, already in the input's shape, into its stored values."""
    tensor, metadata = port.tensor, port.metadata
    takes_reals = tensor.dtype.kind == "f" or quantization_of(tensor) is not None
    if choices.mean or choices.std:
        mean, std, origin = choices.mean or (0.0,), choices.std or (1.0,), ""
    elif metadata.std and takes_reals:
        mean, std, origin = metadata.mean, metadata.std, " as the model's metadata says"
    elif tensor.dtype == np.int8:
        # Calibration spreads the range of pixels over the 256 codes, whatever the normalisation was.
        return cast(pixels.astype(np.int16) - 128, tensor), ["pixels stored as -128 to 127"]
    elif tensor.dtype == np.uint8 or not takes_reals:
        return cast(pixels, tensor), ["pixels stored as 0 to 255"]
    else:
        mean, std, origin = (0.0,), (255.0,), ", a guess that --mean and --std replace"
    real = (pixels - _per_channel(mean, pixels.shape)) / _per_channel(std, pixels.shape)
    stored, notes = store_real(real if takes_reals else np.rint(real), tensor)
    if not choices.mean + choices.std and tensor.dtype == np.uint8 and _only_rounds(stored, pixels):
        return cast(pixels, tensor), ["pixels stored as 0 to 255, in line with the model's metadata"]
    return stored, [f"normalised to (pixel - {_listed(mean)}) / {_listed(std)}{origin}", *notes]


def _only_rounds(stored: Array, pixels: Array) -> bool:
    """Quantising usually undoes normalising but for rounding, and then applications skip both."""
    return bool((np.abs(stored.astype(np.int16) - pixels) <= 1).all())


def _per_channel(numbers: tuple[float, ...], shape: Shape) -> Array:
    layout = layout_of(shape) or Layout(1, 1, 1)
    if len(numbers) not in (1, layout.channels):
        raise InputError(
            f"a mean or std is one number, or one for each channel ({layout.channels} here), "
            f"not {_listed(numbers)}"
        )
    return np.reshape(numbers, (-1, 1, 1) if layout.channels_first else -1)


def _listed(numbers: tuple[float, ...]) -> str:
    text = ", ".join(f"{number:g}" for number in numbers)
    return text if len(numbers) == 1 else f"[{text}]"
