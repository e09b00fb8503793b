"""Filling in the templates of self-contained HTML pages. What they all share is in `page/`."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

from tfemu.analysis.text import printable

_SHARED = Path(__file__).parent / "page"


def render_page(template: Path, scripts: Sequence[str] = (), **values: object) -> str:
    """Every value is escaped. The template extends `base.html`, and may include the files beside it.

    `scripts` names files beside the template. The page's policy lets nothing else run.
    """
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # Only HTML pays for the import.

    environment = Environment(
        loader=FileSystemLoader([template.parent, _SHARED]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["printable"] = printable
    files = [_SHARED / "base.js", *(template.parent / name for name in scripts)]
    script = "\n".join(file.read_text(encoding="utf-8") for file in files)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template.name).render(values, script=script, script_hash=digest)
