"""Make a Python for AArch64 that runs under qemu: `python -m scripts.aarch64 FOLDER [REQUIREMENT...]`.

FOLDER/python then starts it. It needs Debian's apt and the package qemu-user.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from scripts.debian import Archive

RELEASE, PYTHON_VERSION = "trixie", "3.13"
PLATFORMS = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")

# LiteRT reads /proc/cpuinfo, and crashes on the host's. This is a Cortex-A76, as qemu is told to be.
PROCESSOR = """\
processor\t: {number}
BogoMIPS\t: 100.00
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0b
CPU revision\t: 1

"""

# -0 makes this script `sys.executable`, so that Python can start children.
LAUNCHER = f"""\
#!/bin/sh
here=$(dirname "$(realpath "$0")")
export PYTHONHOME="$here/root/usr" PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}$here/site"
exec qemu-aarch64 -cpu cortex-a76 -0 "$here/python" -L "$here/root" \\
    "$here/root/usr/bin/python{PYTHON_VERSION}" "$@"
"""


def make_python(folder: Path, requirements: Sequence[str], packages: Sequence[str] = ()) -> Path:
    """Unpack Python with Debian's `packages` and pip's `requirements`, and return the root of its files."""
    if not shutil.which("qemu-aarch64"):
        raise SystemExit("qemu-aarch64 was not found. Install Debian's qemu-user.")
    root = folder / "root"
    archive = Archive(folder / "apt", RELEASE, "arm64")
    archive.unpack(root, f"python{PYTHON_VERSION}", "libstdc++6", "zlib1g", *packages)
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    (root / "proc").mkdir(exist_ok=True)
    processors = (PROCESSOR.format(number=number) for number in range(os.cpu_count() or 1))
    (root / "proc/cpuinfo").write_text("".join(processors))

    if requirements:
        wheels = ["--python-version", PYTHON_VERSION, "--only-binary", ":all:"]
        wheels += [f"--platform={platform}" for platform in PLATFORMS]
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"]
        subprocess.run([*install, "--target", folder / "site", *wheels, *requirements], check=True)

    launcher = folder / "python"
    launcher.write_text(LAUNCHER)
    launcher.chmod(0o755)
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("requirements", nargs="*")
    arguments = parser.parse_args()
    make_python(arguments.folder, arguments.requirements)
