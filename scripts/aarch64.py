"""Make a Python for AArch64 that runs the tests under qemu: `python -m scripts.aarch64 FOLDER`.

FOLDER/python then starts it. It needs Debian's apt and the package qemu-user.
"""

import argparse
import compileall
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from scripts.debian import Archive
from scripts.wheels import OWN_VERSION, install_wheels, register_project, requirements_of_tests

RELEASE = "trixie"
PYTHON_VERSIONS = {"bookworm": "3.11", "trixie": "3.13"}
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
LAUNCHER = """\
#!/bin/sh
here=$(dirname "$(realpath "$0")")
export UNDER_QEMU=1 PYTHONHOME="$here/root/usr" PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}$here/site"
exec qemu-aarch64 -cpu cortex-a76 -0 "$here/python" -L "$here/root" \\
    "$here/root/usr/bin/python{version}" "$@"
"""


def make_python(
    folder: Path, requirements: Sequence[str], packages: Sequence[str] = (), release: str = RELEASE
) -> Path:
    """Unpack Python with Debian's `packages` and pip's `requirements`, and return the root of its files."""
    if not shutil.which("qemu-aarch64"):
        raise SystemExit("qemu-aarch64 was not found. Install Debian's qemu-user.")
    root, version = folder / "root", PYTHON_VERSIONS[release]
    archive = Archive(folder / "apt", release, "arm64")
    archive.unpack(root, f"python{version}", "libstdc++6", "zlib1g", *packages)
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    (root / "proc").mkdir(exist_ok=True)
    processors = (PROCESSOR.format(number=number) for number in range(os.cpu_count() or 1))
    (root / "proc/cpuinfo").write_text("".join(processors))

    install_wheels(folder / "site", version, PLATFORMS, requirements)
    if version == OWN_VERSION:
        compileall.compile_dir(root / f"usr/lib/python{version}", quiet=2)

    launcher = folder / "python"
    launcher.write_text(LAUNCHER.format(version=version))
    launcher.chmod(0o755)
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    chosen = next((name for name, version in PYTHON_VERSIONS.items() if version == OWN_VERSION), RELEASE)
    home = parser.parse_args().folder
    make_python(home, requirements_of_tests(), release=chosen)
    register_project(home / "site")
