"""TFLite's classic GPU delegate, on OpenCL, OpenGL or Metal."""

from dataclasses import replace

from tfemu.delegate.arithmetic import Arithmetic, Operation
from tfemu.delegate.targets import hazards, on_reals
from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.delegate.targets.dynamic import static_outputs
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family
from tfemu.delegate.targets.gpu.rules import held_back
from tfemu.delegate.targets.gpu_classic import builder, kernels, merging, opengl, rules
from tfemu.delegate.targets.target import Target, TargetBackend, table
from tfemu.errors import InputError
from tfemu.parsers.names import match

_APIS = {"opencl": "OpenCL", "opengl": "OpenGL", "metal": "Metal"}
_PRECISIONS = {"fp32": "fp32", "mixed": "fp16", "fp16": "fp16:accumulator=fp16"}
"""The delegate's F32, F32_F16 and F16, and how each stores and sums."""
_VERSIONS = {"2026.06": "LiteRT of June 2026", "2024.09": "TFLite of September 2024"}


def _on_reals(arithmetic: Arithmetic, operation: Operation) -> Arithmetic:
    is_real = on_reals.computes_on_reals(operation)
    return replace(arithmetic, lowering=on_reals.lower_on_reals) if is_real else arithmetic


GPU_CLASSIC = Arithmetic(
    "gpu-classic",
    "quantised operators are computed on floats, as in the delegate's source; its shaders are not modelled",
    _on_reals,
    halves_codes=True,
    is_modelled=False,
)


def gpu_classic(version: str = "2026.06", api: str = "opencl", precision: str | None = None) -> Target:
    precision = precision or ("fp32" if api == "metal" else "fp16")
    if (api, precision) == ("opengl", "mixed"):
        raise InputError("gpu-classic has no mixed precision on OpenGL; choose fp32 or fp16")
    is_checked = (version, api) == ("2024.09", "opengl")
    shaders = opengl if api == "opengl" else kernels
    half_precision = hazards.half_precision("infinity").items() if precision != "fp32" else ()
    dynamic = static_outputs.causing("the delegate cannot be applied")
    return Target(
        name="gpu-classic",
        description=f"TFLite's classic GPU delegate, on {_APIS[api]}",
        version=_VERSIONS[version],
        verification=(
            "checked against the delegate in MediaPipe 0.10.21, in float32 on a software driver"
            if is_checked
            else "read from source; only the OpenGL delegate of September 2024 was run"
        ),
        evidence=Evidence.CHECKED if is_checked else Evidence.SOURCE,
        backends=(
            TargetBackend(
                rules.operators(is_2024=version == "2024.09", splits=api != "opengl"),
                common=rules.COMMON,
                warnings=table(
                    *builder.WRONG_RESULTS, *merging.WRONG_RESULTS, *shaders.WRONG_RESULTS, *half_precision
                ),
                common_warnings=(*merging.WRONG_FOR_ANY, *opengl.WRONG_FOR_ANY * (api == "opengl")),
            ),
        ),
        subgraph_rules=(dynamic,),
        model_rules=(dynamic,),
        prepare_rules=(
            *(
                each.causing("the delegate cannot build its graph")
                for each in (*builder.FAILURES, *merging.FAILURES)
            ),
            *(each.causing(f"{_APIS[api]} cannot compile the graph") for each in shaders.FAILURES),
        ),
        held_back=held_back,
        max_delegated_partitions=1,
        arithmetic=GPU_CLASSIC,
        cpu_arithmetic=ARM_CPU,
        precision=_PRECISIONS[precision],
    )


_OPTIONS = {
    "api": lambda text: match(text, _APIS, "API"),
    "precision": lambda text: match(text, _PRECISIONS, "precision"),
}
FAMILIES = (Family("gpu-classic", gpu_classic, _OPTIONS, tuple(_VERSIONS), arithmetics=(GPU_CLASSIC,)),)
