"""Names for the files that people mistake for a `.tflite` model."""

import re
from pathlib import Path

from tfemu.errors import ModelError
from tfemu.parsers.flatbuffer import IDENTIFIER

_CONVERT = "convert it to TensorFlow Lite first"
_UNPACK = "unpack it and use the .tflite file inside"
_WINDOW = 4096

# A pattern for the start of the file, and what a match means. The first match wins.
_FORMATS = (
    (rb"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the model itself"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)",
        "an HTML or XML page; download the raw file rather than the page about it",
    ),
    (rb"\x89HDF", f"a Keras HDF5 file; {_CONVERT}"),
    (rb"PK\x03\x04.*data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF", f"a PyTorch checkpoint; {_CONVERT}"),
    (rb"PK\x03\x04.*(keras_version|model\.weights\.h5)", f"a Keras model; {_CONVERT}"),
    (rb"\x00{0,4}PK\x03\x04", "a zip archive with no model in it"),
    (rb"\x1f\x8b", f"a gzip archive; {_UNPACK}"),
    (rb".{257}ustar", f"a tar archive; {_UNPACK}"),
    (rb"BZh\d|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd", f"a compressed archive; {_UNPACK}"),
    (rb"LITERTLM", "a LiteRT-LM bundle with no model in it"),
    (rb"GGUF", f"a GGUF model; {_CONVERT}"),
    (rb"....ET\d\d", f"an ExecuTorch program; {_CONVERT}"),
    (rb"....ORTM", f"an ONNX Runtime model; {_CONVERT}"),
    (rb'....\x00{4}\{"', f"a safetensors file; {_CONVERT}"),
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"\x89PNG|\xff\xd8\xff", "an image"),
    (rb"\x80[\x02-\x05]", "a Python pickle"),
    (rb'\s*\{\s*"', "JSON text"),
    (rb"[^\0]*(#include|unsigned char|uint8_t)", "C source with no array that holds a model"),
    # Both are protocol buffers that open with a version: 1 for a SavedModel, 3 or more for ONNX.
    (rb"\x08\x01\x12", f"a TensorFlow SavedModel; {_CONVERT}"),
    (rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", f"an ONNX model; {_CONVERT}"),
    (rb"\x0a.{1,200}\x12\x0bPlaceholder", f"a TensorFlow frozen graph; {_CONVERT}"),
)


def check_is_file(path: Path) -> None:
    if not path.exists():
        raise ModelError("no such file")
    if path.is_dir():
        if (path / "saved_model.pb").exists():
            raise ModelError(f"this folder is a TensorFlow SavedModel; {_CONVERT}")
        raise ModelError("this is a folder, not a .tflite file")
    if not (path.is_file() or path.is_fifo()):
        raise ModelError("this is a device, not a file")


def is_text(data: memoryview) -> bool:
    return b"\0" not in bytes(data[:_WINDOW])


def check_is_tflite(data: memoryview) -> None:
    head = bytes(data[:_WINDOW])
    if head[4:8] == IDENTIFIER:
        return
    if not head:
        raise ModelError("the file is empty")
    for pattern, meaning in _FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"not a TensorFlow Lite model: this is {meaning}")
    if len(head) < 8:
        raise ModelError(f"the file is truncated or no model: it has only {len(head)} bytes")
    raise ModelError(f"not a TensorFlow Lite model: bytes 4 to 7 are {head[4:8]!r}, not {IDENTIFIER!r}")
