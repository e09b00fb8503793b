"""Build Arm NN 23.08's classic TFLite delegate: `python -m scripts.build_armnn FOLDER BACKEND`.

Debian packages Arm NN's libraries and source, but not the delegate, which is four files. The result is
FOLDER/BACKEND, which holds `delegate.so`, the `backends` that it loads, and a `python` that can load it.
CpuRef needs g++ on x86-64. CpuAcc needs Debian's g++-aarch64-linux-gnu and qemu-user.
"""

import argparse
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from scripts.aarch64 import RELEASE, make_python
from scripts.debian import Archive

PACKAGES = ("libarmnn33t64", "libarmnn-cpuref-backend33")
CPU_ACC_PACKAGES = ("libarmnn-cpuacc-backend33", "libarmnnaclcommon33t64")

SOURCES = (
    "delegate/classic/src/armnn_delegate.cpp",
    "delegate/classic/src/armnn_external_delegate.cpp",
    "delegate/classic/src/SharedFunctions.cpp",
    "delegate/common/src/DelegateOptions.cpp",
)
INCLUDES = (
    "include third-party src/armnnUtils profiling profiling/common/include profiling/client/include "
    "delegate/classic/include delegate/classic/src delegate/common/include delegate/common/src"
)

# All that the delegate needs of TensorFlow beyond the packaged headers.
VERSION_HEADER = "#define TF_MAJOR_VERSION 2\n#define TF_MINOR_VERSION 14\n#define TF_PATCH_VERSION 1\n"
TFLITE_FUNCTIONS = """\
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <tensorflow/lite/core/c/common.h>
#include <tensorflow/lite/minimal_logging.h>

TfLiteIntArray* TfLiteIntArrayCreate(int size) {
    auto* array = static_cast<TfLiteIntArray*>(malloc(sizeof(TfLiteIntArray) + size * sizeof(int)));
    array->size = size;
    return array;
}

void TfLiteIntArrayFree(TfLiteIntArray* array) { free(array); }

namespace tflite::logging_internal {
LogSeverity MinimalLogger::GetMinimumLogSeverity() { return TFLITE_LOG_VERBOSE; }

void MinimalLogger::Log(LogSeverity, const char* format, ...) {
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\\n', stderr);
}
}
"""

# The libraries need their own release's C library, so Python starts through that release's loader.
LAUNCHER = """\
#!/bin/sh
libraries=$(dirname "$(realpath "$0")")/root/usr/lib/x86_64-linux-gnu
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "{python}" "$@"
"""


def unpack_sources(folder: Path) -> None:
    archive = Archive(folder / "apt", RELEASE, "amd64")
    archive.unpack_source(folder / "source", "armnn")
    archive.unpack(folder / "headers", "libflatbuffers-dev", dependencies=False)
    # No stable release has TFLite's headers.
    unstable = Archive(folder / "apt", "sid", "amd64")
    unstable.unpack(folder / "headers", "libtensorflow-lite-dev", dependencies=False)
    header = folder / "headers/usr/include/tensorflow/core/public/version.h"
    header.parent.mkdir(parents=True, exist_ok=True)
    header.write_text(VERSION_HEADER)


def unpack_for_host(folder: Path, home: Path) -> Path:
    Archive(folder / "apt", RELEASE, "amd64").unpack(home / "root", *PACKAGES)
    (home / "python").write_text(LAUNCHER.format(python=sys.executable))
    (home / "python").chmod(0o755)
    return home / "root"


def build(folder: Path, backend: str) -> None:
    home = folder / backend
    if not (folder / "headers/usr/include/tensorflow/core").exists():
        unpack_sources(folder)
    if backend == "CpuRef":
        machine, root = "x86_64-linux-gnu", unpack_for_host(folder, home)
    else:
        wheels = [f"{name}=={version(name)}" for name in ("ai-edge-litert", "numpy")]
        machine, root = "aarch64-linux-gnu", make_python(home, wheels, PACKAGES + CPU_ACC_PACKAGES)

    libraries = root / "usr/lib" / machine
    (home / "backends").unlink(missing_ok=True)
    (home / "backends").symlink_to((libraries / "armnn33").relative_to(home))
    (home / "tflite.cpp").write_text(TFLITE_FUNCTIONS)
    command = [f"{machine}-g++", "-std=c++17", "-shared", "-fPIC", "-w", "-o", home / "delegate.so"]
    command += ["-DFLATBUFFERS_LOCALE_INDEPENDENT=0"]  # Its headers then need no library.
    command += [f"-I{folder / 'source' / each}" for each in INCLUDES.split()]
    command += [f"-I{folder / 'headers/usr/include'}", home / "tflite.cpp"]
    command += [*(folder / "source" / each for each in SOURCES), libraries / "libarmnn.so.33"]
    subprocess.run(command, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("backend", choices=("CpuRef", "CpuAcc"))
    arguments = parser.parse_args()
    build(arguments.folder.resolve(), arguments.backend)
