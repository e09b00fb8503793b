"""What a container holds, on the terminal."""

from typing import Any

from tfemu.analysis.text import counted
from tfemu.cli import terminal


def print_contents(contents: dict[str, Any], file_name: str) -> None:
    terminal.heading(f"The {contents['kind']} holds {counted(len(contents['models']), 'model')}")
    rows = [
        (each["name"], each.get("holds", "model"), counted(each["bytes"], "byte"))
        for each in contents["models"] + contents["others"]
    ]
    terminal.table(rows, right=[2])
    if len(contents["models"]) > 1:
        terminal.say(f"  Choose one as {file_name.partition(':')[0]}:NAME", "dim")
