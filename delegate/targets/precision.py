"""From a target and a precision to an arithmetic."""

from dataclasses import replace

from tfemu.delegate.arithmetic import REFERENCE, Arithmetic, Derivation, Half
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.target import PRECISIONS, Target
from tfemu.errors import InputError
from tfemu.parsers.names import match

# For each option: the field that it sets, and the words for false and true.
_HALF_OPTIONS = {
    "accumulator": ("narrow_sums", ("fp32", "fp16")),
    "overflow": ("saturates", ("inf", "saturate")),
}
_HALF_NOTE = "float16 is approximated by rounding what operators read and write"


def arithmetic_for(
    target: Target | None, precision: str | None = None, backend: str | None = None
) -> Arithmetic:
    """Return how the target computes. A precision, `fp32` or `fp16[:option=value]...`, overrides its own."""
    arithmetic = target.arithmetic if target else REFERENCE
    if target and (found := target.backend_named(backend)):
        arithmetic = found.arithmetic or arithmetic
    if target and target.rounding:
        arithmetic = _with_rounding(arithmetic, Rounding(target.rounding))
    if precision is None:
        precision = target.precision if target else "fp32"
    half = _parse_precision(precision)
    if half is None:
        return arithmetic
    return replace(arithmetic, half=half, verification=f"{arithmetic.verification}; {_HALF_NOTE}")


def _with_rounding(arithmetic: Arithmetic, rounding: Rounding) -> Arithmetic:
    return replace(
        arithmetic,
        name=f"{arithmetic.name}:rounding={rounding.value}",
        verification="not verified: the target's file chooses the rounding",
        rounding=rounding,
        fully_connected_rounding=rounding,
        derivation=Derivation.FLOAT32 if rounding is Rounding.FLOAT32 else arithmetic.derivation,
    )


def _parse_precision(text: str) -> Half | None:
    if not isinstance(text, str):
        raise InputError(f"a precision is fp32 or fp16, with options, not {text!r}")
    name, *settings = [part.strip() for part in text.split(":")]
    if match(name, PRECISIONS, "precision") == "fp32":
        if settings:
            raise InputError(f"precision {text!r} has options, which only fp16 takes")
        return None
    chosen: dict[str, bool] = {}
    for setting in settings:
        typed_key, _, value = setting.partition("=")
        key = match(typed_key.strip(), _HALF_OPTIONS, "precision option")
        field, words = _HALF_OPTIONS[key]
        if field in chosen:
            raise InputError(f"precision {text!r} sets {key} twice")
        chosen[field] = match(value.strip(), words, key) == words[1]
    return Half(**chosen)
