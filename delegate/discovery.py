"""Importing only as many of a package's self-registering modules as are needed, for a quick start."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from types import ModuleType


def import_until(package: ModuleType, found: Callable[[], bool], likely: Iterable[str] = ()) -> None:
    """Import the package's modules, the likely ones first, until what is sought has been registered."""
    if found():
        return
    prefix = f"{package.__name__}."
    names = [module.name for module in pkgutil.walk_packages(package.__path__, prefix)]
    for name in [*(prefix + name for name in likely if prefix + name in names), *names]:
        importlib.import_module(name)
        if found():
            return
