"""Install another machine's wheels with this machine's pip."""

import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

OWN_VERSION = "{}.{}".format(*sys.version_info)
_PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def requirements_of_tests() -> list[str]:
    return [*_PROJECT["dependencies"], "hypothesis", "pytest"]


def register_project(site: Path) -> None:
    """The tests take tfemu's code from the checkout, but it reads its version from what is installed."""
    name, version = _PROJECT["name"], _PROJECT["version"]
    (folder := site / f"{name}-{version}.dist-info").mkdir(exist_ok=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def install_wheels(site: Path, version: str, platforms: Sequence[str], requirements: Sequence[str]) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", site]
    command += ["--disable-pip-version-check", "--python-version", version, "--only-binary", ":all:"]
    command += [f"--platform={platform}" for platform in platforms]
    # Bytecode suits every machine with the same version of Python, and is slow to compile under emulation.
    command += ["--compile" if version == OWN_VERSION else "--no-compile"]
    subprocess.run([*command, *requirements], check=True)
