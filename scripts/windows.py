"""Make a Python for Windows that runs the tests under Wine: `python -m scripts.windows FOLDER`.

FOLDER/python then starts it. It needs micromamba and Wine 8 or later.
"""

import argparse
import os
import shutil
import subprocess
from pathlib import Path

from scripts.wheels import OWN_VERSION, install_wheels, register_project, requirements_of_tests

# Later releases of typer import pydantic, which needs a library that Wine 8 lacks. pip reads markers
# for this machine, and so would leave out colorama.
FOR_WINE = ("typer==0.20.*", "click==8.3.*", "colorama")

# Wine's own C library is incomplete, and the rest would ask to download Mono and Gecko.
SETTINGS = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree=;mshtml=;winemenubuilder.exe=;ucrtbase=n,b"}

# Python cannot start with some of the things that Unix gives it as standard input or output.
LAUNCHER = """\
#!/bin/bash
set -o pipefail
here=$(dirname "$(realpath "$0")")
export {settings}
export WINEPREFIX="$here/prefix" WINEPATH="Z:$here/root;Z:$here/root/Library/bin"
export PYTHONPATH="${{PYTHONPATH:+Z:$PYTHONPATH;}}Z:$here/site"
wine "$here/root/python.exe" "$@" </dev/null 2>&1 | cat
"""


def make_python(folder: Path) -> None:
    for program in ("micromamba", "wine"):
        if not shutil.which(program):
            raise SystemExit(f"{program} was not found. See docs/hosts.md.")
    create = ["micromamba", "create", "--yes", "--quiet", "--platform", "win-64", "--channel", "conda-forge"]
    subprocess.run([*create, "--no-pyc", "--prefix", folder / "root", f"python={OWN_VERSION}"], check=True)
    install_wheels(folder / "site", OWN_VERSION, ["win_amd64"], [*requirements_of_tests(), *FOR_WINE])
    register_project(folder / "site")
    environment = os.environ | SETTINGS | {"WINEPREFIX": str(folder / "prefix")}
    subprocess.run(["wine", "winecfg", "-v", "win10"], check=True, env=environment)

    launcher = folder / "python"
    settings = " ".join(f"{key}='{text}'" for key, text in SETTINGS.items())
    launcher.write_text(LAUNCHER.format(settings=settings))
    launcher.chmod(0o755)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    make_python(parser.parse_args().folder.resolve())
