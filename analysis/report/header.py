"""The report as a C++ header for TFLite Micro: the resolver, and the size of the arena."""

import re
from pathlib import Path

from tfemu.analysis.report.result import Report, TargetReport
from tfemu.delegate.targets.memory import LIVE_TENSORS
from tfemu.delegate.targets.micro.resolver import resolver_method
from tfemu.errors import InputError

_HEADER = """\
// Written by tfemu for {model} on {target}. Write it again whenever the model changes.
#ifndef {guard}
#define {guard}

#include <cstddef>

#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

namespace {namespace} {{

// With {configuration}. Declare the arena alignas(16).
constexpr size_t kArenaSize = {arena};
// Unless this is 0, give the interpreter a tflite::MicroResourceVariables of this size.
constexpr int kResourceVariables = {variables};

using OpResolver = tflite::MicroMutableOpResolver<{count}>;

inline TfLiteStatus RegisterOps(OpResolver& resolver) {{
{calls}  return kTfLiteOk;
}}

}}  // namespace {namespace}

#endif  // {guard}
"""


def to_header(report: Report) -> str:
    target = _the_target(report)
    # Micro looks up the operators of every subgraph, even of one that nothing calls.
    names = {each.facts.op for each in target.verdicts if _needs_kernel(target, each.partition)}
    if target.partitions and target.target.compiled_operator:
        names.add(target.target.compiled_operator)
    if lacking := sorted(name for name in names if resolver_method(name) is None):
        raise InputError(f"there can be no header, because TFLite Micro has no {', '.join(lacking)}")
    namespace = f"model_{_plain(Path(report.model).stem, '[^A-Za-z0-9]+').strip('_')}".rstrip("_")
    return _HEADER.format(
        model=_plain(report.model),
        target=_plain(target.name),
        guard=f"TFEMU_{namespace.upper()}_OPS_H_",
        namespace=namespace,
        configuration=_plain(target.memory.configuration),
        arena=target.memory.arena_bytes,
        variables=target.memory.resource_variables,
        count=max(len(names), 1),
        calls="".join(
            f"  TF_LITE_ENSURE_STATUS(resolver.{resolver_method(name)}());\n" for name in sorted(names)
        ),
    )


def _the_target(report: Report) -> TargetReport:
    fitting = [target for target in report.targets if target.memory.method != LIVE_TENSORS]
    if len(fitting) != 1:
        raise InputError(f"a header is for one tflite-micro or Ethos-U target, not {len(fitting)}")
    (target,) = fitting
    if target.memory.arena_bytes is None:
        raise InputError(f"a header needs the arena's size. {' '.join(target.memory.notes)}")
    return target


def _needs_kernel(target: TargetReport, partition: int | None) -> bool:
    return partition is None or target.target.compiled_operator is None


def _plain(text: str, others: str = r"[^A-Za-z0-9 .,:=+_-]") -> str:
    """A name must not end its comment, nor continue it on the next line."""
    return re.sub(others, "_", text)
