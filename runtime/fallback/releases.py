"""Where the LiteRT releases that tfemu installs beside differ from the one that it is held to."""

from collections.abc import Callable

from tfemu.errors import MissingDependency
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph
from tfemu.runtime.fallback.litert import runtime

ORACLE = "2.4"
RELEASES = ("2.2", "2.3", ORACLE)


def _is_quantized(subgraph: Subgraph, operator: Operator) -> bool:
    return any(subgraph.tensors[index].quantization for index in operator.outputs if index != ABSENT)


# Found by running every operator test's model on each release. Both older ones have both differences.
_DIFFERENCES: dict[str, tuple[Callable[[Subgraph, Operator], bool], str]] = {
    "SUM": (_is_quantized, "its reference kernel gives other results for a quantised SUM, by many steps"),
    "SVDF": (_is_quantized, "its int8 SVDF can differ by a step"),
}


def installed_release() -> str | None:
    """Return LiteRT's release, such as "2.3", or None for tflite-runtime."""
    installed = runtime()
    return ".".join(installed.version.split(".")[:2]) if installed.name == "ai-edge-litert" else None


def differences_from_oracle(model: Model) -> list[str]:
    """Return a sentence for each way in which the installed LiteRT computes this model unlike the oracle."""
    release = installed_release()
    if release in (None, ORACLE):
        return []
    found = (
        _DIFFERENCES[operator.name][1]
        for subgraph in model.subgraphs
        for operator in subgraph.operators
        if operator.name in _DIFFERENCES and _DIFFERENCES[operator.name][0](subgraph, operator)
    )
    return [
        f"tfemu computes as LiteRT {ORACLE} does, but {release} is installed: {each}"
        for each in dict.fromkeys(found)
    ]


def describe_oracle() -> str:
    try:
        in_use = f"{runtime().name} {runtime().version} is in use"
    except MissingDependency:
        in_use = "no runtime is installed"
    return f"The oracle is LiteRT {ORACLE}'s reference kernels; {in_use}."
