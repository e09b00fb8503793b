"""From the text of logcat, `benchmark_model`, the Edge TPU compiler or Vela to what it states."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

# A word in a delegate's name, and the targets that it may be. The first is the default.
_DELEGATES = {
    "xnnpack": ("xnnpack",),
    "litert": ("gpu",),
    "webgpu": ("gpu",),
    "mldrift": ("gpu",),
    "gpu": ("gpu-classic", "gpu"),
    "metal": ("gpu-classic",),
    "armnn": ("armnn",),
    "coreml": ("coreml",),
    "qnn": ("qualcomm",),
}
_GPU, _EDGE_TPU = _DELEGATES["gpu"], ("edgetpu",)
_ETHOS_U, _PLUG_INS = ("ethos-u55", "ethos-u65", "ethos-u85"), ("qualcomm", "intel-npu")
_ANSI = re.compile(r"\x1b\[[\d;]*m")


class Claim(Enum):
    DELEGATED = auto()
    """`count` operators of the subgraph are, out of `total` if that is given."""
    WHOLE = auto()
    PARTITIONS = auto()
    LEFT = auto()
    """The operators that it names stay on the CPU: `count` of them, or else at least one."""
    FAILS = auto()


@dataclass(frozen=True)
class Statement:
    line: int
    text: str
    claim: Claim
    families: tuple[str, ...] | None
    """The targets that it may be about; None is any."""
    count: int | None = None
    total: int | None = None
    subgraph: int = 0
    op: str | None = None
    index: int | None = None
    tensor: str | None = None


def _families(delegate: str) -> tuple[str, ...]:
    key = re.sub(r"[\W_]", "", delegate).lower()
    return next((families for word, families in _DELEGATES.items() if word in key), ())


# A pattern, its claim, and its targets unless the group `delegate` tells them. Groups name fields.
_PATTERNS = (
    (
        r"Replacing (?P<count>\d+) (?:out of (?P<total>\d+) )?node\(s\) with delegate \((?P<delegate>[^)]*)\)"
        r"(?:.* subgraph (?P<subgraph>\d+))?",
        Claim.DELEGATED,
        None,
    ),
    (
        r"(?P<delegate>\w+) delegate: (?P<count>\d+) nodes delegated out of (?P<total>\d+).*",
        Claim.DELEGATED,
        None,
    ),
    (
        r"(?P<delegate>\w+) delegate: \d+ nodes delegated .* with (?P<count>\d+) partitions",
        Claim.PARTITIONS,
        None,
    ),
    (r"\b(?P<count>\d+|No) operations will run on the GPU.*", Claim.DELEGATED, _GPU),
    (r"applied (?P<delegate>\w+) delegate, and the model graph will be completely.*", Claim.WHOLE, None),
    (r"applied (?P<delegate>\w+) delegate, .* w/ (?P<count>\d+) delegate kernels", Claim.PARTITIONS, None),
    (
        r"(?P<delegate>\w+) delegate is explicitly applied, the model graph will (?P<count>not).*",
        Claim.DELEGATED,
        None,
    ),
    (
        r"subgraph<(?P<subgraph>\d+)>, selected (?P<count>\d+) ops, from a total of (?P<total>\d+).*",
        Claim.DELEGATED,
        _PLUG_INS,
    ),
    (r"Number of operations that will run on Edge TPU: (?P<count>\d+)", Claim.DELEGATED, _EDGE_TPU),
    (r"Number of Edge TPU subgraphs: (?P<count>\d+)", Claim.PARTITIONS, _EDGE_TPU),
    (r"\(supported operators\) operator: (?P<op>\w+), ofm: '(?P<tensor>.*)'", Claim.LEFT, _ETHOS_U),
    (r"(?P<op>\w+) '(?P<tensor>[^']*)'.*Placing on CPU instead", Claim.LEFT, _ETHOS_U),
    (r"Node number (?P<index>\d+) \((?P<op>[^)]+)\) failed to \w+", Claim.FAILS, None),
    (r"Node (?P<op>\S+) \(number (?P<index>\d+)f?\) failed to \w+", Claim.FAILS, None),
    (r"Didn't find op for builtin opcode '(?P<op>\w+)'.*", Claim.FAILS, None),
    (r"Failed to get registration from op code (?P<op>\w+)", Claim.FAILS, None),
    (r"Encountered unresolved custom op: (?P<op>[\w-]+)", Claim.FAILS, None),
    (r"TfLiteGpuDelegate (?:Init|Prepare|Invoke): .*", Claim.FAILS, _GPU),
    (r"Failed to apply (?P<delegate>\w+) delegate.*", Claim.FAILS, None),
    (r"Internal compiler error\. Aborting!", Claim.FAILS, _EDGE_TPU),
)
_GPU_LIST = "operations are not supported by GPU delegate"
_GPU_REFUSAL = re.compile(
    r"(?:^|[:)] +)(?P<all>(?:CUSTOM (?P<custom>[\w.-]+)|(?P<op>[A-Z][A-Z_\d]{1,40})): .*)"
)
_LOG_LEVELS = {"ERROR", "INFO", "WARNING", "VERBOSE"}
_EDGE_TPU_ROW = re.compile(r"\b(?P<op>[A-Z][\w-]+) {2,}(?P<count>\d{1,9}) {2,}(?P<status>[A-Z]\w+ .*)")


def read_statements(text: str) -> list[Statement]:
    """Patterns are searched for, so whatever a logger puts in front of a line does no harm."""
    lines = [line.strip() for line in _ANSI.sub("", text).splitlines()]
    found = [*_single_lines(lines), *_gpu_refusals(lines), *_edge_tpu_table(lines)]
    return sorted(found, key=lambda each: each.line)


def _single_lines(lines: list[str]) -> Iterator[Statement]:
    for number, line in enumerate(lines, 1):
        for pattern, claim, families in _PATTERNS:
            if match := re.search(pattern, line):
                groups = {key: value for key, value in match.groupdict().items() if value is not None}
                numbers = {
                    key: int(value[:9]) if value.isdecimal() else 0
                    for key, value in groups.items()
                    if key in ("count", "total", "subgraph", "index")
                }
                about = _families(groups["delegate"]) if "delegate" in groups else families
                yield Statement(
                    number,
                    match[0],
                    claim,
                    about,
                    op=groups.get("op"),
                    tensor=groups.get("tensor"),
                    **numbers,
                )


def _gpu_refusals(lines: list[str]) -> Iterator[Statement]:
    is_listing = False
    for number, line in enumerate(lines, 1):
        bare = re.sub(rf"\b(?:{'|'.join(_LOG_LEVELS)}):", ":", line)
        if _GPU_LIST in line or "operations will run on the" in line:
            is_listing = _GPU_LIST in line
        elif is_listing and (match := _GPU_REFUSAL.search(bare)):
            yield Statement(number, match["all"], Claim.LEFT, _GPU, op=match["custom"] or match["op"])


def _edge_tpu_table(lines: list[str]) -> Iterator[Statement]:
    """An operator has a row for each status, and the rows that are not mapped add up."""
    rows = [(n, row) for n, line in enumerate(lines, 1) if (row := _EDGE_TPU_ROW.search(line))]
    if not any(re.search(r"Operator\s+Count\s+Status", line) for line in lines):
        return
    left, said = Counter[str](), dict[str, tuple[int, list[str]]]()
    for number, row in rows:
        left[row["op"]] += int(row["count"]) * (not row["status"].startswith("Mapped to"))
        said.setdefault(row["op"], (number, []))[1].append(f"{row['count']} {row['status']}")
    for op, (number, statuses) in said.items():
        yield Statement(number, f"{op}: {'; '.join(statuses)}", Claim.LEFT, _EDGE_TPU, left[op], op=op)
