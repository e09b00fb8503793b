"""A TensorFlow Lite delegate emulator: exact, fast, and it explains every fallback and difference."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfemu.errors import Error

if TYPE_CHECKING:
    from tfemu.analysis.comparison.comparing import compare
    from tfemu.analysis.fixing.fixing import fix
    from tfemu.analysis.report.build import report
    from tfemu.runtime.api.custom import register_custom_operator
    from tfemu.runtime.api.interpreter import Interpreter
    from tfemu.runtime.api.plugin import load_delegate

__all__ = ["Error", "Interpreter", "compare", "fix", "load_delegate", "register_custom_operator", "report"]

# Without symbolic links, as is usual on Windows, git leaves a small file in place of each linked folder.
if Path(__file__).with_name("cli").is_file():
    __path__.append(str(Path(__file__).parents[2]))

# Names load on first use, so that `tfemu --help` does not wait for NumPy.
_HOMES = {
    "Interpreter": "tfemu.runtime.api.interpreter",
    "compare": "tfemu.analysis.comparison.comparing",
    "fix": "tfemu.analysis.fixing.fixing",
    "load_delegate": "tfemu.runtime.api.plugin",
    "register_custom_operator": "tfemu.runtime.api.custom",
    "report": "tfemu.analysis.report.build",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfemu' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
