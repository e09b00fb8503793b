"""The top-level folders install as the one package `tfemu`, complete and with nothing else."""

import ast
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "tfemu"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def build(kind, source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    (built,) = folder.iterdir()
    return built


def shipped_files():
    """Return what belongs in the package, by its path there. `rglob` would not follow the links."""
    paths = (path for entry in PACKAGE.iterdir() for path in [entry, *entry.rglob("*")] if path.is_file())
    named = {path.relative_to(PACKAGE.parent).as_posix(): path for path in paths}
    return {name: path for name, path in named.items() if not re.search("__pycache__|models/training", name)}


def package_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return sorted(name for name in archive.namelist() if ".dist-info/" not in name)


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_packages():
    sources = (path for path in shipped_files().values() if path.suffix == ".py")
    for node in (node for path in sources for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build("wheel", ROOT, tmp_path_factory.mktemp("wheel"))


def test_the_wheel_holds_each_file_once(wheel):
    assert package_files(wheel) == sorted(shipped_files())
    assert {"tfemu/py.typed", "tfemu/models/digits.tflite", "tfemu/cli/main.py"} <= set(package_files(wheel))


def test_the_sdist_builds_the_same_wheel(wheel, tmp_path):
    with tarfile.open(build("sdist", ROOT, tmp_path / "sdist")) as archive:
        archive.extractall(tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    assert package_files(build("wheel", source, tmp_path / "wheel")) == package_files(wheel)


def test_the_wheel_runs_outside_the_checkout(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    module, function = PROJECT["scripts"]["tfemu"].split(":")
    code = (
        f"import {module} as entry; assert entry.__file__.startswith({str(tmp_path)!r}); entry.{function}()"
    )
    arguments = ["run", "tfemu/models/digits.tflite", "--input", "tfemu/models/digit.png", "--json"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout)["schema"] == 1


def test_everything_imported_is_a_dependency():
    extras = PROJECT["optional-dependencies"]
    for_users = [item for name in extras.keys() - {"test", "lint"} for item in extras[name]]
    declared = set(map(canonical, PROJECT["dependencies"] + for_users))
    providers = packages_distributions()
    foreign = set(imported_packages()) - sys.stdlib_module_names - {"tfemu"}
    assert {
        name for name in foreign if declared.isdisjoint(map(canonical, providers.get(name, [name])))
    } == set()


def test_an_editable_install_needs_no_symbolic_links(tmp_path):
    """Lay the checkout out as git does without them. Such an install only puts `src` on the path."""
    package = tmp_path / "src" / "tfemu"
    package.mkdir(parents=True)
    for entry in PACKAGE.iterdir():
        if (ROOT / entry.name).is_dir() and entry.name != "__pycache__":
            (package / entry.name).write_text(f"../../{entry.name}")
            shutil.copytree(ROOT / entry.name, tmp_path / entry.name)
        elif entry.is_file():
            shutil.copy(entry, package)
    code = (
        f"import tfemu.cli.main as entry; assert entry.__file__.startswith({str(tmp_path)!r}); entry.main()"
    )
    command = [sys.executable, "-c", code, "run", "../models/digits.tflite", "--backends", "numpy", "--json"]
    done = subprocess.run(command, cwd=package.parent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout)["outputs"]
