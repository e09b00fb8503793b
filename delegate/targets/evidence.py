"""How far a verdict can be trusted."""

from enum import Enum


class Evidence(Enum):
    """The grades, strongest first. A value is the grade's name in JSON."""

    CONFIRMED = "confirmed"
    CHECKED = "checked"
    SOURCE = "source"
    DOCUMENTS = "documents"
    UPPER_BOUND = "upper-bound"
    DESCRIBED = "described"
    CONTRADICTED = "contradicted"

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Evidence.CONFIRMED: "confirmed by the real tool on this model",
    Evidence.CHECKED: "predicted by rules that were checked against the real tool",
    Evidence.SOURCE: "read from the tool's source, and not run",
    Evidence.DOCUMENTS: "read from the maker's documents, and not run",
    Evidence.UPPER_BOUND: "an upper bound: read from open source, after which a closed tool may refuse more",
    Evidence.DESCRIBED: "follows a description of your own",
    Evidence.CONTRADICTED: "contradicted by the real tool on this model",
}
