"""Install another machine's wheels with this machine's pip."""

import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

OWN_VERSION = "{}.{}".format(*sys.version_info)


def requirements_of_tests() -> list[str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    return [*project["dependencies"], "hypothesis", "pytest"]


def install_wheels(site: Path, version: str, platforms: Sequence[str], requirements: Sequence[str]) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", site]
    command += ["--disable-pip-version-check", "--python-version", version, "--only-binary", ":all:"]
    command += [f"--platform={platform}" for platform in platforms]
    # Bytecode suits every machine with the same version of Python, and is slow to compile under emulation.
    command += ["--compile" if version == OWN_VERSION else "--no-compile"]
    subprocess.run([*command, *requirements], check=True)
