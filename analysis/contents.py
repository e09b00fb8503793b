"""What a bundle, an archive or a C file holds."""

from pathlib import Path
from typing import Any

from tfemu.parsers.containers.member import Content
from tfemu.parsers.containers.origin import file_content, models_in, open_container, split_name


def list_contents(path: Path) -> dict[str, Any] | None:
    """Return the models and what serves them, or None for a plain model. Other files are left out."""
    file, _ = split_name(path)
    container = open_container(file_content(file))
    if container is None:
        return None
    serving = (
        each
        for each in container.members
        if each.content not in (Content.MODEL, Content.CONTAINER, Content.OTHER)
    )
    return {
        "kind": container.kind,
        "models": [
            {"name": origin.name, "bytes": origin.steps[-1][1].size} for origin in models_in(container, file)
        ],
        "others": [{"name": each.name, "holds": each.content.value, "bytes": each.size} for each in serving],
    }
