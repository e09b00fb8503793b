"""What a model's outputs mean, once recognised. Each finding is rows of plain values, for text and JSON."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tfemu.parsers.model import Array


@dataclass(frozen=True, eq=False)
class Recognition:
    kind: ClassVar[str]
    output: str
    rows: list[dict[str, Any]]
    labels: str | None = None
    """Where the class names came from."""

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "output": self.output, "labels": self.labels, "items": self.rows}


class Classes(Recognition):
    """Rows of class, label and score, the best first."""

    kind = "classes"


class Boxes(Recognition):
    """Rows of class, label, score, and left, top, right and bottom as fractions of the picture."""

    kind = "boxes"


class Keypoints(Recognition):
    """Rows of label, score, and x and y as fractions of the picture."""

    kind = "keypoints"


@dataclass(frozen=True, eq=False, kw_only=True)
class Mask(Recognition):
    """Rows of class, label and share of the pixels, the largest first."""

    kind = "mask"
    classes: Array
    """The class of each pixel of the model's input, at the output's resolution."""
