"""A model's bytes, for a tool that reads files."""

from tfemu.parsers.model import Model
from tfemu.parsers.writer import write_model


def stored_content(model: Model) -> bytes | memoryview:
    """Return the file as it is, quirks included, unless there is none or its weights lie outside it."""
    return write_model(model) if model.source is None or model.external_weights else model.source
